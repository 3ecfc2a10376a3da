"""Bucket operations in log space, which sum-product and max-product share."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.elimination.plan import EliminationPlan
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.records import record
from mlnqa.utils.jit.simd import LANES


@record
class BucketWorkspace(NamedTuple):
    """Buffers for one component at a time, padded for SIMD access."""

    messages: FloatArray
    beliefs: FloatArray  # at `belief_offset`: unary terms combined with single-node messages
    clique: FloatArray  # row-major: the bucket's node, then its separator
    cell_indices: IntArray  # by clique cell: the corresponding cell of one operand
    vector: FloatArray  # as long as the largest message or node


def create_workspace(plan: EliminationPlan) -> BucketWorkspace:
    sizes, cells = plan.size[plan.bucket_node], plan.message_cells

    def allocate_buffer(ends: IntArray) -> FloatArray:
        return np.zeros(ends.max(initial=0) + LANES)

    clique = allocate_buffer(sizes * cells)
    return BucketWorkspace(
        allocate_buffer(plan.operand_offset[plan.first_message :] + cells),
        allocate_buffer(plan.belief_offset + sizes),
        clique,
        np.zeros(len(clique), np.int64),
        allocate_buffer(np.maximum(sizes, cells)),
    )


@inline
def get_arity(plan: EliminationPlan, operand: int) -> int:
    return plan.scope_starts[operand + 1] - plan.scope_starts[operand]


@inline
def get_pairwise_layout(graph: FactorGraph, factor: int, node: int, varies_fastest: bool) -> int:
    """Return the offset of the layout of `factor` in which `node` varies fastest, or slowest."""
    edge = graph.edge_starts[factor]
    return graph.edge_layout[edge + ((graph.edge_node[edge] == node) != varies_fastest)]


@inline
def compute_stride(plan: EliminationPlan, operand: int, node: int) -> int:
    """Return the stride of `node` in `operand`, or 0 if it is not in the scope."""
    stride = 1
    for index in range(plan.scope_starts[operand + 1] - 1, plan.scope_starts[operand] - 1, -1):
        if plan.scope_nodes[index] == node:
            return stride
        stride *= plan.size[plan.scope_nodes[index]]
    return 0


@inline
def get_operand_score(
    plan: EliminationPlan, potentials: LogPotentials, work: BucketWorkspace, operand: int, cell: int
) -> float:
    index = np.uint64(plan.operand_offset[operand] + cell)
    if operand < plan.first_gate_step:
        return potentials.layouts[index]
    if operand < plan.first_message:
        return 0.0 if plan.gate_cells[index] else -np.inf
    return work.messages[index]


@subroutine
def fill_cell_indices(
    plan: EliminationPlan, work: BucketWorkspace, bucket: int, operand: int
) -> None:
    indices, message, count = work.cell_indices, plan.first_message + bucket, 1
    indices[0], first = 0, plan.scope_starts[message]
    for axis in range(plan.scope_starts[message + 1] - 1, first - 2, -1):
        node = plan.scope_nodes[axis] if axis >= first else plan.bucket_node[bucket]
        stride = compute_stride(plan, operand, node)
        for state in range(1, plan.size[node]):
            block = indices[state * count :]
            for cell in range(count):
                block[cell] = indices[cell] + state * stride
        count *= plan.size[node]


@inline
def fill_node_scores(
    graph: FactorGraph,
    plan: EliminationPlan,
    potentials: LogPotentials,
    work: BucketWorkspace,
    bucket: int,
) -> None:
    """Write the sum of the bucket's unary log-potentials and single-node messages to `beliefs`."""
    node, scores = plan.bucket_node[bucket], work.beliefs[plan.belief_offset[bucket] :]
    if node < len(graph.size):
        unary = potentials.unary[graph.start[node] :]
        for state in range(plan.size[node]):
            scores[state] = unary[state]
    else:
        for state in range(plan.size[node]):
            scores[state] = 0.0
    for operand in plan.inputs[plan.input_starts[bucket] : plan.input_starts[bucket + 1]]:
        if get_arity(plan, operand) == 1:
            message = work.messages[plan.operand_offset[operand] :]
            for state in range(plan.size[node]):
                scores[state] += message[state]


@subroutine
def fill_clique(
    plan: EliminationPlan, potentials: LogPotentials, work: BucketWorkspace, bucket: int
) -> None:
    """Write the sum of the bucket's node scores and its other inputs to `clique`."""
    size, cells = plan.size[plan.bucket_node[bucket]], plan.message_cells[bucket]
    for state in range(size):
        row, score = work.clique[state * cells :], work.beliefs[plan.belief_offset[bucket] + state]
        for cell in range(cells):
            row[cell] = score
    for operand in plan.inputs[plan.input_starts[bucket] : plan.input_starts[bucket + 1]]:
        if get_arity(plan, operand) > 1:
            fill_cell_indices(plan, work, bucket, operand)
            for cell in range(size * cells):
                index = work.cell_indices[cell]
                work.clique[cell] += get_operand_score(plan, potentials, work, operand, index)


@inline
def maximize_rows(clique: FloatArray, row_count: int, cells: int, output: FloatArray) -> None:
    for cell in range(cells):
        output[cell] = clique[cell]
    for state in range(1, row_count):
        row = clique[state * cells :]
        for cell in range(cells):
            output[cell] = row[cell] if row[cell] > output[cell] else output[cell]


@inline
def find_maximum(values: FloatArray, count: int) -> float:
    maximum = -np.inf
    for index in range(count):
        maximum = values[index] if values[index] > maximum else maximum
    return maximum
