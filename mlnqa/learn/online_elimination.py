"""A compiled loop of online updates, for problems that max-product elimination solves."""

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.potentials import LogPotentials, PotentialInputs, fill_potentials
from mlnqa.infer.assignment import Assignment
from mlnqa.infer.elimination.buckets import BucketWorkspace, create_workspace
from mlnqa.infer.elimination.map import build_map_plan, run_max_product
from mlnqa.infer.elimination.plan import EliminationPlan, get_accepted_mask
from mlnqa.infer.feature_counts import (
    CountBuffer,
    WeightCounts,
    add_count_differences,
    reduce_feature_vector,
    reduce_table,
)
from mlnqa.learn.online_update import OnlineState, update_weight
from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import inline, kernel, subroutine

_CELLS_PER_BATCH = 1 << 24  # between checks for Ctrl-C and the deadline


class EliminationUpdater:
    """Applicable only if `accepts_all_components`."""

    def __init__(self, problem: Problem, state: OnlineState, costs: FloatArray | None) -> None:
        self.problem, self.state = problem, state
        self.costs = np.empty(0) if costs is None else costs
        self.plan = plan = build_map_plan(problem.graph)
        self.accepts_all_components = bool(get_accepted_mask(plan).all())
        cells_per_example = 1 + int(plan.cumulative_cells[-1]) // len(problem.examples)
        self.batch_size = 1 + _CELLS_PER_BATCH // cells_per_example
        self._workspace = create_workspace(plan)
        tables, features = problem.network.tables, problem.network.features
        table_count, vector_count = len(tables.cell_starts), len(features.rule)
        # The version stays 1: the kernel resets each example's entries to 0 after use.
        versions = np.zeros(table_count, np.int64), np.zeros(vector_count, np.int64)
        self._inputs = PotentialInputs(tables, features, state.weights, *versions, 1)
        self._prediction = np.zeros(len(plan.size), np.int32)
        self._feature_vectors = np.empty(vector_count, np.int64)

    def update_examples(self, examples: IntArray, step: int) -> None:
        problem = self.problem
        _update_examples(
            problem.graph,
            self.plan,
            self._inputs,
            problem.compiled.potentials,
            self._workspace,
            problem.counter.buffer,
            problem.counter.sums,
            self.state,
            problem.gold,
            self._prediction,
            self._feature_vectors,
            problem.free,
            self.costs,
            examples,
            step,
        )


@kernel
def _update_examples(
    graph: FactorGraph,
    plan: EliminationPlan,
    inputs: PotentialInputs,
    potentials: LogPotentials,
    work: BucketWorkspace,
    buffer: CountBuffer,
    sums: WeightCounts,
    state: OnlineState,
    gold: Assignment,
    prediction: IntArray,
    feature_vectors: IntArray,
    free: BoolArray,
    costs: FloatArray,
    examples: IntArray,
    step: int,
) -> None:
    starts = graph.components.example_starts
    for example in examples:
        first, last = starts[example], starts[example + 1]
        fill_potentials(graph, inputs, potentials, first, last)
        _add_costs(graph, potentials, costs, first, last)
        for component in range(first, last):
            run_max_product(graph, plan, potentials, work, component, prediction)
        add_count_differences(graph, inputs.features, buffer, gold, prediction, first, last)
        vector_count = _release_components(graph, inputs, buffer, feature_vectors, first, last)
        _apply_counts(inputs, buffer, feature_vectors[:vector_count], sums, state, free, step)
        step += 1


@subroutine
def _add_costs(
    graph: FactorGraph, potentials: LogPotentials, costs: FloatArray, first: int, last: int
) -> None:
    parts = graph.components
    for node in parts.nodes[parts.node_starts[first] : parts.node_starts[last]]:
        for index in range(graph.start[node], min(graph.start[node + 1], len(costs))):
            potentials.unary[index] += costs[index]


@inline
def _release_feature_vector(
    inputs: PotentialInputs, feature_vector: int, released: IntArray, count: int
) -> int:
    if feature_vector < 0 or not inputs.feature_version[feature_vector]:
        return count
    inputs.feature_version[feature_vector], released[count] = 0, feature_vector
    return count + 1


@inline
def _release_table(
    inputs: PotentialInputs, buffer: CountBuffer, table: int, released: IntArray, count: int
) -> int:
    tables = inputs.tables
    if table >= 0 and inputs.table_version[table]:
        inputs.table_version[table] = 0
        if buffer.table_used[table]:
            reduce_table(tables, buffer, table)
        for term in range(tables.term_starts[table], tables.term_starts[table + 1]):
            count = _release_feature_vector(inputs, tables.term_features[term], released, count)
    return count


@subroutine
def _release_components(
    graph: FactorGraph,
    inputs: PotentialInputs,
    buffer: CountBuffer,
    released: IntArray,
    first: int,
    last: int,
) -> int:
    """Mark the components' potentials as stale, and move their cell counts to coefficients.

    Write their feature vectors to `released`, and return the number of them.
    """
    parts, count = graph.components, 0
    for node in parts.nodes[parts.node_starts[first] : parts.node_starts[last]]:
        count = _release_table(inputs, buffer, graph.unary_table[node], released, count)
        if node >= graph.variable_count:
            feature_vector = graph.circuit.gates.feature_vector[node - graph.variable_count]
            count = _release_feature_vector(inputs, feature_vector, released, count)
    for factor in range(parts.factor_starts[first], parts.factor_starts[last]):
        count = _release_table(inputs, buffer, graph.factor_table[factor], released, count)
    return count


@subroutine
def _apply_counts(
    inputs: PotentialInputs,
    buffer: CountBuffer,
    feature_vectors: IntArray,
    sums: WeightCounts,
    state: OnlineState,
    free: BoolArray,
    step: int,
) -> None:
    count = 0
    for feature_vector in feature_vectors:
        if buffer.feature_vector_used[feature_vector]:
            count = reduce_feature_vector(inputs.features, buffer, feature_vector, sums, count)
    for index in sums.indices[:count]:
        if free[index] and sums.values[index] != 0:
            update_weight(state, index, sums.values[index], step)
        sums.values[index], sums.seen[index] = 0.0, False
