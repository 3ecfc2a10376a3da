"""The averaged online learning loop shared by the perceptron and the max-margin learner."""

from collections.abc import Callable

import numpy as np

from mlnqa.infer.solvers.auto import AutoSolver
from mlnqa.learn.online_update import OnlineState, update_weights
from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.progress import create_progress_bar

_MIN_COMPILED_STEPS = 5000  # fewer updates take less time than loading the compiled loop


def train_online(
    problem: Problem, rate: float, costs: FloatArray | None = None, *, adagrad: bool = False
) -> FloatArray:
    """Return the averaged weights of stochastic updates with learning rate `rate`.

    `costs`, by state, enables loss-augmented inference; `adagrad` enables AdaGrad step sizes.
    """
    training, weights = problem.options, problem.prior.copy()
    state = OnlineState(
        weights,
        np.zeros(len(weights)),
        np.zeros(len(weights)) if adagrad else np.ones(len(weights)),
        problem.scaler.root_mean_square,
        float(rate),
        adagrad,
    )
    generator, step = np.random.default_rng(training.seed % 2**32), 0
    step_count = training.epochs * len(problem.examples)
    update_examples, batch_size = _select_updater(problem, state, costs, step_count)
    with create_progress_bar(training.progress, "update", total=step_count) as bar:
        for epoch in range(training.epochs):
            problem.gold = problem.gold_samples[epoch % len(problem.gold_samples)]
            examples = generator.permutation(problem.examples)
            for first in range(0, len(examples), batch_size):
                batch = examples[first : first + batch_size]
                update_examples(batch, step)
                step += len(batch)
                bar.update(len(batch))
                if not problem.deadline.get_remaining_seconds():
                    return weights - state.weighted_update_sum / step
            if training.l2:
                moved = np.flatnonzero(problem.free & (state.squared_gradient_sums > 0))
                shrinkage = training.l2 * rate / np.sqrt(state.squared_gradient_sums[moved])
                change = (problem.prior[moved] - weights[moved]) * shrinkage / (1 + shrinkage)
                weights[moved] += change
                state.weighted_update_sum[moved] += (step - 1) * change
    return weights - state.weighted_update_sum / step_count


def _select_updater(
    problem: Problem, state: OnlineState, costs: FloatArray | None, step_count: int
) -> tuple[Callable[[IntArray, int], None], int]:
    """Return a function of `(examples, first_step)` that updates `state`, and its batch size."""
    if step_count >= _MIN_COMPILED_STEPS and type(problem.solver) is AutoSolver:
        from mlnqa.learn.online_elimination import EliminationUpdater

        updater = EliminationUpdater(problem, state, costs)
        if updater.accepts_all_components:
            return updater.update_examples, updater.batch_size

    def update_example(examples: IntArray, step: int) -> None:
        difference = problem.compute_feature_difference(examples.item(), state.weights, costs)
        update_weights(state, *difference, step)

    return update_example, 1
