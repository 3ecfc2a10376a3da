"""Term overlap between the posts of a thread: words, character n-grams and word bigrams."""

from functools import lru_cache
from typing import Any

import numpy as np

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.batch import tokens
from mlnqa.threads.evidence.lexical.hashing import (
    Hashes,
    combine_hashes,
    get_vocabulary_hashes,
    hash_strings,
    index_rows,
    mark_run_starts,
    search_sorted_keys,
)
from mlnqa.threads.evidence.lexical.topics import get_topics
from mlnqa.threads.evidence.pair_grid import PairGrid, get_pair_grid
from mlnqa.threads.rare_tokens import MIN_THREAD_COUNT
from mlnqa.threads.text import PartOfSpeech
from mlnqa.utils.arrays import BoolArray, FloatArray, concatenate_ranges

TERM_KINDS = ("word", "piece", "phrase")


@lru_cache(maxsize=100_000)
def _hash_character_ngrams(word: str) -> bytes:
    """Hash the 4-grams of an ASCII `word`, or the kanji and 2-grams of any other."""
    if word.isascii():
        parts = [f"<{word}"[k : k + 4] for k in range(max(1, len(word) - 2))]
    else:
        parts = [c for c in word if c >= "一"] + [word[k : k + 2] for k in range(len(word) - 1)]
    return hash_strings(parts[:12]).tobytes()


def _find_occurrences(batch: Batch, kind: str) -> tuple[Indices, Hashes]:
    """Return the token index and the hash of each occurrence of a term of `kind`."""
    table = tokens(batch)
    content = table.content
    token_indices = np.flatnonzero(content)
    lemma = get_vocabulary_hashes(batch)[table.lemma]
    if kind == "word":
        return token_indices, lemma[token_indices]
    if kind == "piece":
        used, word = index_rows(table.word[token_indices])
        pieces = [_hash_character_ngrams(table.vocabulary.names[code]) for code in used.flat]
        counts = np.fromiter(map(len, pieces), np.intp, len(pieces)) // 4
        flat = np.frombuffer(b"".join(pieces), np.uint32)
        starts = np.cumsum(counts) - counts
        return np.repeat(token_indices, counts[word]), flat[
            concatenate_ranges(starts[word], counts[word])
        ]
    is_word = table.part != PartOfSpeech.PUNCTUATION
    is_bigram = (table.sentence[1:] == table.sentence[:-1]) & is_word[1:] & is_word[:-1]
    token_indices = np.flatnonzero(is_bigram & (content[1:] | content[:-1]))
    return token_indices + ~content[token_indices], combine_hashes(
        lemma[token_indices], lemma[token_indices + 1]
    )


class TermIndex:
    """An inverted index. An entry is a distinct (post, term); a match is two entries of a term."""

    def __init__(self, grid: PairGrid, token: Indices, post: Indices, key: Hashes) -> None:
        self.grid = grid
        in_thread = grid.posts.example[post] << 32 | key
        order = np.argsort(in_thread, kind="stable")
        new_term = mark_run_starts(in_thread[order])
        new_entry = new_term | mark_run_starts(post[order])
        entries = order[new_entry]
        self.token, self.post = token[entries], post[entries]  # first occurrence
        first = np.flatnonzero(new_term[new_entry])
        sizes = np.diff(first, append=len(entries))
        self.keys: Hashes = key[entries[first]]  # per term of a thread
        self.term = np.repeat(np.arange(len(first)), sizes)
        self.in_question = ~grid.reply[self.post[first]][
            self.term
        ]  # the term occurs in the question
        self.replies = sizes[self.term] - self.in_question  # replies that contain the term
        self.own = np.repeat(np.arange(len(entries)), sizes[self.term])
        self.other = concatenate_ranges(first[self.term], sizes[self.term])
        self.cell = grid.cell(self.post[self.own], self.post[self.other])

    def sum_by_cell(self, by_match: FloatArray | BoolArray) -> FloatArray:
        return np.bincount(self.cell, by_match, len(self.grid)).astype(float)

    def max_by_cell(self, by_match: FloatArray) -> FloatArray:
        result = np.zeros(len(self.grid))
        np.maximum.at(result, self.cell, by_match)
        return result

    def compute_coverage(
        self, weights: FloatArray, smoothing: float
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return `(coverage, shared, total_weight)` for the per-entry `weights`.

        `shared` is the weight of post i's terms that post j contains, per cell. `total_weight`
        is the weight of each post's terms, and `coverage` is their smoothed ratio.
        """
        shared = self.sum_by_cell(weights[self.own])
        total_weight = shared[self.grid.diagonal]
        return shared / (total_weight[self.grid.row] + smoothing), shared, total_weight


def get_term_index(batch: Batch, kind: str) -> TermIndex:
    return batch.shared(_build_term_index, kind)


def _build_term_index(batch: Batch, kind: str) -> TermIndex:
    token, key = _find_occurrences(batch, kind)
    return TermIndex(get_pair_grid(batch), token, tokens(batch).text[token].astype(np.intp), key)


def count_document_frequencies(batch: Batch) -> dict[str, Any]:
    """Count the topics that contain each term, for counts of at least `MIN_THREAD_COUNT`."""
    topics = get_topics(batch)
    frequencies: dict[str, Any] = {"threads": len(np.unique(topics))}
    for kind in TERM_KINDS:
        terms = get_term_index(batch, kind)
        topic = topics[terms.grid.posts.example[terms.post]]
        occurrences = np.unique(topic << 32 | terms.keys[terms.term])
        keys, counts = np.unique(occurrences.astype(np.uint32), return_counts=True)
        is_common = counts >= MIN_THREAD_COUNT
        frequencies[kind] = [keys[is_common], counts[is_common].astype(np.uint32)]
    return frequencies


def compute_idf(
    terms: TermIndex, kind: str, frequencies: dict[str, Any], is_in_training: bool
) -> FloatArray:
    """Return the inverse document frequency per entry, scaled to [0, 1]. Documents are topics.

    If `is_in_training`, the entry's own topic is subtracted from `frequencies`.
    """
    keys, counts = frequencies[kind]
    others = np.maximum(
        np.append(counts, 0)[search_sorted_keys(keys, terms.keys)] - float(is_in_training), 1
    )
    if is_in_training:  # without this thread, such a term would not have been stored
        others[others < MIN_THREAD_COUNT] = 1
    threads = max(frequencies["threads"], 100) / 2
    return (np.log(threads / others).clip(0.1) / np.log(threads))[terms.term]
