"""One averaged stochastic update of a weight vector."""

from typing import NamedTuple

import numpy as np

from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel
from mlnqa.utils.jit.records import record


@record
class OnlineState(NamedTuple):
    """Arrays are indexed by weight."""

    weights: FloatArray
    weighted_update_sum: FloatArray  # sum of step * change, for lazy averaging
    squared_gradient_sums: FloatArray  # all 1 without AdaGrad
    scale: FloatArray  # the root mean square of each feature
    rate: float
    adagrad: bool


@inline
def update_weight(state: OnlineState, index: int, count_difference: float, step: int) -> None:
    gradient = count_difference / state.scale[index]
    change = state.rate * gradient
    if state.adagrad:
        state.squared_gradient_sums[index] += gradient * gradient
        change /= np.sqrt(state.squared_gradient_sums[index])
    change /= state.scale[index]
    state.weights[index] += change
    state.weighted_update_sum[index] += step * change


@kernel
def update_weights(
    state: OnlineState, indices: IntArray, count_differences: FloatArray, step: int
) -> None:
    for position in range(len(indices)):
        update_weight(state, indices[position], count_differences[position], step)
