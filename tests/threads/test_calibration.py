from dataclasses import replace

import numpy as np
import pytest

from mlnqa.posts import Post
from mlnqa.predicates.batch import Items
from mlnqa.threads.decoding.calibration import Calibration, fit_calibration
from mlnqa.threads.decoding.scored_labelling import ScoredLabelling
from mlnqa.threads.label_encoding import NO_RELATION, UNKNOWN, EncodedLabels

LABEL_NAMES = ["a", "b", "c"]


def build_two_reply_threads(local_scores, is_opposed, label_margins=None, answer_margin=np.inf):
    """Return one thread with MAP label 0 per row of `local_scores`."""
    count = len(local_scores)
    posts = Items([[Post("short")] * 3] * count)
    labelling = EncodedLabels(
        posts, np.tile([UNKNOWN, 1, 1], count), np.tile([NO_RELATION, NO_RELATION, 0], count)
    )
    stance_scores = np.tile([-20.0, 0, -20], (3 * count, 1))
    stance_scores[1::3][is_opposed], stance_scores[2::3][is_opposed] = (0, -20, -20), (-20, -20, 0)
    return ScoredLabelling(
        labelling,
        np.tile([-np.inf, np.inf, answer_margin], count),
        np.tile(label_margins or [1.0, -1, -1], (3 * count, 1)),
        np.repeat(local_scores, 3, axis=0),
        stance_scores,
    )


@pytest.fixture(scope="module")
def fitted():
    """Labels are sampled at temperature 2, and opposed stances add 2 to the logit of label 2."""
    rng, count = np.random.default_rng(0), 6000
    local_scores, is_opposed = rng.normal(0, 1.5, (count, 3)), rng.random(count) < 0.5
    logits = local_scores / 2 + np.outer(is_opposed, [0, 0, 2])
    scored = build_two_reply_threads(local_scores, is_opposed)
    label = scored.encode_labels.label.copy()
    label[2::3] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    stored = fit_calibration(scored, replace(scored.encode_labels, label=label), LABEL_NAMES)
    return stored, scored, np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def test_calibration_recovers_label_probabilities(fitted):
    stored, scored, expected = fitted
    probabilities = Calibration.from_dict(stored).predict_relations(scored, LABEL_NAMES)
    assert probabilities == pytest.approx(expected, abs=0.05)


def test_calibration_fits_another_slope_for_long_replies():
    rng, count = np.random.default_rng(1), 6000
    local_scores = rng.normal(0, 1.5, (2 * count, 3))
    logits = local_scores * np.repeat([1, 0.5], count)[:, None]
    scored = build_two_reply_threads(local_scores, np.zeros(2 * count, bool))
    posts = Items([[Post("x" * 1000)] * 3] * count + [[Post("short")] * 3] * count)
    scored = replace(scored, encode_labels=replace(scored.encode_labels, posts=posts))
    label = scored.encode_labels.label.copy()
    label[2::3] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    stored = fit_calibration(scored, replace(scored.encode_labels, label=label), LABEL_NAMES)
    probabilities = Calibration.from_dict(stored).predict_relations(scored, LABEL_NAMES)
    odds = np.exp(logits)
    assert probabilities == pytest.approx(odds / odds.sum(axis=1, keepdims=True), abs=0.05)


def test_label_probabilities_sum_to_probability_of_two_answers(fitted):
    scored = build_two_reply_threads([[0.0, -1, -1]], [False], answer_margin=0.0)
    probabilities = Calibration.from_dict(fitted[0]).predict_relations(scored, LABEL_NAMES)
    assert probabilities.sum() == pytest.approx(0.5)


def test_calibration_is_certain_for_only_feasible_label(fitted):
    scored = build_two_reply_threads([[0, -np.inf, -np.inf]], [True], [np.inf, -np.inf, -np.inf])
    for calibration in (Calibration(), Calibration.from_dict(fitted[0])):
        assert calibration.predict_relations(scored, LABEL_NAMES).tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("weights", [[1, 0], [1, 0, np.nan]])
def test_malformed_label_calibration_is_rejected(weights):
    with pytest.raises(ValueError, match="3 finite"):
        Calibration.from_dict({"labels": {"shared_weights": weights, "label_weights": {}}})
