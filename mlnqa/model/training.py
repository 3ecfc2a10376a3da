"""Weight learning from the data of any adapter."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mlnqa.adapters.base import AdapterFactory
from mlnqa.errors import DataError, MlnqaWarning
from mlnqa.learn.pipeline import learn_weights
from mlnqa.logic.facts import Labels, get_facts
from mlnqa.model import serialization
from mlnqa.model.checks import warn_of_ungrounded_rules
from mlnqa.model.state import FittedState, ModelState
from mlnqa.model.timed_input import read_and_start_limit
from mlnqa.predicates import loader
from mlnqa.utils.time_limit import activate_limit


def fit_model(
    model: ModelState,
    adapter_type: AdapterFactory,
    data: Any,
    labels: Sequence[Labels] | None = None,
    warm_start: bool = False,
) -> ModelState:
    """Return a trained copy of `model`, so that a failed or interrupted fit changes nothing."""
    model = model.copy_fitted() if warm_start else model.copy_unfitted()
    initial = model.fitted
    adapter = adapter_type(model)
    task, limit = read_and_start_limit(
        model, adapter, partial(adapter.build_task, data, labels, training=True)
    )
    if not any(len(get_facts(task.evidence, hidden).rows) for hidden in task.program.hidden):
        raise DataError("the training data has no labels, so there is nothing to learn from")
    if task.batch and not task.batch.usable.all():
        usable_examples = [
            e for e, use in zip(task.examples, task.batch.usable, strict=True) if use
        ]
        task = replace(
            task, evidence=task.evidence.select(task.batch.usable), examples=usable_examples
        )
    if task.batch:
        task.batch.release_items()
    training_options = model.settings.build_training_options(model.spec.source.files.values())
    start = initial.weights if model.trained else None
    refit_weights = partial(learn_weights, task.program, training=training_options, start=start)
    with activate_limit(limit):
        weights = serialization.quantize_weights(refit_weights(task.evidence), task.program)
    if weights.converged is False:
        options = "--epochs or --l2" if limit.get_remaining_seconds() else "--time-limit"
        message = f"the learner '{weights.learner}' did not converge; increase {options}"
        warnings.warn(message, MlnqaWarning, stacklevel=3)
    with activate_limit(limit):
        warn_of_ungrounded_rules(model, task, weights, initial.weights)
    metadata = initial.metadata | adapter.compute_metadata(task, weights, refit_weights)
    supplied = tuple(
        n for n in loader.list_observed_predicates(task.program) if n in model.spec.predicates
    )
    fitted = FittedState(
        weights, initial.fit_states, metadata, supplied, tuple(task.query), trained=True
    )
    return replace(model, fitted=fitted)
