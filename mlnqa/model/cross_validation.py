"""Fold assignment and parallel execution, shared by all cross-validation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import UsageError
from mlnqa.logic.lexical import format_count
from mlnqa.model.options import ModelOptions
from mlnqa.utils.parallel import map_in_order
from mlnqa.utils.progress import create_progress_bar


def assign_folds(groups: Sequence[Any], folds: int, seed: int) -> NDArray[np.intp]:
    """Return a random fold index for each example, stratified by `groups`."""
    if not 2 <= folds <= len(groups):
        message = f"cannot split {format_count(len(groups), 'example')} into {folds} folds"
        raise UsageError(message, hint="a fold holds whole threads, .db files or examples")
    order = sorted(np.random.default_rng(seed).permutation(len(groups)), key=groups.__getitem__)
    return np.argsort(order) % folds


def run_folds[T, R](
    evaluate: Callable[[T], R], folds: Sequence[T], settings: ModelOptions
) -> list[R]:
    """Return `evaluate(fold)` for each of `folds`, computed on the workers of `settings`."""
    results = map_in_order(evaluate, folds, settings.jobs, settings.scheduler)
    return list(create_progress_bar(settings.progress, "fold", results, len(folds)))
