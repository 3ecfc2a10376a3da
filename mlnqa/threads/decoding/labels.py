"""Decode MAP states into answer and relation labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mlnqa.logic.evidence import Symbols
from mlnqa.logic.syntax import Program
from mlnqa.posts.thread import Post, Relation
from mlnqa.predicates.batch import Indices, Items
from mlnqa.threads.decoding.calibration import Calibration
from mlnqa.threads.decoding.scored_labelling import ScoredLabelling
from mlnqa.threads.deleted import is_deleted
from mlnqa.threads.label_encoding import NO_RELATION, UNKNOWN, EncodedLabels
from mlnqa.threads.schema import ANSWER, RELATION, SIDES, STANCE, Schema
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from mlnqa.infer.pipeline import Solution

Reasons = dict[int, tuple[tuple[str, float], ...]]  # pair index -> (rule, score) entries
MAX_REASONS = 5


def decode_labels(
    solution: Solution, schema: Schema, posts: Items, symbols: Symbols
) -> ScoredLabelling:
    """Return the labels and margins of `solution`.

    If `schema` has no `hasqarelation`, every reply that is not deleted is an answer.
    """
    answer = np.where(posts.position > 0, schema.answer is None, UNKNOWN)
    answer_margins = np.where(answer == 1, np.inf, -np.inf)
    if schema.answer:
        answer[_index_replies(solution.get_true_atoms(ANSWER), posts)[1]] = 1
        rows, margins = solution.compute_log_odds(ANSWER)
        mask, replies = _index_replies(rows, posts)
        answer_margins[replies] = margins[mask]
    deleted = np.array([is_deleted(post) for post in posts.objects]) & (posts.position > 0)
    if schema.answer:
        deleted &= answer_margins < np.inf  # a given label or a hard rule takes precedence
    answer[deleted], answer_margins[deleted] = 0, -np.inf
    label = np.full(int((posts.counts * (posts.counts - 1) // 2).sum()), NO_RELATION)
    label_margins = np.full((len(label), len(schema.constants)), -np.inf)
    local_label_scores = label_margins.copy()
    if schema.relation:
        label_indices = _index_constants(schema.constants, symbols)
        rows = solution.get_true_atoms(RELATION)
        mask, pairs = _index_pairs(rows, posts)
        label[pairs] = label_indices[rows[mask, 3]]
        rows, margins = solution.compute_log_odds(RELATION)
        mask, pairs = _index_pairs(rows, posts)
        label_margins[pairs, label_indices[rows[mask, 3]]] = margins[mask]
        scores = _get_local_scores(solution, RELATION)[1]  # in the order of `rows`
        local_label_scores[pairs, label_indices[rows[mask, 3]]] = scores[mask]
        # The thread format allows relations only between answers, whatever the rules infer.
        earlier, later = posts.pairs()
        label[(answer[earlier] != 1) | (answer[later] != 1)] = NO_RELATION
    stance_scores = np.tile([-np.inf, 0, -np.inf], (len(answer), 1))
    if schema.stance:
        rows, scores = _get_local_scores(solution, STANCE)
        sides = _index_constants(SIDES, symbols)[rows[:, 2]]
        stance_scores[posts.starts[rows[:, 0]] + rows[:, 1], sides] = scores
    labelling = EncodedLabels(posts, answer, label)
    return ScoredLabelling(
        labelling, answer_margins, label_margins, local_label_scores, stance_scores
    )


def decode_stances(solution: Solution, posts: Items, symbols: Symbols) -> list[dict[str, str]]:
    """Return, per thread, the side of each reply in lower case, by reply ID."""
    stances: list[dict[str, str]] = [{} for _ in posts.starts]
    for example, position, side in solution.get_true_atoms(STANCE).tolist():
        reply = posts.objects[posts.starts[example] + position]
        stances[example][reply.id] = symbols.names[side].lower()
    return stances


def _index_constants(constants: Sequence[str], symbols: Symbols) -> IntArray:
    """Return an array that maps the symbol code of each of `constants` to its index."""
    codes = symbols.encode(constants)
    indices = np.zeros(len(symbols), np.intp)
    indices[codes] = np.arange(len(codes))
    return indices


def _get_local_scores(solution: Solution, predicate: str) -> tuple[IntArray, FloatArray]:
    """Return the atoms of `predicate` and their unary log-potentials."""
    from mlnqa.infer.solution import reduce_by_value

    unary = solution.compiled.potentials.unary
    rows, scores = reduce_by_value(solution.network, predicate, unary, np.maximum, -np.inf)
    return rows, scores[:, 1:].ravel()


def collect_reasons(solution: Solution, program: Program, posts: Items) -> Reasons:
    """Return, per related pair, the `MAX_REASONS` rules with the largest absolute score."""
    rows, rules, scores = solution.compute_rule_contributions(RELATION)
    mask, pairs = _index_pairs(rows, posts)
    rules, scores = rules[mask], scores[mask]
    order = np.lexsort((-np.abs(scores), pairs))
    rank = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
    top_indices = order[(rank < MAX_REASONS) & (scores[order] != 0)]
    pair_reasons: Reasons = {}
    for pair, rule, score in zip(
        *(a[top_indices].tolist() for a in (pairs, rules, scores)), strict=True
    ):
        pair_reasons[pair] = (*pair_reasons.get(pair, ()), (program.rules[rule].label, score))
    return pair_reasons


def iter_labelled_threads(
    scored: ScoredLabelling, calibration: Calibration, schema: Schema, pair_reasons: Reasons
) -> Iterator[tuple[tuple[Post, ...], tuple[Relation, ...]]]:
    """Yield `(replies, relations)` per thread, with calibrated confidences."""
    posts, label_names = scored.encode_labels.posts, schema.labels
    labelled_posts = [
        replace(post, is_answer=answer == 1, confidence=confidence)
        for post, answer, confidence in zip(
            posts.objects,
            scored.encode_labels.answer.tolist(),
            calibration.predict_answers(scored).tolist(),
            strict=True,
        )
    ]
    pairs, labels, _ = scored.get_related_pairs()
    probabilities = calibration.predict_relations(scored, label_names)
    scheme = schema.scheme
    label_set_probabilities = (
        (probabilities * np.isin(label_names, label_set)).sum(axis=1).clip(0, 1)
        for label_set in ((*scheme.group, *scheme.overlap), scheme.group, scheme.disagree)
    )
    earlier, later = (side[pairs] for side in posts.pairs())
    confidences = probabilities[np.arange(len(pairs)), labels]
    columns = (pairs, earlier, later, labels, confidences, *label_set_probabilities)
    relations = [
        Relation(
            labelled_posts[i].id,
            labelled_posts[j].id,
            label_names[label],
            confidence,
            alike,
            pair_reasons.get(pair, ()),
            tuple(probabilities[index].tolist()) if pair_reasons else (),
            same,
            conflict,
        )
        for index, (pair, i, j, label, confidence, alike, same, conflict) in enumerate(
            zip(*(c.tolist() for c in columns), strict=True)
        )
    ]
    ends = posts.starts + posts.counts
    bounds = (posts.starts, ends, *np.searchsorted(earlier, [posts.starts, ends]))
    for start, end, first, last in zip(*(bound.tolist() for bound in bounds), strict=True):
        yield tuple(labelled_posts[start + 1 : end]), tuple(relations[first:last])


def _index_replies(rows: IntArray, posts: Items) -> tuple[BoolArray, Indices]:
    """Return a mask of the `rows` of the form (question, reply), and their post indices."""
    mask = (rows[:, 1] == 0) & (rows[:, 2] > 0) & (rows[:, 2] < posts.counts[rows[:, 0]])
    return mask, posts.starts[rows[mask, 0]] + rows[mask, 2]


def _index_pairs(rows: IntArray, posts: Items) -> tuple[BoolArray, Indices]:
    """Return a mask of the `rows` of the form (reply, later reply), and their pair indices."""
    mask = (rows[:, 1] > 0) & (rows[:, 1] < rows[:, 2]) & (rows[:, 2] < posts.counts[rows[:, 0]])
    starts = posts.starts[rows[mask, 0]]
    return mask, posts.pair_index(starts + rows[mask, 1], starts + rows[mask, 2])
