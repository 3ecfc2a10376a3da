"""Multinomial logistic calibration of the relation labels of a pair of answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlnqa.threads.decoding.scored_labelling import ScoredLabelling
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.logistic import fit_logistic_regression

_SHARED_PRIOR_MEAN = (0.5, 0.5, 0.0)
_CONTEXT_SIZE = 3
_PRIOR_PRECISION = 2.0
_MAX_SCORE = 12.0
_LENGTH_RANGE = (150, 400)  # characters; maps to a length factor of 0 to 1


def _normalize_scores(scores: FloatArray) -> FloatArray:
    """Return the log-softmax of each row, after clipping it to `_MAX_SCORE` below its maximum."""
    scores = scores.clip(-1e9, 1e9)
    scores = (scores - scores.max(axis=1, keepdims=True)).clip(-_MAX_SCORE)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def _compute_length_factors(scored: ScoredLabelling) -> FloatArray:
    """Return, per related pair, its mean log length, scaled to [0, 1] over `_LENGTH_RANGE`."""
    posts, pairs = scored.encode_labels.posts, scored.get_related_pairs()[0]
    log_lengths = np.log1p([len(post.text) for post in posts.objects])
    earlier, later = (log_lengths[side[pairs]] for side in posts.pairs())
    return np.interp((earlier + later) / 2, np.log(_LENGTH_RANGE), (0, 1))


def _compute_features(scored: ScoredLabelling) -> tuple[FloatArray, FloatArray]:
    """Return the features of the related pairs, as `(shared, context)`.

    `shared` has shape (pair, label, feature) and one weight per feature: the local log
    probability, the joint margin, an indicator of the MAP label, and the local log probability
    times the length factor. `context` has shape (pair, feature) and one weight per label and
    feature: an intercept, and the local probabilities that the stances are opposed and allied.
    """
    pairs, labels, _ = scored.get_related_pairs()
    local = _normalize_scores(scored.local_label_scores[pairs])
    is_map_label = labels[:, None] == np.arange(local.shape[1])
    joint = np.arcsinh(scored.label_margins[pairs].clip(-_MAX_SCORE, 0))
    stances = np.exp(_normalize_scores(scored.local_stance_scores))[:, [0, -1]]
    earlier, later = (stances[side[pairs]] for side in scored.encode_labels.posts.pairs())
    opposed, allied = (earlier * later[:, ::-1]).sum(axis=1), (earlier * later).sum(axis=1)
    context = np.column_stack([np.ones(len(pairs)), opposed, allied])
    scaled_local = local * _compute_length_factors(scored)[:, None]
    return np.stack([local, joint, is_map_label, scaled_local], axis=-1), context


@dataclass(frozen=True)
class LabelCalibration:
    """The weights of `_compute_features`. The field names are stored in model files."""

    shared_weights: tuple[float, ...]
    label_weights: Mapping[str, tuple[float, ...]]
    length_weight: float = 0.0  # of the last shared feature

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> LabelCalibration:
        def parse_weights(values: Any, count: int) -> tuple[float, ...]:
            weights = tuple(map(float, values))
            if len(weights) != count or not np.isfinite(weights).all():
                raise ValueError(f"expected {count} finite calibration weights, got {weights}")
            return weights

        return cls(
            parse_weights(stored["shared_weights"], len(_SHARED_PRIOR_MEAN)),
            {
                name: parse_weights(values, _CONTEXT_SIZE)
                for name, values in stored["label_weights"].items()
            },
            *parse_weights([stored.get("length_weight", cls.length_weight)], 1),
        )

    @classmethod
    def fit(
        cls, scored: ScoredLabelling, gold_labels: IntArray, label_names: Sequence[str]
    ) -> LabelCalibration:
        """Fit to `gold_labels`, one per related pair. Negative labels are ignored."""
        shared, context = (array[gold_labels >= 0] for array in _compute_features(scored))
        identity = np.eye(len(label_names))
        by_label = np.einsum("pf,lm->plmf", context, identity).reshape(*shared.shape[:2], -1)
        weights = fit_logistic_regression(
            np.concatenate([shared, by_label], axis=-1),
            identity[gold_labels[gold_labels >= 0]],
            prior_precision=_PRIOR_PRECISION,
            prior_mean=np.append(_SHARED_PRIOR_MEAN, np.zeros(1 + by_label.shape[-1])),
        )
        shared_weights, label_weights = np.split(weights, [shared.shape[-1]])
        rows = map(tuple, label_weights.reshape(len(label_names), -1).tolist())
        *other_weights, length_weight = shared_weights.tolist()
        return cls(tuple(other_weights), dict(zip(label_names, rows, strict=True)), length_weight)

    def predict(self, scored: ScoredLabelling, label_names: Sequence[str]) -> FloatArray:
        """Return P(label | both replies are answers), of shape (related pair, label)."""
        shared, context = _compute_features(scored)
        zeros = (0.0,) * _CONTEXT_SIZE
        label_weights = np.array([self.label_weights.get(name, zeros) for name in label_names])
        shared_weights = (*self.shared_weights, self.length_weight)
        # Elementwise sums, unlike BLAS, give the same result for every batch size.
        logits = (shared * shared_weights).sum(-1) + (context[:, None] * label_weights).sum(-1)
        is_feasible = scored.label_margins[scored.get_related_pairs()[0]] > -np.inf
        odds = np.exp(_normalize_scores(logits)) * is_feasible
        return odds / odds.sum(axis=1, keepdims=True)
