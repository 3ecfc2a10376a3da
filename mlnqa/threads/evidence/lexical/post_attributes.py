"""Per-post and per-pair attributes shared by the answer and pair classifiers."""

import re
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.batch import get_languages, tokens
from mlnqa.threads.evidence.lexical.cues import CUE_BITS, get_cue_bits
from mlnqa.threads.evidence.lexical.hashing import (
    combine_hashes,
    compute_run_positions,
    get_vocabulary_hashes,
)
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.threads.text import PartOfSpeech
from mlnqa.utils.arrays import BoolArray, FloatArray

NEGATION_WINDOW = 5  # preceding tokens in English, following tokens in Japanese
_NAME = re.compile("[a-z]{3,}")


class PostAttributes:
    def __init__(self, batch: Batch) -> None:
        self.grid, self.tokens = grid, table = get_pair_grid(batch), tokens(batch)
        self.word_keys = get_vocabulary_hashes(batch)
        self.japanese = np.equal(get_languages(batch), "ja")[grid.posts.example]
        self.sentences = np.bincount(table.sentence_text, minlength=len(grid.posts))
        self.length = np.log1p(self.sum_by_post(table.content))
        # Per token
        self.sentence_position = compute_run_positions(table.sentence_text)[table.sentence]
        self.negation = get_cue_bits(batch) & CUE_BITS["negation"] > 0
        self.word_position = np.zeros(len(table.text))  # among its post's content words
        self.word_position[table.content] = compute_run_positions(table.text[table.content])

    def sum_by_post(self, by_token: NDArray[Any]) -> FloatArray:
        nonzero = np.flatnonzero(by_token.astype(bool))  # most features are sparse
        sums = np.bincount(self.tokens.text[nonzero], by_token[nonzero], len(self.grid.posts))
        return sums.astype(float)

    def find_negated(self, token: Indices) -> BoolArray:
        sentence = self.tokens.sentence
        sizes = np.bincount(sentence)
        end = np.cumsum(sizes)[sentence[token]]
        start = end - sizes[sentence[token]]
        label_counts = np.append(0, np.cumsum(self.negation))
        after = label_counts[np.minimum(token + 1 + NEGATION_WINDOW, end)] - label_counts[token]
        preceding = label_counts[token] - label_counts[np.maximum(token - NEGATION_WINDOW, start)]
        return np.where(self.japanese[self.tokens.text[token]], after, preceding) > 0

    @cached_property
    def same_author(self) -> BoolArray:
        """Per cell, whether the authors are equal. Missing authors are all distinct."""
        codes: dict[str | int, int] = {}
        posts = enumerate(self.grid.posts.objects)
        author = np.array([codes.setdefault(post.author or k, k) for k, post in posts])
        return author[self.grid.row] == author[self.grid.column]

    @cached_property
    def mentions_author(self) -> BoolArray:
        """Per cell (i, j), whether post i mentions the author of the earlier post j."""
        grid, table = self.grid, self.tokens
        words = [_NAME.match((post.author or "").lower()) for post in grid.posts.objects]
        name_codes = {word[0]: k for k, word in enumerate(words) if word}
        name = np.array([name_codes[word[0]] if word else -1 for word in words])
        token_name_codes = np.array(
            [name_codes.get(x.lower(), -1) for x in table.vocabulary.names], int
        )
        mention_tokens = np.flatnonzero((token_name_codes[table.surface] >= 0) & table.content)
        mentions = (
            table.text[mention_tokens].astype(int) << 32
            | token_name_codes[table.surface[mention_tokens]]
        )
        matches = np.isin(grid.row << 32 | name[grid.column], mentions)
        return matches & (grid.row > grid.column) & ~self.same_author

    @cached_property
    def has_same_words(self) -> BoolArray:
        """Per cell, whether the lemma sequences, code and URLs of both posts are equal."""
        table, grid = self.tokens, self.grid
        is_word = table.part != PartOfSpeech.PUNCTUATION
        post, word = table.text[is_word], self.word_keys[table.lemma[is_word]]
        token_hashes = combine_hashes(
            combine_hashes(word, compute_run_positions(post).astype(np.uint32)), word
        )
        digest = np.bincount(post, token_hashes, len(grid.posts))
        links: dict[tuple[str, ...], int] = {}
        sources = (
            (post.code, *urls) for post, urls in zip(grid.posts.objects, table.urls, strict=True)
        )
        attachment_codes = np.array([links.setdefault(source, len(links)) for source in sources])
        i, j = grid.row, grid.column
        return (
            (digest[i] == digest[j])
            & (digest[i] > 0)
            & (attachment_codes[i] == attachment_codes[j])
        )


def get_post_attributes(batch: Batch) -> PostAttributes:
    return batch.shared(PostAttributes)
