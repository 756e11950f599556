"""Finding and loading Hugging Face models, quietly and with errors that users can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from sentbank.bank.cache import cache_folder
from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.store import Record, fingerprint
from sentbank.bank.urls import Location
from sentbank.index.encoders.load import folder_revision
from sentbank.index.encoders.quiet import quietly

# Their classifiers read the first token alone, their layers are laid out alike, and they take any attention mask.
LIKE_BERT = ("bert", "roberta", "xlm-roberta", "camembert", "electra")


class Pretrained(Record):
    """A model's name on the Hub and its commit, or its absolute folder and a fingerprint of the files in it."""

    name: str
    revision: str | None = None

    def load(self, auto_class: Any, **options: Any) -> Any:
        with loading(self.name):
            return auto_class.from_pretrained(self.name, revision=self.revision, **options)


def find_model(name: str, option: str) -> Pretrained:
    """Check, without loading its weights, that `name` is a text encoder, and pin it as it is now."""
    folder = Path(name).expanduser().absolute()
    if (folder / "config.json").is_file():
        if not any(folder.glob("*.safetensors")) and not any(folder.glob("pytorch_model*.bin")):
            raise SentbankError(f"{option} {name} holds no weights. Give a folder written by `save_pretrained`.")
        model = Pretrained(name=str(folder), revision=folder_revision(folder))
    elif folder.exists():
        raise SentbankError(f"{option} {name} holds no config.json. Give a folder written by `save_pretrained`.")
    else:
        model = Pretrained(name=name, revision=_newest_revision(name))

    # The check imports torch, for which a driver has no other use.
    passed = cache_folder("checked-models") / fingerprint(model, metadata.version("transformers"))
    if not passed.exists():
        _require_text_encoder(model, f"{option} {name}")
        passed.touch()
    return model


def _newest_revision(name: str) -> str:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RepositoryNotFoundError

    with _load_errors(name):
        try:
            return Path(hf_hub_download(name, "config.json")).parent.name
        except RepositoryNotFoundError:
            raise SentbankError(
                f"Cannot load the model {name}: there is no such folder, and the Hugging Face Hub has no such model "
                "that you may read. Check the name, and for a private or gated model set HF_TOKEN."
            ) from None


def _require_text_encoder(model: Pretrained, given_as: str) -> None:
    from transformers import AutoConfig, AutoTokenizer
    from transformers.models.auto.modeling_auto import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES

    config, tokenizer = model.load(AutoConfig), model.load(AutoTokenizer)
    classifies = config.model_type in MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
    is_generator = config.is_encoder_decoder and "ForSequenceClassification" not in str(config.architectures)
    has_positions = getattr(config, "max_position_embeddings", 1) > 0
    if not classifies or is_generator or not has_positions or tokenizer.pad_token is None:
        raise SentbankError(f"{given_as} is not a text encoder. Choose one like BERT, RoBERTa or MiniLM.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise SentbankError(f"{given_as} holds no tokenizer. Save the model's tokenizer in the same folder.")


def require_one_sided_attention(student: Pretrained) -> None:
    from transformers import AutoConfig

    if student.load(AutoConfig).model_type not in (*LIKE_BERT, "distilbert"):
        raise SentbankError(f"--method cvt cannot tag with {student.name}. Give a --student like BERT or RoBERTa.")


@contextmanager
def loading(name: Location) -> Iterator[None]:
    with _load_errors(name), quietly():
        yield


@contextmanager
def _load_errors(name: Location) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise SentbankError(
            f"Cannot load the model {name}: {first_line(error)}. "
            "Give a model's folder, or its name on the Hugging Face Hub."
        ) from error
