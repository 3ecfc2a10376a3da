"""Sum-product message passing over table factors and gates.

A gate is a factor over its inputs and its own node. Only factor-to-node messages are stored, as
finite logarithms, so a node's message to a factor (its cavity) is its log-belief minus one term.
"""

import math
from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.ground.state_sets import contains_state
from mlnqa.infer.deadline import DONE, STOP
from mlnqa.utils.arrays import FloatArray, IntArray, compute_offsets
from mlnqa.utils.jit.compiler import inline, kernel, subroutine
from mlnqa.utils.jit.records import record

MAX_ITERATIONS = 200
_UNDAMPED_ITERATIONS = 20
_DAMPING = 0.4  # weight of the previous log-message
_MIN_MESSAGE = 1e-290  # replaces the zeros of hard factors


@record
class Messages(NamedTuple):
    """Messages are indexed by table edges, then gate inputs, then gate outputs."""

    node: IntArray  # by message: its recipient
    starts: IntArray  # by message: its offset in `log_values` and `cavities`
    log_values: FloatArray
    cavities: FloatArray  # normalized messages in the opposite direction
    log_beliefs: FloatArray  # by state, unnormalized
    beliefs: FloatArray  # by state
    changed_at: IntArray  # by node: the last iteration that changed a message to it
    layouts: FloatArray  # the tables in the linear domain, with a maximum of 1
    # Work buffers of one factor.
    update: FloatArray
    row_weights: FloatArray
    prefix_counts: FloatArray
    suffix_weights: FloatArray


def count_gate_cells(graph: FactorGraph) -> IntArray:
    """Return the size of each gate's dynamic programming table."""
    gates = graph.circuit.gates
    input_counts = np.diff(gates.starts).astype(np.int64)
    thresholds = np.minimum(gates.threshold, input_counts - gates.threshold + 1).clip(0)
    cell_counts: IntArray = (input_counts + 1) * (thresholds + 1)
    return cell_counts


def create_messages(graph: FactorGraph, max_gate_cells: int) -> Messages:
    """Return uniform messages, with buffers for the gates of at most `max_gate_cells` cells."""
    gate_nodes = np.arange(graph.variable_count, len(graph.size))
    node = np.concatenate([graph.edge_node, graph.circuit.gates.input_node, gate_nodes])
    starts = compute_offsets(graph.size[node])
    gate_cells = min(int(count_gate_cells(graph).max(initial=1)), max_gate_cells)
    return Messages(
        node,
        starts,
        np.zeros(starts[-1]),
        np.zeros(starts[-1]),
        np.zeros(graph.start[-1]),
        np.zeros(graph.start[-1]),
        np.zeros(len(graph.size), np.int64),
        np.zeros(graph.layout_starts[-1]),
        np.zeros(graph.size.max(initial=2)),
        np.zeros(np.diff(graph.layout_starts).max(initial=1)),
        np.zeros(gate_cells),
        np.zeros(gate_cells),
    )


@inline
def _normalize_log_values(values: FloatArray) -> float:
    """Replace log-values by probabilities. Return the log normalizer."""
    maximum, total = -np.inf, 0.0
    for state in range(len(values)):
        maximum = max(maximum, values[state])
    for state in range(len(values)):
        values[state] = math.exp(values[state] - maximum)
        total += values[state]
    for state in range(len(values)):
        values[state] /= total
    return maximum + math.log(total)


@subroutine
def _compute_cavities(graph: FactorGraph, messages: Messages, first: int, last: int) -> float:
    """Compute the cavities of messages `first` to `last`. Return the sum of log normalizers."""
    log_normalizer = 0.0
    for message in range(first, last):
        start, end = messages.starts[message], messages.starts[message + 1]
        cavity, log_values = messages.cavities[start:end], messages.log_values[start:end]
        log_beliefs = messages.log_beliefs[graph.start[messages.node[message]] :]
        for state in range(len(cavity)):
            cavity[state] = log_beliefs[state] - log_values[state]
        log_normalizer += _normalize_log_values(cavity)
    return log_normalizer


@subroutine
def _send_message(
    graph: FactorGraph, messages: Messages, message: int, iteration: int, tolerance: float
) -> None:
    """Move `message` toward `messages.update`, and adjust its recipient's log-belief."""
    node, update = messages.node[message], messages.update
    log_values = messages.log_values[messages.starts[message] : messages.starts[message + 1]]
    log_beliefs = messages.log_beliefs[graph.start[node] :]
    step = 1.0 if iteration < _UNDAMPED_ITERATIONS else 1.0 - _DAMPING
    maximum, residual = _MIN_MESSAGE, 0.0
    for state in range(len(log_values)):
        maximum = max(maximum, update[state])
    for state in range(len(log_values)):
        change = math.log(max(update[state] / maximum, _MIN_MESSAGE)) - log_values[state]
        log_values[state] += step * change
        log_beliefs[state] += step * change
        residual = max(residual, abs(change))
    if residual > tolerance:
        messages.changed_at[node] = iteration


@inline
def _has_changed_node(messages: Messages, first: int, last: int, iteration: int) -> bool:
    latest = -1
    for message in range(first, last):
        latest = max(latest, messages.changed_at[messages.node[message]])
    return latest >= iteration - 1


@subroutine
def _marginalize_table(graph: FactorGraph, messages: Messages, edge: int) -> int:
    """Write the message along `edge` into `update`. Return the number of `row_weights`."""
    factor, row_weights, row_count = graph.edge_factor[edge], messages.row_weights, 1
    row_weights[0] = 1.0
    for other in range(graph.edge_starts[factor], graph.edge_starts[factor + 1]):
        if other != edge:
            cavity = messages.cavities[messages.starts[other] : messages.starts[other + 1]]
            for row in range(row_count - 1, -1, -1):
                weight, expanded = row_weights[row], row_weights[row * len(cavity) :]
                for state in range(len(cavity)):
                    expanded[state] = weight * cavity[state]
            row_count *= len(cavity)
    update = messages.update[: graph.size[graph.edge_node[edge]]]
    for state in range(len(update)):
        update[state] = 0.0
    for row in range(row_count):
        weight = row_weights[row]
        cells = messages.layouts[graph.edge_layout[edge] + row * len(update) :]
        for state in range(len(update)):
            update[state] += weight * cells[state]
    return row_count


@inline
def _compute_normalizer(messages: Messages, message: int) -> float:
    """Return the dot product of `update` with the cavity of `message`."""
    start, total = messages.starts[message], 0.0
    for state in range(messages.starts[message + 1] - start):
        total += messages.update[state] * messages.cavities[start + state]
    return max(total, _MIN_MESSAGE)


@inline
def _split_cavity(
    graph: FactorGraph, messages: Messages, message: int, state_set: int
) -> tuple[float, float]:
    """Return the cavity's probabilities outside and inside `state_set`, without cancellation."""
    size, outside, inside = graph.size[messages.node[message]], 0.0, 0.0
    for state in range(size):
        if contains_state(state_set, state, size):
            inside += messages.cavities[messages.starts[message] + state]
        else:
            outside += messages.cavities[messages.starts[message] + state]
    return outside, inside


@subroutine
def _update_gate(
    graph: FactorGraph, messages: Messages, gate: int, iteration: int, tolerance: float
) -> float:
    """Send the messages of `gate` unless `iteration` is -1. Return its log normalizer.

    A forward-backward pass runs over the count of true inputs, saturated at the threshold. It
    counts false inputs instead if their threshold is lower, so AND and OR take linear time.
    """
    gates, prefix, suffix = graph.circuit.gates, messages.prefix_counts, messages.suffix_weights
    first_input, input_count = gates.starts[gate], gates.starts[gate + 1] - gates.starts[gate]
    first = len(graph.edge_node) + first_input
    output = len(graph.edge_node) + len(gates.input_node) + gate
    log_normalizer = _compute_cavities(graph, messages, first, first + input_count)
    log_normalizer += _compute_cavities(graph, messages, output, output + 1)
    false_threshold = input_count - gates.threshold[gate] + 1
    negated = 1 if false_threshold < gates.threshold[gate] else 0
    threshold = max(min(gates.threshold[gate], false_threshold), 0)
    width = threshold + 1
    for cell in range((input_count + 1) * width):
        prefix[cell] = 0.0
    prefix[0] = 1.0
    for index in range(input_count):
        state_set = gates.input_states[first_input + index] ^ -negated
        outside, inside = _split_cavity(graph, messages, first + index, state_set)
        for count in range(width):
            probability = prefix[index * width + count]
            prefix[(index + 1) * width + count] += outside * probability
            prefix[(index + 1) * width + min(count + 1, threshold)] += inside * probability
    messages.update[0] = messages.update[1] = 0.0
    for count in range(width):
        state = (1 if count == threshold else 0) ^ negated
        messages.update[state] += prefix[input_count * width + count]
        suffix[count] = messages.cavities[messages.starts[output] + state]
    log_normalizer += math.log(_compute_normalizer(messages, output))
    if iteration < 0:
        return log_normalizer
    _send_message(graph, messages, output, iteration, tolerance)
    for index in range(input_count - 1, -1, -1):
        state_set = gates.input_states[first_input + index] ^ -negated
        outside, inside = _split_cavity(graph, messages, first + index, state_set)
        outside_weight = inside_weight = 0.0
        for count in range(width):
            unchanged, incremented = suffix[count], suffix[min(count + 1, threshold)]
            outside_weight += prefix[index * width + count] * unchanged
            inside_weight += prefix[index * width + count] * incremented
            suffix[count] = outside * unchanged + inside * incremented
        size = graph.size[messages.node[first + index]]
        for state in range(size):
            is_inside = contains_state(state_set, state, size)
            messages.update[state] = inside_weight if is_inside else outside_weight
        _send_message(graph, messages, first + index, iteration, tolerance)
    return log_normalizer


@subroutine
def _initialize_component(
    graph: FactorGraph, potentials: LogPotentials, messages: Messages, component: int
) -> None:
    """Combine the current `potentials` with the stored messages."""
    parts, circuit = graph.components, graph.circuit
    for factor in range(parts.factor_starts[component], parts.factor_starts[component + 1]):
        table = graph.factor_table[factor]
        if factor == parts.factor_starts[component] or table != graph.factor_table[factor - 1]:
            maximum = potentials.highest[table]
            for cell in range(graph.layout_starts[table], graph.layout_starts[table + 1]):
                messages.layouts[cell] = math.exp(potentials.layouts[cell] - maximum)
    for node in parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]:
        messages.changed_at[node] = -1
        for state in range(graph.size[node]):
            total = potentials.unary[graph.start[node] + state]
            for index in range(graph.node_edge_starts[node], graph.node_edge_starts[node + 1]):
                total += messages.log_values[messages.starts[graph.node_edges[index]] + state]
            for index in range(circuit.input_starts[node], circuit.input_starts[node + 1]):
                message = len(graph.edge_node) + circuit.inputs[index]
                total += messages.log_values[messages.starts[message] + state]
            if node >= graph.variable_count:
                message = len(messages.node) - len(graph.size) + node
                total += messages.log_values[messages.starts[message] + state]
            messages.log_beliefs[graph.start[node] + state] = total


@subroutine
def _run_iteration(
    graph: FactorGraph, messages: Messages, component: int, iteration: int, tolerance: float
) -> bool:
    """Update the factors next to a changed node, in alternating order. Return whether any was."""
    parts, gates, updated = graph.components, graph.circuit.gates, False
    start, end = parts.factor_starts[component], parts.factor_starts[component + 1]
    for index in range(start, end):
        factor = start + end - 1 - index if iteration % 2 else index
        first, last = graph.edge_starts[factor], graph.edge_starts[factor + 1]
        if _has_changed_node(messages, first, last, iteration):
            updated = True
            _compute_cavities(graph, messages, first, last)
            for edge in range(first, last):
                _marginalize_table(graph, messages, edge)
                _send_message(graph, messages, edge, iteration, tolerance)
    start, end = parts.variable_ends[component], parts.node_starts[component + 1]
    for index in range(start, end):
        node = parts.nodes[start + end - 1 - index if iteration % 2 else index]
        gate, offset = node - graph.variable_count, len(graph.edge_node)
        if messages.changed_at[node] >= iteration - 1 or _has_changed_node(
            messages, offset + gates.starts[gate], offset + gates.starts[gate + 1], iteration
        ):
            updated = True
            _update_gate(graph, messages, gate, iteration, tolerance)
    return updated


@kernel
def propagate_beliefs(
    graph: FactorGraph,
    potentials: LogPotentials,
    messages: Messages,
    components: IntArray,
    tolerance: float,
    signals: IntArray,
) -> None:
    """Iterate from the stored messages until no log-message changes by more than `tolerance`."""
    for component in components:
        _initialize_component(graph, potentials, messages, component)
        for iteration in range(MAX_ITERATIONS):
            if not _run_iteration(graph, messages, component, iteration, tolerance):
                break
            signals[DONE] += 1
            if signals[STOP]:
                break
        parts = graph.components
        for node in parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]:
            start, end = graph.start[node], graph.start[node + 1]
            for state in range(start, end):
                messages.beliefs[state] = messages.log_beliefs[state]
            _normalize_log_values(messages.beliefs[start:end])
