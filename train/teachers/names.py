"""What `--teacher` says: `auto`, or members such as `cloze:MODEL`, with commas between them."""

from pathlib import Path
from typing import Literal, cast, get_args

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record
from sentbank.train.pretrained import Pretrained, find_model

Kind = Literal["cloze", "probe", "nli", "finetune", "classifier", "baseline"]
AUTO = "auto"
USUAL_MODELS = {
    "cloze": "FacebookAI/roberta-base",
    "probe": "intfloat/e5-small-v2",
    "nli": "cross-encoder/nli-deberta-v3-xsmall",
    "finetune": "FacebookAI/roberta-base",
}


class Member(Record):
    kind: Kind
    model: Pretrained | None = None  # The baseline has none of its own.

    def __str__(self) -> str:
        return f"{self.kind}:{self.model.name}" if self.model else self.kind


BASELINE = Member(kind="baseline")


def split_teacher(teacher: str) -> list[tuple[Kind | None, str]]:
    """Each member's kind, if that is given, and the name of its model, if it has one."""
    if teacher == AUTO:
        return []
    members: list[tuple[Kind | None, str]] = []
    for part in [teacher] if Path(teacher).expanduser().is_dir() else map(str.strip, teacher.split(",")):
        kind, colon, name = part.partition(":")
        if Path(part).expanduser().joinpath("config.json").is_file() or not (colon or kind in (*get_args(Kind), "")):
            members.append((None, part))
        elif kind in get_args(Kind) and bool(name := name or USUAL_MODELS.get(kind, "")) != (kind == "baseline"):
            members.append((cast(Kind, kind), name))
        else:
            raise SentbankError(
                f"--teacher cannot use {part!r}. Give auto, or with commas between them any of: MODEL, cloze:MODEL, "
                "probe:MODEL, nli:MODEL, finetune:MODEL, classifier:MODEL, baseline."
            )
    return members


def find_members(teacher: str, student: Pretrained, tagging: bool) -> list[Member]:
    """The members, with their models checked and pinned. `auto` has none until the workers choose them."""
    members: list[Member] = []
    for kind, name in split_teacher(teacher):
        if kind == "baseline":
            members.append(BASELINE)
            continue
        model = find_model(name, "--teacher")
        kinds = [kind] if kind else _usual_kinds(model, student, tagging)
        members += [BASELINE if kind == "baseline" else _checked(kind, model, tagging) for kind in kinds]
    return list(dict.fromkeys(members))


def entailment_output(model: Pretrained) -> int | None:
    from transformers import AutoConfig

    names = model.load(AutoConfig).id2label
    return next((output for output, name in names.items() if name.lower().startswith("entail")), None)


def _usual_kinds(model: Pretrained, student: Pretrained, tagging: bool) -> list[Kind]:
    if model == student:
        return ["probe", "baseline"]
    if _is_trained(model, tagging):
        return ["classifier" if tagging or entailment_output(model) is None else "nli"]
    return ["finetune"] if tagging else ["cloze" if _has_mask(model) else "probe", "baseline"]


def _checked(kind: Kind, model: Pretrained, tagging: bool) -> Member:
    member = Member(kind=kind, model=model)
    if tagging and kind in ("cloze", "nli"):
        raise SentbankError(f"--teacher {member} labels sentences, not words. Use probe:, finetune: or classifier:.")
    if kind == "cloze" and not _has_mask(model):
        raise SentbankError(f"--teacher {member} has no mask token. Choose a masked language model, like RoBERTa.")
    if kind == "nli" and entailment_output(model) is None:
        raise SentbankError(f"--teacher {member} has no label called entailment. Choose a model trained on NLI.")
    if kind == "classifier" and not _is_trained(model, tagging):
        raise SentbankError(
            f"--teacher {member} is not trained to classify {'words' if tagging else 'sentences'}. "
            f"To train it, use finetune:{model.name}."
        )
    return member


def _is_trained(model: Pretrained, tagging: bool) -> bool:
    from transformers import AutoConfig

    ending = "ForTokenClassification" if tagging else "ForSequenceClassification"
    return any(name.endswith(ending) for name in model.load(AutoConfig).architectures or ())


def _has_mask(model: Pretrained) -> bool:
    from transformers import AutoTokenizer

    return model.load(AutoTokenizer).mask_token is not None
