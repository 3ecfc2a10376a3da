"""A per-thread offset to the answer logits, for threads in which every reply is an answer.

Debates and question sites have no chat. A reply classifier that trains on them learns that real
prose is an answer, and overestimates the answers of forums. So it trains only on threads with a
non-answer, and a logistic regression on the whole thread predicts that there is none.
"""

import numpy as np

from mlnqa.predicates.batch import Batch, Indices
from mlnqa.threads.evidence.lexical.cues import get_cue_counts
from mlnqa.threads.evidence.lexical.features import compute_thread_kind_features
from mlnqa.threads.evidence.lexical.post_attributes import get_post_attributes
from mlnqa.threads.evidence.pair_grid import get_pair_grid
from mlnqa.utils.arrays import BoolArray, FloatArray

MIN_THREAD_COUNT = 200  # of each class, below which the reply classifier trains on every thread
FULL_OFFSET_REPLY_COUNT = 3  # other replies, below which the offset is scaled down
MAX_OFFSET = 5.0  # so that a clear non-answer, or a correction, can outweigh the offset


def classify_threads(batch: Batch, labels: Indices) -> tuple[BoolArray, BoolArray]:
    """Return two thread masks for the per-post `labels`: only answers, and any non-answer."""
    grid = get_pair_grid(batch)
    answer_counts, other_counts = (
        np.add.reduceat((labels == label) * grid.reply * 1, grid.posts.starts) for label in (1, 0)
    )
    return answer_counts == np.maximum(grid.posts.counts - 1, 1), other_counts > 0


def _build_inputs(batch: Batch, logits: FloatArray) -> FloatArray:
    """Return one row per thread, for the per-reply answer `logits`. The last column is 1."""
    grid, attributes, cues = get_pair_grid(batch), get_post_attributes(batch), get_cue_counts(batch)
    scores = np.ones(len(grid.posts))
    scores[grid.reply] = np.tanh(logits / 3)
    columns = [
        *compute_thread_kind_features(batch),
        grid.compute_thread_mean(scores),
        np.minimum.reduceat(scores, grid.posts.starts)[grid.posts.example],
        grid.compute_thread_mean(attributes.same_author[grid.first]) > 0,
        grid.compute_thread_mean(grid.compute_row_max(attributes.same_author)),
        grid.compute_thread_mean(cues["thanks"] + cues["laughter"] > 0),
        grid.compute_thread_mean(cues["!"] > 0),
        attributes.japanese,
        np.ones(len(grid.posts)),
    ]
    return np.array(columns, float).T[grid.posts.starts]


def fit_offset_weights(batch: Batch, logits: FloatArray, labels: Indices) -> FloatArray:
    """Return the weights of `compute_offsets`, for held-out `logits` and per-post `labels`."""
    from sklearn.linear_model import LogisticRegression

    has_only_answers, has_non_answer = classify_threads(batch, labels)
    is_known = has_only_answers | has_non_answer
    model = LogisticRegression(max_iter=1000)
    model.fit(_build_inputs(batch, logits)[is_known, :-1], has_only_answers[is_known])
    return np.append(model.coef_, model.intercept_)


def compute_offsets(batch: Batch, logits: FloatArray, weights: FloatArray) -> FloatArray:
    """Return, per reply, -log P(its thread has a non-answer), capped at `MAX_OFFSET`.

    The other replies are the evidence, so the offset shrinks to 0 in a thread of one reply.
    """
    grid = get_pair_grid(batch)
    offsets = np.logaddexp(0, _build_inputs(batch, logits) @ weights).clip(max=MAX_OFFSET)
    offsets *= np.minimum((grid.posts.counts - 2) / FULL_OFFSET_REPLY_COUNT, 1)
    return offsets[grid.posts.example[grid.reply]]
