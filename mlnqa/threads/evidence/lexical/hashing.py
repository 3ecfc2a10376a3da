"""32-bit hashes of words and n-grams, stable across batches."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.batch import tokens
from mlnqa.utils.arrays import BoolArray, IntArray

Hashes = NDArray[np.uint32]


def hash_strings(names: Iterable[str]) -> Hashes:
    return np.fromiter(map(crc32, map(str.encode, names)), np.uint32)


def combine_hashes(first: Hashes, second: Hashes) -> Hashes:
    """Return the element-wise hash of the sequence `(first, second)`."""
    return ((first * np.uint32(0x9E3779B1)) ^ (first >> 15) ^ second).view(np.uint32)


def search_sorted_keys(known: Hashes, keys: Hashes) -> IntArray:
    """Return the index of each of `keys` in the sorted array `known`, or -1 if absent."""
    from mlnqa.threads.evidence.lexical.bucket_search import search_buckets

    # Loaded arrays may be read-only, which would compile another specialization.
    return search_buckets(*(np.require(array, np.uint32, ["C", "W"]) for array in (known, keys)))


def index_rows(*columns: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct rows of `columns`, by first occurrence, and each row's index in them."""
    from mlnqa.ground.hash_index import HashIndex

    index = HashIndex(np.stack(columns, axis=1, dtype=np.int32))
    return index.keys(), index.group


def get_vocabulary_hashes(batch: Batch) -> Hashes:
    return batch.shared(_hash_vocabulary)


def _hash_vocabulary(batch: Batch) -> Hashes:
    return hash_strings(tokens(batch).vocabulary.names)


def mark_run_starts(groups: IntArray | Hashes) -> BoolArray:
    is_start = np.ones(len(groups), bool)
    np.not_equal(groups[1:], groups[:-1], out=is_start[1:])
    return is_start


def compute_run_positions(groups: IntArray) -> Indices:
    """Return the position of each element of `groups` within its run of equal values."""
    indices = np.arange(len(groups))
    return indices - np.maximum.accumulate(indices * mark_run_starts(groups))
