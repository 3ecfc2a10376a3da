"""Training metadata of thread models: languages, labels, hashes and calibration."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.adapters.base import Task
from mlnqa.errors import MlnqaWarning
from mlnqa.logic.facts import remove_facts
from mlnqa.logic.weights import Weights
from mlnqa.model.state import ModelState
from mlnqa.posts.thread import Thread
from mlnqa.threads.batch import get_languages
from mlnqa.threads.decoding.calibration import fit_calibration
from mlnqa.threads.decoding.labels import decode_labels
from mlnqa.threads.evidence.feature_versions import NOTES_KEY, get_feature_versions
from mlnqa.threads.schema import Schema
from mlnqa.threads.text import normalize_text

_MIN_LANGUAGE_FRACTION = 0.05  # fewer threads than this are likelier misjudged than a language
_MIN_CALIBRATION_THREADS = 10  # to calibrate on
_MIN_RECALIBRATION_THREADS = (
    50  # to replace the calibration of the model that training started from
)


def hash_questions(threads: Sequence[Thread]) -> NDArray[np.uint64]:
    """Return a hash of each question's text, which identifies a thread regardless of its id."""

    def digest(thread: Thread) -> bytes:
        text = thread.question.title + thread.question.text
        text = text.strip() or "".join(reply.text for reply in thread.replies)
        return hashlib.blake2b(
            "".join(normalize_text(text).split()).encode(), digest_size=8
        ).digest()

    return np.frombuffer(b"".join(map(digest, threads)), "<u8")


def compute_training_metadata(
    model: ModelState, task: Task, weights: Weights, refit_weights: Callable[..., Weights]
) -> dict[str, Any]:
    """Return the metadata of `task`, merged with that of `model` on a warm start."""
    assert task.batch
    schema, before, threads = Schema.of(task.program), model.fitted.metadata, task.examples
    language_counts = Counter(get_languages(task.batch))
    known = {
        name
        for name, n in language_counts.items()
        if n >= _MIN_LANGUAGE_FRACTION * language_counts.total()
    }
    given = np.unique(schema.encode_labels(threads).label)
    seen = {*before.get("labels", ()), *(schema.labels[label] for label in given[given >= 0])}
    warn_of_unseen_labels(schema.labels, seen)
    curves = {}
    if len(threads) >= (
        _MIN_RECALIBRATION_THREADS if before.get("calibration") else _MIN_CALIBRATION_THREADS
    ):
        curves = _calibrate(model, task, schema, weights, refit_weights)
    trained_on = hash_questions(task.batch.examples)
    return {
        "languages": sorted({*known, *before.get("languages", ())}),
        "labels": sorted(seen),
        "threads": np.union1d(trained_on, before.get("threads", trained_on)),
        "calibration": before.get("calibration", {}) | curves,
        NOTES_KEY: get_feature_versions(task.program, set(model.spec.predicates)),
    }


def warn_of_unseen_labels(labels: Sequence[str], seen: Any) -> None:
    unseen = [label for label in labels if label not in seen]
    if unseen:
        which = f"these labels never occur in training: {', '.join(unseen)}"
        message = which if seen else "no relation is labelled in training, so none is learned"
        warnings.warn(message, MlnqaWarning, stacklevel=2)


def _calibrate(
    model: ModelState,
    task: Task,
    schema: Schema,
    weights: Weights,
    refit_weights: Callable[..., Weights],
) -> dict[str, Any]:
    """Fit calibration curves. A model with many weights is overconfident in-sample.

    Such a model is refitted on three quarters of the threads, and calibrated on the rest.
    """
    from mlnqa.infer.pipeline import solve_map

    count = len(task.examples)
    replies = sum(len(thread.replies) for thread in task.examples)
    held = np.ones(count, bool)
    if sum(np.count_nonzero(table.values) for table in weights.rules.values()) > replies / 10:
        held = np.random.default_rng(model.settings.seed).permutation(count) < count // 4
        weights = refit_weights(task.evidence.select(~held))
    evidence = remove_facts(task.evidence.select(held), task.program.hidden)
    search = model.replace_options(progress=False).settings.build_solver_options()
    solution = solve_map(task.program, evidence, weights, search)
    truth = schema.encode_labels(list(compress(task.examples, held)))
    decided = decode_labels(solution, schema, truth.posts, evidence.symbols)
    return fit_calibration(decided, truth, schema.labels)
