"""Codes as FAISS indexes: the scan file of a shard, and a file that FAISS can search with no help from sentbank."""

from collections.abc import Sequence
from typing import BinaryIO

import faiss
import numpy as np

from sentbank.bank.store import Blob, Store
from sentbank.index.codebook import Codebook, load_codebook
from sentbank.index.generation import ShardFiles
from sentbank.index.ivfpq import add_codes
from sentbank.index.stored_codes import live_codes


def write_scan(file: BinaryIO, codebook: Codebook, lists: np.ndarray, codes: np.ndarray) -> None:
    """Codes in list order, each labelled with its position."""
    index = codebook.empty_index()
    add_codes(index, lists, codes, np.arange(len(lists)))
    # FAISS corrupts codes that are added straight to a fast-scan index, so a plain one is filled and converted.
    fastest = faiss.IndexIVFPQFastScan(index) if codebook.layout.bits == 4 else index
    faiss.write_index(fastest, faiss.PyCallbackIOWriter(file.write))


def write_standard(file: BinaryIO, store: Store, codebook_file: Blob, shards: Sequence[ShardFiles], probes: int) -> int:
    """One index that takes the encoder's vectors and gives the ids of live sentences. Returns how many it has."""
    codebook = load_codebook(store, codebook_file)
    index = codebook.empty_index()
    index.nprobe = probes
    for coded in live_codes(store, codebook_file, shards):
        add_codes(index, coded["list"], coded["scan"], coded["id"])
    rotation = faiss.LinearTransform(*codebook.rotation.shape)
    faiss.copy_array_to_vector(codebook.rotation.T.ravel(), rotation.A)
    rotation.is_trained = True
    faiss.write_index(faiss.IndexPreTransform(rotation, index), faiss.PyCallbackIOWriter(file.write))
    return int(index.ntotal)
