"""Threshold gates as chains of counter nodes, which keep their treewidth low."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.state_sets import contains_state
from mlnqa.utils.arrays import BoolArray, IntArray, compute_offsets
from mlnqa.utils.jit.compiler import kernel
from mlnqa.utils.jit.records import record


@record
class GateSteps(NamedTuple):
    """Step k is a hard factor that adds gate input k to a counter, node `len(graph.size) + k`.

    Its scope is the previous counter, the input node and the next counter. The first step of a
    gate has no previous counter, and the last one has the gate in place of the next counter.
    """

    size: IntArray  # by node, counters included
    scope_starts: IntArray
    scope_nodes: IntArray
    limit: IntArray  # by step: the count at which the counter saturates
    inverted: BoolArray  # by step: whether it counts false inputs, which needs fewer states


def build_gate_steps(graph: FactorGraph) -> GateSteps:
    gates, gate = graph.circuit.gates, graph.circuit.input_gate
    step = np.arange(len(gate))
    position, width = step - gates.starts[gate], np.diff(gates.starts)[gate]
    threshold = gates.threshold[gate]
    limit = np.minimum(threshold, width - threshold + 1)
    counter = len(graph.size) + step
    scopes = np.column_stack(
        [
            np.where(position > 0, counter - 1, -1),
            gates.input_node,
            np.where(position < width - 1, counter, graph.variable_count + gate),
        ]
    )
    return GateSteps(
        np.concatenate([graph.size, np.minimum(position + 1, limit) + 1]),
        compute_offsets(2 + (position > 0)),
        scopes[scopes >= 0],
        limit,
        limit < threshold,
    )


def build_gate_tables(
    graph: FactorGraph, steps: GateSteps, selected: BoolArray
) -> tuple[IntArray, BoolArray]:
    """Return the offset of each `selected` step's row-major table, and the feasible cells."""
    cell_counts = np.multiply.reduceat(steps.size[steps.scope_nodes], steps.scope_starts[:-1])
    starts = compute_offsets(cell_counts * selected)
    feasible = np.zeros(starts[-1], bool)
    if len(feasible):
        _mark_feasible_cells(graph, steps, starts, feasible)
    return starts, feasible


@kernel
def _mark_feasible_cells(
    graph: FactorGraph, steps: GateSteps, starts: IntArray, feasible: BoolArray
) -> None:
    gates = graph.circuit.gates
    for step in range(len(starts) - 1):
        target = steps.scope_nodes[steps.scope_starts[step + 1] - 1]
        input_size, target_size = steps.size[gates.input_node[step]], steps.size[target]
        for row in range((starts[step + 1] - starts[step]) // target_size):
            count, state = divmod(row, input_size)
            is_true = contains_state(gates.input_states[step], state, input_size)
            count = min(count + (is_true != steps.inverted[step]), steps.limit[step])
            if target < len(graph.size):
                count = (count == steps.limit[step]) != steps.inverted[step]
            feasible[starts[step] + row * target_size + count] = True
