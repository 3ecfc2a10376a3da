"""The floating-point tolerance within which two scores are equal."""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import compute_scale
from mlnqa.utils.arrays import FloatArray
from mlnqa.utils.jit.compiler import inline, kernel


@inline
def compute_tolerance(scale: float) -> float:
    """Return the score tolerance: at most 1e-6, unless rounding errors are larger."""
    return min(1e-12 * scale, max(1e-6, 1e-15 * scale))


@kernel
def compute_tolerances(
    graph: FactorGraph, potentials: LogPotentials, first: int, last: int
) -> FloatArray:
    tolerances = np.empty(last - first)
    for component in range(first, last):
        tolerances[component - first] = compute_tolerance(
            compute_scale(graph, potentials, component)
        )
    return tolerances
