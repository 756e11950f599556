"""From the name of a model to an encoder folder."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sentbank.bank.errors import SentbankError, first_line
from sentbank.bank.store import file_checksum, fingerprint
from sentbank.bank.streams import reading
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.load import cached_encoder, folder_revision, load_encoder
from sentbank.index.encoders.spec import EncoderSpec

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Raise this when conversion changes, so that cached folders are made again.
_CONVERSION = 3
# These were trained with "query: " and "passage: ", which only their model cards say.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")


@dataclass(frozen=True)
class EncoderName:
    """What `--encoder` says: a model, and whether to distil it into a static table."""

    model: str
    static: bool

    @classmethod
    def parse(cls, name: str) -> "EncoderName":
        static = name == "static" or name.startswith("static:")
        model = (name.removeprefix("static").removeprefix(":") if static else name) or DEFAULT_MODEL
        if (path := Path(model).expanduser()).exists():
            return cls(str(path.absolute()), static)
        if model.startswith(("/", ".", "~")) or model.endswith((".txt", ".vec", ".gz", ".bz2")):
            raise SentbankError(
                f"The encoder {model} does not exist. "
                "Give a model's folder, its name on the Hub, or a file of word vectors."
            )
        return cls(model if "/" in model else f"sentence-transformers/{model}", static)

    def __str__(self) -> str:
        return f"static:{self.model}" if self.static else self.model


def usual_prompts(model: str) -> tuple[str, str]:
    """What to put before a query and before a passage, where the model's own files do not say."""
    return ("query: ", "passage: ") if _E5.fullmatch(Path(model).name.lower()) else ("", "")


def prepare_model(model: str) -> tuple[Path, str]:
    """The encoder folder of a model or a file of word vectors, converted once for each revision, and that revision."""
    source, revision = _resolve(model)
    prompts = usual_prompts(model)

    def write(folder: Path) -> None:
        from sentbank.index.encoders.model2vec import convert_table
        from sentbank.index.encoders.word_vectors import convert_word_vectors

        if Path(source).is_file():
            convert_word_vectors(source, folder)
        elif not convert_table(source, partial(_fetch, source), folder):
            from sentbank.index.encoders.convert import convert_model  # Importing torch takes seconds.

            convert_model(source, folder, prompts)

    return cached_encoder(fingerprint(revision, prompts, _CONVERSION), write), revision


def named_encoder(encoder: str) -> Encoder:
    """The encoder that `--encoder` names, outside any bank."""
    name = EncoderName.parse(encoder)
    folder, _ = prepare_model(name.model)
    if name.static and EncoderSpec.read(folder).kind != "static":
        from sentbank.index.encoders.distill import static_without_corpus

        folder = static_without_corpus(folder)
    return load_encoder(folder, True)


def _fetch(source: str, file: str) -> Path | None:
    """A file of a model's folder or Hub repository, if it has one."""
    if Path(source).is_dir():
        return path if (path := Path(source, file)).is_file() else None
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, file))
    except OSError:
        return None


def _resolve(model: str) -> tuple[str, str]:
    """Where the model is, and something that changes whenever its content does."""
    if (path := Path(model)).is_dir():
        return model, folder_revision(path)
    if path.is_file():
        with reading(model), path.open("rb") as content:
            return model, file_checksum(content)

    from huggingface_hub import hf_hub_download

    problem: Exception | None = None
    # As in sentence-transformers, a bare name is one of its own models or else an early Hub model with no owner.
    for name in dict.fromkeys([model, model.removeprefix("sentence-transformers/")]):
        for file in ("modules.json", "config.json"):
            try:
                return name, Path(hf_hub_download(name, file)).parent.name
            except (OSError, ValueError) as error:
                problem = problem or error
    raise SentbankError(
        f"Cannot find the encoder {model}: it is neither a folder nor a model that the Hugging Face Hub gives "
        f"({first_line(problem).partition('. ')[0]}). Check the name and your connection, or give `static`."
    )
