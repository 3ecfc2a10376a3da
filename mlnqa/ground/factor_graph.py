"""The factor graph of a ground network: adjacency, components and linear constraints."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.gates import FALSE_STATE, TRUE_STATE, Gates
from mlnqa.ground.hash_index import HashIndex, counting_sort, label_components
from mlnqa.ground.network import GroundNetwork
from mlnqa.utils.arrays import (
    BoolArray,
    IntArray,
    as_int32,
    compute_offsets,
    concatenate_ranges,
)
from mlnqa.utils.jit.records import record


@record
class Circuit(NamedTuple):
    """The gates, with the adjacency lists needed to propagate a variable's change."""

    gates: Gates
    input_gate: IntArray
    input_starts: IntArray  # by node
    inputs: IntArray
    root_starts: IntArray  # by node: offsets into `roots`, the root gates that depend on it
    roots: IntArray
    leaf_starts: IntArray  # by gate: offsets into `leaves`, the variables of a root gate's tree
    leaves: IntArray


@record
class LinearConstraints(NamedTuple):
    """The gates as inequalities: the coefficients of true terms sum to at least `lower_bound`."""

    starts: IntArray
    node: IntArray
    states: IntArray
    coefficient: IntArray
    lower_bound: IntArray


@record
class Components(NamedTuple):
    """Connected components, as offsets into the node, factor and constraint arrays."""

    example_starts: IntArray
    node_starts: IntArray
    nodes: IntArray  # ascending, so variables come first and gates follow their inputs
    variable_ends: IntArray
    factor_starts: IntArray
    row_starts: IntArray


@record
class FactorGraph(NamedTuple):
    """Nodes are the variables, then the gates. An edge joins a factor to a node of its scope.

    Each table has one memory layout per scope position, in which that position varies fastest.
    """

    variable_count: int
    size: IntArray
    start: IntArray  # by node: its offset in a vector over all states
    allowed: BoolArray  # by state
    unary_table: IntArray  # by node, or -1
    factor_table: IntArray  # by non-unary factor: its table
    edge_starts: IntArray
    edge_node: IntArray
    edge_factor: IntArray
    edge_layout: IntArray
    node_edge_starts: IntArray
    node_edges: IntArray
    layout_starts: IntArray  # by table
    circuit: Circuit
    rows: LinearConstraints
    components: Components


def build_graph(network: GroundNetwork) -> FactorGraph:
    factors, gates, variables = network.factors, network.gates, len(network.variables.sizes)
    size = np.concatenate([network.variables.sizes, np.full(len(gates.root), 2, np.int32)])
    arity = np.diff(factors.starts)
    unary_count = int((arity == 1).sum())
    unary_table = np.full(len(size), -1, np.int32)
    unary_table[factors.scope[:unary_count]] = factors.table[:unary_count]

    circuit = _build_circuit(gates, variables)
    first_nodes = factors.scope[factors.starts[:-1]]
    component = label_components(
        np.concatenate([np.repeat(first_nodes, arity), gates.input_node]),
        np.concatenate([factors.scope, circuit.input_gate + variables]),
        len(size),
    )
    count = int(component.max(initial=-1)) + 1
    node_starts, nodes = counting_sort(component, count)
    examples = network.variables.example[nodes[node_starts[:-1]]]
    factor_starts, order = counting_sort(component[first_nodes[unary_count:]], count)
    order = order + unary_count
    rows, row_starts = _build_constraints(circuit, variables, component, count)

    cells = np.diff(network.tables.cell_starts)
    table_arity = np.zeros(len(cells), np.int64)
    table_arity[factors.table] = arity
    layout_starts = compute_offsets(cells * table_arity)
    table, arity = factors.table[order], arity[order]
    edge_starts = compute_offsets(arity)
    edge_factor = np.repeat(np.arange(len(order), dtype=np.int32), arity)
    position = np.arange(edge_starts[-1]) - edge_starts[edge_factor]
    edge_node = factors.scope[factors.starts[order][edge_factor] + position]
    edge_table = table[edge_factor]
    return FactorGraph(
        variables,
        size,
        compute_offsets(size),
        np.concatenate([network.allowed, np.ones(2 * len(gates.root), bool)]),
        unary_table,
        table,
        edge_starts,
        edge_node,
        edge_factor,
        layout_starts[edge_table] + position * cells[edge_table],
        *counting_sort(edge_node, len(size)),
        layout_starts,
        circuit,
        rows,
        Components(
            compute_offsets(np.bincount(examples, minlength=len(network.infeasible))),
            node_starts,
            nodes,
            node_starts[:-1] + np.bincount(component[:variables], minlength=count),
            factor_starts,
            row_starts,
        ),
    )


def _build_circuit(gates: Gates, variables: int) -> Circuit:
    count = len(gates.root)
    input_gate = np.repeat(np.arange(count, dtype=np.int32), np.diff(gates.starts))
    pairs = np.column_stack([gates.input_node, gates.root[input_gate]])
    leaf, root = HashIndex(pairs[gates.input_node < variables]).keys().T
    root_starts, by_leaf = counting_sort(leaf, variables + count)
    leaf_starts, by_root = counting_sort(root, count)
    inputs = counting_sort(gates.input_node, variables + count)
    return Circuit(
        gates, input_gate, *inputs, root_starts, root[by_leaf], leaf_starts, leaf[by_root]
    )


def _build_constraints(
    circuit: Circuit, variables: int, component: IntArray, count: int
) -> tuple[LinearConstraints, IntArray]:
    """Encode each gate as linear constraints; return them and their offsets by component."""
    gates, owner = circuit.gates, circuit.input_gate
    width = np.diff(gates.starts)
    parts, row_gates, first = [], [], 0
    lower_bounds: list[IntArray] = []
    for required, states, inactive_state in (
        (gates.threshold, gates.input_states, FALSE_STATE),
        (width - gates.threshold + 1, ~gates.input_states, TRUE_STATE),
    ):
        # If all inputs are required, one constraint per input gives a tighter relaxation.
        separate = required == width
        constraint_index = HashIndex(
            np.column_stack([owner, np.where(separate[owner], np.arange(len(owner)), -1)])
        )
        gate = owner[constraint_index.first]
        lower_bound = np.where(separate, 1, required)[gate]
        parts += [
            (
                constraint_index.group + first,
                gates.input_node,
                states,
                np.ones(len(owner), np.int32),
            ),
            (
                np.arange(len(gate)) + first,
                gate + variables,
                np.full(len(gate), inactive_state),
                lower_bound,
            ),
        ]
        lower_bounds.append(lower_bound)
        row_gates.append(gate)
        first += len(gate)
    row, node, states, coefficient = (np.concatenate(part) for part in zip(*parts, strict=True))
    row_starts, order = counting_sort(component[np.concatenate(row_gates) + variables], count)
    starts, terms = counting_sort(row, len(order))
    lengths = np.diff(starts)[order]
    terms = terms[concatenate_ranges(starts[order], lengths)]
    lower_bound = as_int32(np.concatenate(lower_bounds)[order])
    rows = LinearConstraints(
        compute_offsets(lengths),
        as_int32(node[terms]),
        states[terms],
        as_int32(coefficient[terms]),
        lower_bound,
    )
    return rows, row_starts
