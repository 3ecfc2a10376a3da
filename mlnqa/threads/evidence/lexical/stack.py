"""The answer and pair classifiers of `default`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlnqa.posts.thread import Thread
from mlnqa.predicates.batch import Batch, Indices
from mlnqa.predicates.fit_steps import CrossFitted, State, learned
from mlnqa.threads.evidence.converse_labels import build_converse_labels
from mlnqa.threads.evidence.lexical import answer_prior, bag_of_words, network
from mlnqa.threads.evidence.lexical.extended_features import compute_extended_features
from mlnqa.threads.evidence.lexical.features import (
    Columns,
    IdfTables,
    compute_pair_features,
    compute_reply_features,
)
from mlnqa.threads.evidence.lexical.stacked_classifier import StackedClassifier, select_replies
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.threads.evidence.targets import (
    encode_answer_labels,
    encode_pair_labels,
    get_label_names,
)
from mlnqa.utils.arrays import FloatArray


def _select_cells(batch: Batch) -> tuple[Indices, Indices]:
    grid = get_pair_grid(batch)
    return np.flatnonzero(grid.is_reply_pair), grid.row[grid.is_reply_pair]


_ANSWER_CLASSIFIER_V1 = StackedClassifier(
    select_replies,
    lambda b, idf_tables, words: compute_reply_features(b, idf_tables, words[:, 1], words[:, 3]),
    16,
    4.0,
)
ANSWER_CLASSIFIER = replace(
    _ANSWER_CLASSIFIER_V1, extract_words=bag_of_words.extract_word_and_character_ngrams, version=2
)


def _compute_pair_columns(batch: Batch, idf_tables: IdfTables, words: FloatArray) -> Columns:
    return compute_pair_features(batch, idf_tables, *np.hsplit(words, 2))


def _compute_extended_columns(batch: Batch, idf_tables: IdfTables, words: FloatArray) -> Columns:
    yield from _compute_pair_columns(batch, idf_tables, words)
    yield from compute_extended_features(batch, idf_tables)


# Strong L2 regularization generalizes best to real English sites; weak fits Japanese best.
PAIR_CLASSIFIER = StackedClassifier(
    _select_cells,
    _compute_extended_columns,
    hidden_size=64,
    penalty=5.0,
    japanese_penalty=1.5,
    full_count=20,
    full_penalty_count=12_000,
    version=2,
)
_PAIR_CLASSIFIER_V1 = replace(
    PAIR_CLASSIFIER, features=_compute_pair_columns, hidden_size=48, version=1
)


def _get_answer_classifier(state: State) -> StackedClassifier:
    """Return the classifier of the feature version of `state`, or the current one for None."""
    return _ANSWER_CLASSIFIER_V1 if state and state.get("version", 1) == 1 else ANSWER_CLASSIFIER


def _get_pair_classifier(state: State) -> StackedClassifier:
    """Return the classifier of the feature version of `state`, or the current one for None."""
    return _PAIR_CLASSIFIER_V1 if state and state.get("version", 1) == 1 else PAIR_CLASSIFIER


@learned(name="answer_classifier")
def fit_answer_classifier(batch: Batch, labelled: Sequence[Thread], previous: State) -> CrossFitted:
    labels = reply_labels = encode_answer_labels(labelled)
    has_only_answers, has_non_answer = answer_prior.classify_threads(batch, labels)
    thread_count = min(has_only_answers.sum(), has_non_answer.sum())
    fits_offsets = not previous and thread_count >= answer_prior.MIN_THREAD_COUNT
    if fits_offsets:
        reply_labels = np.where(has_only_answers[get_pair_grid(batch).posts.example], -1, labels)
    result = _get_answer_classifier(previous).fit(batch, reply_labels, ["no", "yes"], previous)
    if fits_offsets:
        logits = result.held_out[:, 1]
        result.state["offset_weights"] = answer_prior.fit_offset_weights(batch, logits, labels)
    elif previous and "offset_weights" in previous:
        result.state["offset_weights"] = previous["offset_weights"]
    return result


@learned(name="pair_classifier")
def fit_pair_classifier(batch: Batch, labelled: Sequence[Thread], previous: State) -> CrossFitted:
    classes, _ = build_converse_labels(get_label_names(batch))
    labels = encode_pair_labels(batch, labelled)
    return _get_pair_classifier(previous).fit(batch, labels, classes, previous)


def get_answer_logits(batch: Batch) -> FloatArray:
    """Return the log odds that each reply is an answer."""
    return batch.shared(_compute_answer_logits)


def _compute_answer_logits(batch: Batch) -> FloatArray:
    scores, state = batch.held_out(fit_answer_classifier), batch.state(fit_answer_classifier)
    if scores is None:
        scores = _get_answer_classifier(state).score(batch, state)
    logits = scores[:, 1]
    if "offset_weights" not in state:
        return logits
    return logits + answer_prior.compute_offsets(batch, logits, state["offset_weights"])


def compute_pair_log_probabilities(batch: Batch) -> FloatArray:
    """Return log probabilities of shape (reply pair, label), averaged over both pair orders."""
    grid, labels = get_pair_grid(batch), get_label_names(batch)
    scores = batch.held_out(fit_pair_classifier)
    if scores is None:
        state = batch.state(fit_pair_classifier)
        scores = _get_pair_classifier(state).score(batch, state)
    position = np.cumsum(grid.is_reply_pair) - 1
    forward, backward = (
        scores[position[grid.forward]],
        scores[position[grid.transposed[grid.forward]]],
    )
    if not batch.state(fit_pair_classifier)["seen"].any():
        forward[:, len(labels) - 1] += 20  # no training labels: predict the last label
    return average_directions(forward, backward, labels)


def average_directions(forward: FloatArray, backward: FloatArray, labels: list[str]) -> FloatArray:
    converse_indices = build_converse_labels(labels)[1][: len(labels)]
    return network.normalize_logits((forward[:, : len(labels)] + backward[:, converse_indices]) / 2)


def compute_label_priors(batch: Batch) -> FloatArray:
    """Return the add-one smoothed training frequency of each relation label."""
    counts = batch.state(fit_pair_classifier)["seen"][: len(get_label_names(batch))] + 1
    return counts / counts.sum()
