"""Small files that cannot be rebuilt from the sources, and are therefore stored twice."""

from sentbank.bank.errors import DamagedError
from sentbank.bank.store import Blob, Bytes, Record, Store


class Mirrored(Record):
    file: Blob
    mirror: Blob


def put_mirrored(store: Store, folder: str, suffix: str, data: Bytes) -> Mirrored:
    return Mirrored(file=store.put(folder, suffix, data), mirror=store.put("mirrors", suffix, data))


def get_mirrored(store: Store, mirrored: Mirrored) -> bytes:
    try:
        return store.get(mirrored.file)
    except DamagedError as error:
        try:
            return store.get(mirrored.mirror)
        except DamagedError:
            raise error from None
