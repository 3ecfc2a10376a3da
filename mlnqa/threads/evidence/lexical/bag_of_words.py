"""Ridge regression on hashed bag-of-words features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.batch import get_posts, tokens
from mlnqa.threads.evidence.lexical.hashing import (
    Hashes,
    combine_hashes,
    compute_run_positions,
    get_vocabulary_hashes,
    hash_strings,
    search_sorted_keys,
)
from mlnqa.threads.evidence.lexical.terms import get_term_index
from mlnqa.threads.evidence.lexical.topics import get_topics
from mlnqa.threads.rare_tokens import MIN_THREAD_COUNT
from mlnqa.utils.arrays import BoolArray, FloatArray

RIDGE_PENALTY = 2.0
CHARACTER_NGRAM_VALUE = 0.6  # relative to a word
MAX_KEY_COUNT = 40_000  # bounds the size of a model file


class SparseFeatures(NamedTuple):
    """The entries of a sparse matrix whose columns are hashes."""

    row: Indices
    key: Hashes
    value: FloatArray


Extractor = Callable[[Batch], SparseFeatures]  # its rows are posts


def index_features(keys: Hashes, rows: NDArray[np.integer], values: FloatArray) -> SparseFeatures:
    """Return one entry per distinct (key, row), with the value of its first occurrence."""
    from mlnqa.threads.evidence.lexical.sparse_kernels import deduplicate_entries

    return SparseFeatures(*deduplicate_entries(rows, keys, values))


def extract_ngrams(batch: Batch) -> SparseFeatures:
    """Return the unigrams, leading words and delexicalized bigrams of each post."""
    table = tokens(batch)
    word = get_vocabulary_hashes(batch)[table.word]
    delexicalized = np.where(table.content, table.part.astype(np.uint32), word)
    inner = np.flatnonzero(table.sentence[1:] == table.sentence[:-1])
    opening = np.flatnonzero(compute_run_positions(table.text) < 4)
    keys = [
        word,
        combine_hashes(delexicalized[inner], delexicalized[inner + 1]),
        combine_hashes(hash_strings("^"), word[opening]),
    ]
    post = np.concatenate([table.text, table.text[inner], table.text[opening]])
    return index_features(np.concatenate(keys), post, np.ones(len(post)))


def extract_word_and_character_ngrams(batch: Batch) -> SparseFeatures:
    """Return `extract_ngrams`, and the character n-grams of each post's content words."""
    words, pieces = batch.shared(extract_ngrams), get_term_index(batch, "piece")
    return SparseFeatures(
        np.append(words.row, pieces.post),
        np.append(words.key, combine_hashes(hash_strings("#"), pieces.keys)[pieces.term]),
        np.append(words.value, np.full(len(pieces.post), CHARACTER_NGRAM_VALUE)),
    )


def find_frequent_keys(
    batch: Batch, features: SparseFeatures, threads: Indices, is_labelled: BoolArray
) -> Hashes:
    """Return the most frequent keys in labelled rows, of at least `MIN_THREAD_COUNT` topics.

    `threads` is the thread index of each row.
    """
    selected = is_labelled[features.row]
    topics = get_topics(batch)[threads[features.row[selected]]]
    occurrences = np.unique(topics << 32 | features.key[selected]).astype(np.uint32)
    keys, counts = np.unique(occurrences, return_counts=True)
    most_frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_KEY_COUNT])
    return keys[most_frequent[counts[most_frequent] >= MIN_THREAD_COUNT]]


def build_sparse_matrix(features: SparseFeatures, row_count: int, known: Hashes) -> Any:
    """Return a CSR matrix of shape (row_count, len(known)). `known` must be sorted."""
    from scipy.sparse import csr_array

    columns = search_sorted_keys(known, features.key)
    is_known = columns >= 0
    indices = features.row[is_known].astype(np.int32), columns[is_known]
    return csr_array((features.value[is_known], indices), shape=(row_count, len(known)))


def multiply_features(
    features: SparseFeatures, row_count: int, known: Hashes, weights: FloatArray
) -> FloatArray:
    """Return `build_sparse_matrix(...) @ weights` for 2-D `weights`, without importing SciPy."""
    from mlnqa.threads.evidence.lexical.sparse_kernels import multiply_entries

    columns, dense = search_sorted_keys(known, features.key), np.array(weights, float, order="C")
    return multiply_entries(features.row, columns, features.value, dense, row_count)


def compute_normalized_features(batch: Batch, extract: Extractor) -> SparseFeatures:
    """Return the features of `extract`, normalized by the length of each post."""
    features = batch.shared(extract)
    values = ((np.bincount(features.row) + 5.0) ** -0.5).take(features.row)
    values *= features.value
    return features._replace(value=values)


def build_feature_matrix(batch: Batch, extract: Extractor, known: Hashes) -> Any:
    """Return a length-normalized CSR matrix of shape (post, len(known))."""
    features = compute_normalized_features(batch, extract)
    return build_sparse_matrix(features, len(get_posts(batch)), known)


def fit_weights(
    matrix: Any,
    targets: FloatArray,
    sample_weights: FloatArray,
    start: FloatArray,
    fit_intercept: bool = True,
) -> FloatArray:
    """Return ridge coefficients for `targets`, regularized towards `start`."""
    from sklearn.linear_model import Ridge

    rows = np.flatnonzero(sample_weights)
    if len(rows) < 2 or not matrix.shape[1]:
        return start
    ridge = Ridge(RIDGE_PENALTY, fit_intercept=fit_intercept, solver="sparse_cg", tol=1e-2)
    ridge.fit(matrix[rows], targets[rows] - matrix[rows] @ start, sample_weights[rows])
    return start + ridge.coef_.reshape(-1, matrix.shape[1]).T
