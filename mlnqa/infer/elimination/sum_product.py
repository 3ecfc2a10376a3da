"""Exact marginals, expected counts and log partition functions from an elimination plan."""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.elimination.buckets import (
    BucketWorkspace,
    fill_cell_indices,
    fill_clique,
    fill_node_scores,
    find_maximum,
    get_arity,
    maximize_rows,
)
from mlnqa.infer.elimination.plan import EliminationPlan
from mlnqa.infer.elimination.trees import TreeWorkspace, collect_tree, distribute_tree
from mlnqa.infer.feature_counts import CountBuffer, add_cell, add_gate
from mlnqa.utils.arrays import FloatArray
from mlnqa.utils.jit.compiler import kernel, subroutine


@kernel
def run_sum_product(
    graph: FactorGraph,
    plan: EliminationPlan,
    potentials: LogPotentials,
    work: BucketWorkspace,
    tree: TreeWorkspace,
    first: int,
    last: int,
    probabilities: FloatArray,
    counts: CountBuffer,
    scale: float,
) -> float:
    """Return the sum of the log partition functions of planned components in `[first, last)`.

    Write their marginals to `probabilities` unless it is empty, and add `scale` times their
    expected counts to `counts` unless `scale` is 0. An infeasible component has no output.
    """
    total = 0.0
    tree.version[0] += 1
    for component in range(first, last):
        if plan.bucket_starts[component] == plan.bucket_starts[component + 1]:
            continue
        log_partition = np.nan
        if plan.is_tree[component]:
            log_partition = collect_tree(graph, plan, potentials, work, tree, component)
        if np.isnan(log_partition):
            log_partition = _collect_messages(graph, plan, potentials, work, component)
            if log_partition > -np.inf:
                _distribute_marginals(graph, plan, potentials, work, component, counts, scale)
        else:
            distribute_tree(graph, plan, work, tree, component, counts, scale)
        if log_partition > -np.inf:
            _store_node_marginals(graph, plan, work, component, probabilities, counts, scale)
        total += log_partition
    return total


@subroutine
def _exponentiate_clique(plan: EliminationPlan, work: BucketWorkspace, bucket: int) -> None:
    """Normalize each column of `clique` to a distribution; write its log sum to `vector`."""
    size, cells = plan.size[plan.bucket_node[bucket]], plan.message_cells[bucket]
    maximize_rows(work.clique, size, cells, work.vector)
    for cell in range(cells):
        maximum, total = work.vector[cell], 0.0
        for state in range(size):
            index = np.uint64(state * cells + cell)
            score = work.clique[index]
            work.clique[index] = np.exp(score - maximum) if score > -np.inf else 0.0
            total += work.clique[index]
        if total > 0:
            work.vector[cell] += np.log(total)
            for state in range(size):
                work.clique[np.uint64(state * cells + cell)] /= total


@subroutine
def _collect_messages(
    graph: FactorGraph,
    plan: EliminationPlan,
    potentials: LogPotentials,
    work: BucketWorkspace,
    component: int,
) -> float:
    log_partition = 0.0
    for bucket in range(plan.bucket_starts[component], plan.bucket_starts[component + 1]):
        fill_node_scores(graph, plan, potentials, work, bucket)
        fill_clique(plan, potentials, work, bucket)
        _exponentiate_clique(plan, work, bucket)
        maximum = find_maximum(work.vector, plan.message_cells[bucket])
        if maximum == -np.inf:
            return -np.inf
        message = work.messages[plan.operand_offset[plan.first_message + bucket] :]
        for cell in range(plan.message_cells[bucket]):
            message[cell] = work.vector[cell] - maximum
        log_partition += maximum
    return log_partition


@subroutine
def _distribute_marginals(
    graph: FactorGraph,
    plan: EliminationPlan,
    potentials: LogPotentials,
    work: BucketWorkspace,
    component: int,
    counts: CountBuffer,
    scale: float,
) -> None:
    """Replace each message by the marginal of its scope, and `beliefs` by node marginals."""
    last = plan.bucket_starts[component + 1] - 1
    work.messages[plan.operand_offset[plan.first_message + last]] = 1.0
    for bucket in range(last, plan.bucket_starts[component] - 1, -1):
        size, cells = plan.size[plan.bucket_node[bucket]], plan.message_cells[bucket]
        fill_clique(plan, potentials, work, bucket)
        _exponentiate_clique(plan, work, bucket)
        separator = work.messages[plan.operand_offset[plan.first_message + bucket] :]
        marginal = work.beliefs[plan.belief_offset[bucket] :]
        for state in range(size):
            row, total = work.clique[state * cells :], 0.0
            for cell in range(cells):
                row[cell] *= separator[cell]
                total += row[cell]
            marginal[state] = total
        for operand in plan.inputs[plan.input_starts[bucket] : plan.input_starts[bucket + 1]]:
            if operand >= plan.first_message:
                message = work.messages[plan.operand_offset[operand] :]
                if get_arity(plan, operand) == 1:
                    for state in range(size):
                        message[state] = marginal[state]
                    continue
                for cell in range(plan.message_cells[operand - plan.first_message]):
                    message[cell] = 0.0
                fill_cell_indices(plan, work, bucket, operand)
                for cell in range(size * cells):
                    message[np.uint64(work.cell_indices[cell])] += work.clique[cell]
            elif operand < plan.first_gate_step and scale != 0:
                fill_cell_indices(plan, work, bucket, operand)
                table = graph.factor_table[operand]
                for cell in range(size * cells):
                    add_cell(counts, table, work.cell_indices[cell], scale * work.clique[cell])


@subroutine
def _store_node_marginals(
    graph: FactorGraph,
    plan: EliminationPlan,
    work: BucketWorkspace,
    component: int,
    probabilities: FloatArray,
    counts: CountBuffer,
    scale: float,
) -> None:
    for bucket in range(plan.bucket_starts[component], plan.bucket_starts[component + 1]):
        node, marginal = plan.bucket_node[bucket], work.beliefs[plan.belief_offset[bucket] :]
        if node >= len(graph.size):
            continue
        if len(probabilities):
            for state in range(plan.size[node]):
                probabilities[graph.start[node] + state] = marginal[state]
        if scale != 0:
            table, gate = graph.unary_table[node], node - graph.variable_count
            for state in range(plan.size[node]):
                add_cell(counts, table, state, scale * marginal[state])
            if gate >= 0:
                for state in range(2):
                    add_gate(graph, counts, gate, state, scale * marginal[state])
