"""Metrics of thread labels: precision, recall and F1 per row, and mean average precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlnqa.model.evaluation import compute_f1
from mlnqa.posts.thread import Thread
from mlnqa.threads.label_encoding import UNKNOWN
from mlnqa.threads.schema import Schema
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray

ANSWER_ROW = "answer"
NO_RELATION = "(none)"


def build_label_sets(schema: Schema) -> dict[str, set[str]]:
    """Return the super-relations: named sets of labels that are each scored as one class."""
    scheme, labels = schema.scheme, set(schema.labels)
    similar, disagree = {*scheme.group, *scheme.overlap}, set(scheme.disagree)
    transitive = {constant.lower() for constant in schema.lists.get("transitive", ())}
    rows = {
        "has a relation": labels,
        "coarse: similar": similar,
        "coarse: contradiction": disagree,
        "coarse: unrelated": labels - similar - disagree if similar or disagree else set(),
        "transitive": transitive,
        "intransitive": labels - transitive if transitive else set(),
    }
    return {name: members for name, members in rows.items() if members}


@dataclass(frozen=True)
class ConfusionCounts:
    """Confusion matrices per thread, so that any subset or resample of threads can be scored."""

    schema: Schema
    answers: IntArray  # shape (thread, gold, predicted)
    pairs: IntArray  # shape (thread, gold, predicted); the last class is "no relation"
    average_precisions: FloatArray  # per thread; NaN if no reply is labelled

    @classmethod
    def from_predictions(
        cls, schema: Schema, gold: Sequence[Thread], predicted: Sequence[Thread]
    ) -> ConfusionCounts:
        gold_labels, predicted_labels = schema.encode_labels(gold), schema.encode_labels(predicted)
        posts, size = gold_labels.posts, len(schema.labels) + 1
        answers, pairs = np.zeros((len(gold), 2, 2), int), np.zeros((len(gold), size, size), int)
        known = gold_labels.answer != UNKNOWN
        cells = (posts.example, gold_labels.answer, (predicted_labels.answer == 1).astype(int))
        np.add.at(answers, tuple(column[known] for column in cells), 1)
        cells = (
            posts.example[posts.pairs()[0]],
            gold_labels.label,
            np.maximum(predicted_labels.label, -1),
        )
        np.add.at(pairs, tuple(column[gold_labels.label != UNKNOWN] for column in cells), 1)
        confidence = np.array([post.confidence or 0.0 for post in predicted_labels.posts.objects])
        average_precisions = [
            _compute_average_precision(
                gold_labels.answer[span][known[span]], confidence[span][known[span]]
            )
            for span in map(slice, posts.starts, posts.starts + posts.counts, strict=True)
        ]
        return cls(schema, answers, pairs, np.array(average_precisions))

    def __getitem__(self, threads: BoolArray) -> ConfusionCounts:
        return ConfusionCounts(
            self.schema,
            self.answers[threads],
            self.pairs[threads],
            self.average_precisions[threads],
        )

    def list_rows(self) -> list[str]:
        return [ANSWER_ROW, *build_label_sets(self.schema), *self.schema.labels]

    def count_outcomes(self) -> IntArray:
        """Return true positive, predicted and actual counts, of shape (3, thread, row)."""
        labels = self.schema.labels
        label_sets = [*build_label_sets(self.schema).values(), *({label} for label in labels)]
        membership = np.array(
            [[label in row for label in (*labels, None)] for row in label_sets], int
        )
        membership = membership.reshape(len(label_sets), len(labels) + 1)
        return np.concatenate(
            [
                _count_outcomes(self.answers, np.array([[0, 1]])),
                _count_outcomes(self.pairs, membership),
            ],
            2,
        )

    def compute_macro_average(self, scores: FloatArray) -> FloatArray:
        """Return the mean over the label rows of `scores`, whose last axis is the row."""
        count = len(self.schema.labels)
        return scores[..., scores.shape[-1] - count :].sum(axis=-1) / max(count, 1)

    def scores(self) -> dict[str, Any]:
        true_positives, predicted, actual = self.count_outcomes().sum(axis=1)
        rows, f1_scores = self.list_rows(), compute_f1(true_positives, predicted, actual)
        set_rows = range(1, len(rows) - len(self.schema.labels))
        label_rows = [index for index in range(len(rows)) if index not in set_rows]
        answers, pairs = self.answers.sum(axis=0), self.pairs.sum(axis=0)
        ranked = self.average_precisions[~np.isnan(self.average_precisions)]
        return {
            "f1": {rows[index]: float(f1_scores[index]) for index in label_rows},
            "macro_f1": float(self.compute_macro_average(f1_scores)),
            "answer_accuracy": float(answers.trace() / max(answers.sum(), 1)),
            "answer_map": float(ranked.sum() / max(len(ranked), 1)),
            "super_f1": {rows[index]: float(f1_scores[index]) for index in set_rows},
            "precision": dict(
                zip(rows, (true_positives / np.maximum(predicted, 1)).tolist(), strict=True)
            ),
            "recall": dict(
                zip(rows, (true_positives / np.maximum(actual, 1)).tolist(), strict=True)
            ),
            "support": dict(zip(rows, actual.tolist(), strict=True)),
            "confusion": {"labels": [*self.schema.labels, NO_RELATION], "counts": pairs.tolist()},
            "threads": len(self.answers),
            "labelled_replies": int(answers.sum()),
            "labelled_pairs": int(pairs[:-1].sum()),
        }


def _count_outcomes(confusion: IntArray, membership: IntArray) -> IntArray:
    true_positives = np.einsum("tab,ra,rb->tr", confusion, membership, membership)
    return np.stack(
        [true_positives, confusion.sum(axis=1) @ membership.T, confusion.sum(axis=2) @ membership.T]
    )


def _compute_average_precision(answers: IntArray, confidence: FloatArray) -> float:
    """Return the average precision of the ranking by `confidence`, as SemEval defines it.

    It is 0 if no reply is an answer. Ties keep the posting order; scikit-learn would pool them.
    """
    if not len(answers):
        return np.nan
    ranks = np.flatnonzero(answers[np.argsort(-confidence, kind="stable")]) + 1
    return float(np.mean(np.arange(1, len(ranks) + 1) / ranks)) if len(ranks) else 0.0
