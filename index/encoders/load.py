"""Opening an encoder folder, and carrying one to and from a bank."""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from sentbank.bank.cache import cache_folder
from sentbank.bank.store import Blob, Store, atomic_file, file_checksum, fingerprint
from sentbank.index.encoders.base import Encoder
from sentbank.index.encoders.inputs import Preparer
from sentbank.index.encoders.spec import EncoderSpec

# An encoder folder as a bank holds it, by each file's path within the folder.
EncoderFiles = dict[str, Blob]


@lru_cache(maxsize=2)
def load_encoder(folder: Path, gpu: bool = False) -> Encoder:
    """The fastest way to run the folder's encoder. Only the one chosen is imported: torch alone takes seconds."""
    spec = EncoderSpec.read(folder)
    if spec.kind == "static":
        from sentbank.index.encoders.static import StaticEncoder

        return StaticEncoder(folder)
    gpu = gpu and has_cuda()
    if spec.kind == "int8" and not gpu:
        from sentbank.index.encoders.int8 import Int8Encoder

        return Int8Encoder(folder)
    from sentbank.index.encoders.checked import CheckedEncoder

    return CheckedEncoder(folder, "cuda" if gpu else "cpu")


@lru_cache(maxsize=2)
def load_preparer(folder: Path) -> Preparer:
    """The `prepare` of the folder's encoder, for a worker that feeds another. It loads neither the model nor torch."""
    return Preparer(folder)


def has_cuda() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or not any(
        Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")
    ):
        return False
    import torch

    return torch.cuda.is_available()


def store_encoder(store: Store, destination: str, folder: Path) -> EncoderFiles:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): store.put_file(destination, file.suffix, file) for file in files}


def bank_encoder(store: Store, files: EncoderFiles, *, gpu: bool = False) -> Encoder:
    return load_encoder(fetch_encoder(store, files), gpu)


def fetch_encoder(store: Store, files: EncoderFiles) -> Path:
    """A local copy of a bank's encoder, verified once in each process."""
    return _fetch(store, tuple(files.items()))


@lru_cache(maxsize=4)
def _fetch(store: Store, files: tuple[tuple[str, Blob], ...]) -> Path:
    folder = cache_folder("bank-encoders") / fingerprint(files)
    for name, blob in files:
        if not (file := folder / name).resolve().is_relative_to(folder.resolve()):
            raise store.damaged(blob, f"is listed under the name {name!r}, outside its folder")
        if not _holds(file, blob):
            with atomic_file(file) as copy:
                copy.write(store.get(blob))
    return folder


def cached_encoder(key: str, write: Callable[[Path], object]) -> Path:
    """The cache's encoder folder for `key`, filled by `write` the first time. It appears whole or not at all."""
    folder = cache_folder("encoders") / key
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=folder.parent, suffix=".partial"))
        try:
            write(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process has just made the same folder.
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def folder_revision(folder: Path) -> str:
    checksums = {}
    for file in folder.rglob("*"):
        name = file.relative_to(folder)
        if file.is_file() and not any(part.startswith(".") for part in name.parts):
            with file.open("rb") as content:
                checksums[str(name)] = file_checksum(content)
    return fingerprint(checksums)


def _holds(file: Path, blob: Blob) -> bool:
    if not file.exists():
        return False
    with file.open("rb") as content:
        return file_checksum(content) == blob.checksum
