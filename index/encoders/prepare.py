"""From the name of a model to an encoder folder."""

from dataclasses import dataclass
from pathlib import Path

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import file_checksum, fingerprint
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.load import cached_encoder, load_encoder

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Raise this when conversion changes, so that cached folders are made again.
_CONVERSION = 1


@dataclass(frozen=True)
class EncoderName:
    """What `--encoder` says: a model, and whether to distil it into a static table."""

    model: str
    static: bool

    @classmethod
    def parse(cls, name: str) -> "EncoderName":
        static = name == "static" or name.startswith("static:")
        model = (name.removeprefix("static").removeprefix(":") if static else name) or DEFAULT_MODEL
        if (folder := Path(model).expanduser()).is_dir():
            return cls(str(folder.absolute()), static)
        if model.startswith(("/", ".", "~")) or folder.exists():
            raise SentbankError(f"The encoder {model} is not a folder. Give a model's folder or its name on the Hub.")
        return cls(model if "/" in model else f"sentence-transformers/{model}", static)

    def __str__(self) -> str:
        return f"static:{self.model}" if self.static else self.model


def prepare_model(model: str) -> tuple[Path, str]:
    """The encoder folder of a sentence-transformers model, converted once for each revision, and that revision."""
    source, revision = _resolve(model)

    def write(folder: Path) -> None:
        from sentbank.index.encoders.convert import convert_model

        convert_model(source, folder)

    return cached_encoder(fingerprint(revision, _CONVERSION), write), revision


def named_encoder(encoder: str) -> Encoder:
    """The encoder that `--encoder` names, outside any bank."""
    name = EncoderName.parse(encoder)
    folder, _ = prepare_model(name.model)
    if name.static:
        from sentbank.index.encoders.distill import static_without_corpus

        folder = static_without_corpus(folder)
    return load_encoder(folder, True)


def _folder_revision(folder: Path) -> str:
    checksums = {}
    for file in folder.rglob("*"):
        name = file.relative_to(folder)
        if file.is_file() and not any(part.startswith(".") for part in name.parts):
            with file.open("rb") as content:
                checksums[str(name)] = file_checksum(content)
    return fingerprint(checksums)


def _resolve(model: str) -> tuple[str, str]:
    """Where the model is, and something that changes whenever its content does."""
    if (folder := Path(model)).is_dir():
        return model, _folder_revision(folder)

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
        f"({str(problem).splitlines()[0]}). Check the name and your connection."
    )
