"""The pair features that feature version 2 appends: points, stance, polarity and thread kind."""

import numpy as np

from mlnqa.predicates.batch import Batch
from mlnqa.threads.evidence.lexical.features import (
    QUESTION_TERM_WEIGHT,
    Columns,
    IdfTables,
    compute_term_weights,
    compute_thread_kind_features,
    emit_both_directions,
    emit_both_posts,
)
from mlnqa.threads.evidence.lexical.hashing import index_rows
from mlnqa.threads.evidence.lexical.points import get_point_probabilities
from mlnqa.threads.evidence.lexical.polarity import get_polarity
from mlnqa.threads.evidence.lexical.post_attributes import get_post_attributes
from mlnqa.threads.evidence.lexical.stance import get_signed_scores, get_stance_log_probabilities
from mlnqa.threads.evidence.lexical.terms import TermIndex, get_term_index
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.utils.arrays import FloatArray


def _compute_cosine(terms: TermIndex, weights: FloatArray) -> FloatArray:
    grid, products = terms.grid, terms.sum_by_cell(weights[terms.own] * weights[terms.other])
    norms = np.sqrt(products[grid.diagonal] + 0.01)
    return products / norms[grid.row] / norms[grid.column]


def _compute_point_features(batch: Batch, terms: TermIndex, idf: FloatArray) -> Columns:
    """Yield overlap in which a term counts by the point probability of its first sentence."""
    grid, table = terms.grid, get_post_attributes(batch).tokens
    probabilities, sentence = get_point_probabilities(batch), table.sentence[terms.token]
    weights = compute_term_weights(terms, idf)
    yield np.sqrt(_compute_cosine(terms, np.sqrt(weights) * probabilities[sentence]))
    coverage = terms.compute_coverage(weights * probabilities[sentence], 0.3)[0]
    yield from emit_both_directions(grid, np.sqrt(coverage))
    # Per sentence and other post: the fraction of the sentence that the post covers.
    keys, match = index_rows(terms.cell, sentence[terms.own])
    cell, own = keys.T
    totals = np.bincount(sentence, weights, len(probabilities))
    covered = np.bincount(match, weights[terms.own], len(keys)) / (totals[own] + 0.3)
    point_counts = np.bincount(table.sentence_text, probabilities, len(grid.posts))
    matched = np.bincount(cell, probabilities[own] * np.minimum(2 * covered, 1) ** 2, len(grid))
    yield from emit_both_directions(grid, np.sqrt(matched / (point_counts[grid.row] + 0.1)))
    best = np.zeros(len(grid))
    np.maximum.at(best, cell, probabilities[own] * covered)
    yield from emit_both_directions(grid, np.sqrt(best))


def _compute_stance_features(batch: Batch, cosine: FloatArray) -> Columns:
    """Yield stance agreement, also after smoothing by the per-cell `cosine` and after centring."""
    grid = get_pair_grid(batch)
    i, j = grid.row, grid.column
    probabilities = np.zeros((len(grid.posts), 3))
    probabilities[grid.reply] = np.exp(get_stance_log_probabilities(batch))
    no, neither, yes = probabilities.T
    opposite, same = no[i] * yes[j] + yes[i] * no[j], no[i] * no[j] + yes[i] * yes[j]
    yield from (opposite, same, same - opposite, np.abs((yes - no)[i] - (yes - no)[j]))
    yield from emit_both_posts(grid, neither)
    side, weights = yes - no, cosine**2
    smoothed = np.add.reduceat(weights * side[j], grid.first) + 0.1 * side
    smoothed /= np.add.reduceat(weights, grid.first) + 0.1
    centred = side - grid.compute_thread_mean(side)
    yield from (smoothed[i] * smoothed[j], np.abs(smoothed[i] - smoothed[j]))
    yield centred[i] * centred[j]


def _compute_polarity_features(batch: Batch, idf: FloatArray) -> Columns:
    """Yield products of lexicon scores, and the fraction of shared words that differ in sign."""
    polarity, words = get_polarity(batch), get_term_index(batch, "word")
    grid = polarity.grid
    yield from (score[grid.row] * score[grid.column] for score in get_signed_scores(batch))
    signs = polarity.sentiment_sign[words.token], polarity.negation_sign[words.token]
    mismatches = [sign[words.own] != sign[words.other] for sign in signs]
    for mask in (words.in_question, ~words.in_question):
        weights = (idf * mask)[words.own]
        total = words.sum_by_cell(weights) + 0.3
        yield from (words.sum_by_cell(weights * mismatch) / total for mismatch in mismatches)


def _compute_neighbour_features(batch: Batch, idf: FloatArray) -> Columns:
    """Yield the reciprocal rank of post j among the neighbours of post i, and stance features."""
    grid, terms = get_pair_grid(batch), get_term_index(batch, "piece")
    weights = idf * np.where(terms.in_question, np.sqrt(QUESTION_TERM_WEIGHT), 1)
    cosine = _compute_cosine(terms, weights) * grid.is_reply_pair
    # Rounding makes ties independent of the order of summation, and so of the batch.
    ranks = grid.map_matrices(
        lambda table: (-table).argsort(stable=True).argsort(), cosine.round(6)
    )
    yield from emit_both_directions(grid, (cosine > 0.02) / (1 + ranks))
    yield from _compute_stance_features(batch, cosine)


def compute_extended_features(batch: Batch, idf_tables: IdfTables) -> Columns:
    """Yield per-cell columns."""
    grid, attributes = get_pair_grid(batch), get_post_attributes(batch)
    i = grid.row
    for kind in ("word", "piece"):
        terms, idf = get_term_index(batch, kind), idf_tables[kind]
        yield from _compute_point_features(batch, terms, idf)
        # Terms that most replies of a thread contain name its subject, not a point.
        rarity = np.log1p((grid.width[terms.post] - 1) / np.maximum(terms.replies, 1))
        cosine = _compute_cosine(terms, np.sqrt(compute_term_weights(terms, idf)) * rarity)
        yield from (np.sqrt(cosine), _compute_cosine(terms, idf))
        yield from emit_both_directions(grid, cosine / (grid.compute_row_max(cosine)[i] + 0.03))
    table = attributes.tokens
    point_counts = np.bincount(table.sentence_text, get_point_probabilities(batch), len(grid.posts))
    yield from emit_both_posts(grid, np.log1p(point_counts))
    yield from _compute_neighbour_features(batch, idf_tables["piece"])
    yield from _compute_polarity_features(batch, idf_tables["word"])
    yield attributes.length[grid.question[i]]
    yield from (column[i] for column in compute_thread_kind_features(batch))
