"""Sum-product on trees in scaled linear space, which needs one exponential per state."""

from typing import NamedTuple

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.elimination.buckets import BucketWorkspace, find_maximum, get_pairwise_layout
from mlnqa.infer.elimination.plan import EliminationPlan
from mlnqa.infer.feature_counts import CountBuffer, add_cell
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, subroutine
from mlnqa.utils.jit.multiply_add import multiply_add
from mlnqa.utils.jit.records import record
from mlnqa.utils.jit.simd import LANES

# Products of three values above this bound do not underflow, so every zero is a hard constraint.
_MIN_VALUE = 1e-100
_MIN_LOG_VALUE = float(np.log(_MIN_VALUE))


@record
class TreeWorkspace(NamedTuple):
    layouts: FloatArray  # exp(log-potential - table maximum), with padding
    version: IntArray  # a scalar, incremented whenever the potentials may have changed
    table_version: IntArray
    table_is_safe: BoolArray
    # The sum of outer products over consecutive factors with one layout. Rows are padded.
    outer_products: FloatArray


def create_tree_workspace(graph: FactorGraph) -> TreeWorkspace:
    table_count = len(graph.layout_starts) - 1
    largest_table = np.diff(graph.layout_starts).max(initial=0)
    return TreeWorkspace(
        np.zeros(graph.layout_starts[graph.factor_table + 1].max(initial=0) + LANES),
        np.zeros(1, np.int64),
        np.zeros(table_count, np.int64),
        np.zeros(table_count, bool),
        np.zeros(largest_table + LANES * graph.size.max(initial=0)),
    )


@inline
def _pad_width(columns: int) -> int:
    return (columns + LANES - 1) // LANES * LANES


@inline
def _exponentiate(scores: FloatArray, count: int, maximum: float, output: FloatArray) -> bool:
    """Write `exp(scores - maximum)`; return whether all nonzero values reach `_MIN_VALUE`."""
    is_safe = maximum > -np.inf
    for index in range(count):
        score = scores[index] - maximum
        is_safe &= (score > _MIN_LOG_VALUE) | (score == -np.inf)
        output[index] = np.exp(score)
    return is_safe


@inline
def _multiply_matrix(
    vector: FloatArray, rows: int, matrix: FloatArray, columns: int, output: FloatArray
) -> None:
    """Write `vector @ matrix`, overwriting up to `LANES` further elements of `output`."""
    for column in range(_pad_width(columns)):
        output[column] = 0.0
    for row in range(rows):
        for column in range(0, columns, LANES):
            multiply_add(output, column, vector[row], matrix, row * columns + column)


@subroutine
def collect_tree(
    graph: FactorGraph,
    plan: EliminationPlan,
    potentials: LogPotentials,
    work: BucketWorkspace,
    tree: TreeWorkspace,
    component: int,
) -> float:
    """Run the upward pass; return the log partition function, or NaN if it could underflow."""
    log_partition, last = 0.0, plan.bucket_starts[component + 1] - 1
    for bucket in range(plan.bucket_starts[component], last + 1):
        node, belief = plan.bucket_node[bucket], work.beliefs[plan.belief_offset[bucket] :]
        size, unary = plan.size[node], potentials.unary[graph.start[node] :]
        maximum = find_maximum(unary, size)
        is_safe = _exponentiate(unary, size, maximum, belief)
        log_partition += maximum
        first_input = plan.input_starts[bucket]
        for index in range(first_input + (bucket < last), plan.input_starts[bucket + 1]):
            message = work.messages[plan.operand_offset[plan.inputs[index]] :]
            for state in range(size):
                belief[state] *= message[state]
            maximum = find_maximum(belief, size)
            reciprocal = 1 / maximum
            for state in range(size):
                belief[state] *= reciprocal
                is_safe &= (belief[state] > _MIN_VALUE) | (belief[state] == 0)
            log_partition += np.log(maximum)
        if not is_safe:
            return np.nan
        if bucket == last:
            total = 0.0
            for state in range(size):
                total += belief[state]
            for state in range(size):
                belief[state] /= total
            return log_partition + np.log(total)

        factor = plan.inputs[first_input]
        table = graph.factor_table[factor]
        if tree.table_version[table] != tree.version[0]:
            tree.table_version[table], start = tree.version[0], graph.layout_starts[table]
            tree.table_is_safe[table] = _exponentiate(
                potentials.layouts[start:],
                graph.layout_starts[table + 1] - start,
                potentials.highest[table],
                tree.layouts[start:],
            )
        if not tree.table_is_safe[table]:
            return np.nan
        log_partition += potentials.highest[table]
        matrix = tree.layouts[get_pairwise_layout(graph, factor, node, False) :]
        message = work.messages[plan.operand_offset[plan.first_message + bucket] :]
        _multiply_matrix(belief, size, matrix, plan.message_cells[bucket], message)
    return np.nan


@subroutine
def distribute_tree(
    graph: FactorGraph,
    plan: EliminationPlan,
    work: BucketWorkspace,
    tree: TreeWorkspace,
    component: int,
    counts: CountBuffer,
    scale: float,
) -> None:
    """Turn `beliefs` into marginals, and add `scale` times the factor marginals to `counts`."""
    ratio, pending_bucket, pending_layout = work.vector, -1, -1
    for parent in range(
        plan.bucket_starts[component + 1] - 1, plan.bucket_starts[component] - 1, -1
    ):
        columns = plan.size[plan.bucket_node[parent]]
        marginal, width = work.beliefs[plan.belief_offset[parent] :], _pad_width(columns)
        for operand in plan.inputs[plan.input_starts[parent] : plan.input_starts[parent + 1]]:
            bucket = operand - plan.first_message
            if bucket < 0:
                continue
            node, factor = plan.bucket_node[bucket], plan.inputs[plan.input_starts[bucket]]
            rows, belief = plan.size[node], work.beliefs[plan.belief_offset[bucket] :]
            message = work.messages[plan.operand_offset[operand] :]
            for state in range(columns):
                ratio[state] = marginal[state] / message[state] if message[state] > 0 else 0.0
            layout = get_pairwise_layout(graph, factor, node, True)
            if scale != 0:
                if layout != pending_layout and pending_bucket >= 0:
                    _flush_outer_products(graph, plan, tree, pending_bucket, counts, scale)
                pending_bucket, pending_layout = bucket, layout
                for row in range(rows):
                    for column in range(0, columns, LANES):
                        output = row * width + column
                        multiply_add(tree.outer_products, output, belief[row], ratio, column)
            _multiply_matrix(ratio, columns, tree.layouts[layout:], rows, work.clique)
            for state in range(rows):
                belief[state] *= work.clique[state]
    if pending_bucket >= 0:
        _flush_outer_products(graph, plan, tree, pending_bucket, counts, scale)


@subroutine
def _flush_outer_products(
    graph: FactorGraph,
    plan: EliminationPlan,
    tree: TreeWorkspace,
    bucket: int,
    counts: CountBuffer,
    scale: float,
) -> None:
    node, factor = plan.bucket_node[bucket], plan.inputs[plan.input_starts[bucket]]
    rows, columns = plan.size[node], plan.message_cells[bucket]
    is_first = graph.edge_node[graph.edge_starts[factor]] == node
    row_stride, column_stride = (columns, 1) if is_first else (1, rows)
    table, width = tree.layouts[plan.operand_offset[factor] :], _pad_width(columns)
    for row in range(rows):
        products = tree.outer_products[row * width :]
        for column in range(columns):
            cell = row * row_stride + column * column_stride
            probability = products[column] * table[cell]
            add_cell(counts, graph.factor_table[factor], cell, scale * probability)
        for column in range(width):
            products[column] = 0.0
