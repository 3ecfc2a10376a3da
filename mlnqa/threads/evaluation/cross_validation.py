"""Scoring a model of threads, on test threads or by cross-validation, against other systems."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.adapters.base import InferenceRequest
from mlnqa.errors import DataError, MlnqaWarning, UsageError
from mlnqa.model.cross_validation import assign_folds, run_folds
from mlnqa.model.prediction import iter_predictions
from mlnqa.model.state import ModelState
from mlnqa.model.training import fit_model
from mlnqa.posts.thread import Thread
from mlnqa.threads.adapter import ThreadAdapter
from mlnqa.threads.decoding.training_metadata import hash_questions, warn_of_unseen_labels
from mlnqa.threads.evaluation.formatting import format_scores
from mlnqa.threads.evaluation.metrics import ConfusionCounts
from mlnqa.threads.evaluation.significance import compare_systems
from mlnqa.threads.schema import Schema
from mlnqa.utils.interrupts import propagate_interrupts

SVM = "svm"
_Split = tuple[NDArray[np.bool_], NDArray[np.bool_]]  # the threads to train on, and to test on


class Evaluation(dict[str, Any]):
    """The scores, as `evaluate --json` writes them. Printed, it is their table."""

    predictions: Sequence[Thread] = ()  # in input order; out of fold in cross-validation

    def __str__(self) -> str:
        return format_scores(self)


@dataclass(frozen=True)
class System:
    """A model or baseline under comparison."""

    name: str
    model: ModelState
    refit: bool  # trained anew in each fold
    svm: bool = False


def evaluate(
    model: ModelState,
    data: Any,
    folds: int | None,
    baselines: Sequence[System],
    within_categories: bool,
) -> Evaluation:
    adapter = ThreadAdapter(model)
    schema, threads = adapter.schema, list(adapter.examples(data))
    truth = schema.encode_labels(threads)
    if not (truth.answer >= 0).any():
        raise DataError("the threads have no labels to score against")
    if within_categories and not folds:
        raise UsageError("training within each category needs folds")
    _warn_of_predicted_labels(threads)
    systems = [System("", model, bool(folds)), *baselines]
    for baseline in baselines:
        _validate_baseline(baseline, schema, folds)
    for system in systems:
        system.model.get_required_predicates()
        _warn_of_train_test_overlap(system, threads, schema, (truth.label >= 0).any())
    categories = np.array([thread.category or "" for thread in threads])
    splits = (
        _split_folds(threads, categories, folds, within_categories, model.settings.seed)
        if folds
        else []
    )
    predictions = _predict_systems(systems, threads, splits)
    tallies = [
        ConfusionCounts.from_predictions(schema, threads, predicted) for predicted in predictions
    ]
    names = [baseline.name for baseline in baselines]

    def scores(chosen: NDArray[np.bool_]) -> dict[str, Any]:
        own, *others = (tally[chosen] for tally in tallies)
        compared = {
            name: baseline_values.scores()
            | {"tests": compare_systems(own, baseline_values, model.settings.seed)}
            for name, baseline_values in zip(names, others, strict=True)
        }
        return own.scores() | ({"against": compared} if compared else {})

    evaluation = Evaluation(scores(np.ones(len(threads), bool)))
    evaluation["folds"] = folds
    evaluation["optimal"] = float(np.mean([result.optimal for result in predictions[0]]))
    evaluation["categories"] = {
        name: scores(categories == name) for name in dict.fromkeys(categories.tolist()) if name
    }
    evaluation.predictions = predictions[0]
    return evaluation


def _validate_baseline(baseline: System, schema: Schema, folds: int | None) -> None:
    if baseline.svm and not folds:
        raise UsageError("the SVM has to be trained", hint="compare it with --rules and --folds")
    labels = Schema.of(baseline.model.program).labels
    if schema.labels and not set(labels) <= set(schema.labels):
        message = f"{baseline.name} has other labels, so it cannot be compared: {', '.join(labels)}"
        raise UsageError(message)


def _predict_threads(model: ModelState, threads: list[Thread]) -> list[Thread]:
    return list(
        iter_predictions(model, ThreadAdapter(model), threads, InferenceRequest(scored=True))
    )


def _warn_of_predicted_labels(threads: list[Thread]) -> None:
    confidences = [reply.confidence for thread in threads for reply in thread.replies]
    confidences += [relation.confidence for thread in threads for relation in thread.relations]
    if count := sum(confidence not in (None, 0, 1) for confidence in confidences):
        message = (
            f"{count:,} of the labels have a confidence, as predictions do; unless they were "
            "reviewed, the scores measure agreement with a model, not accuracy"
        )
        warnings.warn(message, MlnqaWarning, stacklevel=2)


def _warn_of_train_test_overlap(
    system: System, threads: list[Thread], schema: Schema, related: Any
) -> None:
    notes = system.model.fitted.metadata
    if system.refit or not notes:
        return
    if seen := int(np.isin(hash_questions(threads), notes["threads"]).sum()):
        name = f"the baseline {system.name}" if system.name else "the model"
        message = (
            f"{name} was trained on {seen} of the "
            f"{len(threads)} test threads (or on their questions), so its scores are too high"
        )
        warnings.warn(message, MlnqaWarning, stacklevel=2)
    if related:
        warn_of_unseen_labels(schema.labels, notes["labels"])


def _split_folds(
    threads: list[Thread], categories: NDArray[np.str_], folds: int, within: bool, seed: int
) -> list[_Split]:
    """Return train and test masks, stratified by category and grouped by question."""
    _, first, inverse = np.unique(hash_questions(threads), return_index=True, return_inverse=True)
    fold_of = assign_folds(categories[first].tolist(), folds, seed)[inverse]
    pools = [np.ones(len(threads), bool)]
    if within:
        pools = [categories == name for name in dict.fromkeys(categories.tolist())]
    for pool in pools:
        if len(set(fold_of[pool])) < folds:
            raise UsageError(f"the category '{categories[pool][0]}' has fewer threads than folds")
    return [
        (pool & (fold_of != fold), pool & (fold_of == fold))
        for pool, fold in product(pools, range(folds))
    ]


def _predict_systems(
    systems: list[System], threads: list[Thread], splits: list[_Split]
) -> list[Any]:
    """Each system's labels for each thread."""
    predictions: list[list[Any]] = [
        [None] * len(threads) if system.refit else _predict_threads(system.model, threads)
        for system in systems
    ]
    runs = [(n, split) for n, system in enumerate(systems) if system.refit for split in splits]
    results = run_folds(partial(_run_fold, systems, threads), runs, systems[0].model.settings)
    for (n, (_, test)), labelled in zip(runs, results, strict=True):
        for index, thread in zip(np.flatnonzero(test), labelled, strict=True):
            predictions[n][index] = thread
    return predictions


def _run_fold(
    systems: list[System], threads: list[Thread], run: tuple[int, _Split]
) -> list[Thread]:
    from threadpoolctl import threadpool_limits

    system = systems[run[0]]
    train, test = (list(compress(threads, part)) for part in run[1])
    model = system.model.replace_options(jobs=1, scheduler=None, progress=False)
    with threadpool_limits(1, "blas"):
        if system.svm:
            from mlnqa.threads.evaluation.svm_baseline import predict_with_svm

            return predict_with_svm(model, train, test)
        with propagate_interrupts():
            model = fit_model(model, ThreadAdapter, train)
        return _predict_threads(model, test)
