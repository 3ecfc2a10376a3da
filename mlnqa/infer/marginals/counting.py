"""Exact marginals of interchangeable variables, by a sum over count vectors.

A count vector holds the number of variables of one class in each state. Factors and gates depend
only on the count vectors, and dynamic programming sums the unary potentials for each of them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.hash_index import HashIndex
from mlnqa.ground.potentials import LogPotentials, get_factor_table
from mlnqa.infer.assignment import Assignment, create_assignment, load_state
from mlnqa.infer.base import Budget, MarginalResult
from mlnqa.infer.marginals.counting_classes import ClassFinder
from mlnqa.utils.arrays import FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel

_MAX_CLASSES = 20
_MAX_ENTRIES = 25_000_000  # of the count vectors of a class, or of its forward pass
_MAX_COMBINATIONS = 5_000_000  # of one count vector per class
_MAX_WORK = 1e9  # combinations times monomials or gate inputs

type Monomial = tuple[tuple[int, int], ...]  # sorted pairs of class and state


class CountingEstimator:
    def estimate_marginals(
        self,
        graph: FactorGraph,
        potentials: LogPotentials,
        components: Sequence[int],
        budget: Budget,
    ) -> MarginalResult:
        error = np.full(len(graph.components.node_starts) - 1, np.nan)
        result, finder = (
            MarginalResult(np.zeros(graph.start[-1]), error, True),
            ClassFinder(graph, potentials),
        )
        for component in components:
            if not (budget.forced or budget.deadline.get_remaining_seconds()):
                break
            members = finder.find_classes(component, _MAX_CLASSES) or []
            classes = [_VariableClass(graph, potentials, variables) for variables in members]
            if classes and _sum_over_counts(graph, potentials, component, classes, result):
                error[component] = 0.0
        return result


class _VariableClass:
    """Count vectors are ranked by their prefix sums in the combinatorial number system.

    The vectors of the first k variables then have the first ranks, whatever k is.
    """

    def __init__(self, graph: FactorGraph, potentials: LogPotentials, variables: IntArray) -> None:
        self.variables, self.state_count = variables, int(graph.size[variables[0]])
        self.states = graph.start[variables, None] + np.arange(self.state_count)
        self.unary = potentials.unary[self.states]
        self.is_uniform = bool((self.unary == self.unary[0]).all())
        self.vector_count = self._count_vectors(len(variables))
        # Without equal unary potentials, every prefix of the variables has its own vectors.
        levels = 1 if self.is_uniform else len(variables) // self.state_count + 1
        self.entry_count = self.vector_count * self.state_count * levels

    def _count_vectors(self, variable_count: int) -> int:
        return math.comb(variable_count + self.state_count - 1, variable_count)

    def enumerate_vectors(self) -> None:
        """Set `counts`, with one row per state and one column per rank."""
        sums = [np.array([len(self.variables)], np.int16)]
        for _ in range(self.state_count - 1):
            repeats = sums[0].astype(np.int64) + 1
            lower = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
            sums = [lower.astype(np.int16), *(np.repeat(row, repeats) for row in sums)]
        self.counts = np.diff(sums, axis=0, prepend=np.int16(0))

    def run_forward_pass(self) -> FloatArray:
        """Return, by rank, the log of the summed unary weights of the vector's assignments."""
        variable_count = len(self.variables)
        if self.is_uniform:
            totals = np.arange(variable_count + 1)
            log_factorials = np.cumsum(np.log(np.maximum(totals, 1)))
            weights = np.zeros(self.vector_count)
            for score, counts in zip(self.unary[0], self.counts, strict=True):
                weights += (np.append(0.0, totals[1:] * score) - log_factorials)[counts]
            return weights
        # Incrementing the count of a state increments its prefix sum and all later ones.
        self._successors = np.tile(np.arange(self.vector_count), (self.state_count, 1))
        for state, sums in enumerate(np.cumsum(self.counts[:-1], axis=0)):
            steps = np.array([math.comb(k + state, state) for k in range(variable_count + 1)])
            self._successors[: state + 1] += steps[sums]
        self._forward = [np.zeros(1)]
        for index, scores in enumerate(self.unary):
            before, after = self._forward[-1], np.full(self._count_vectors(index + 1), -np.inf)
            for score, ranks in zip(scores, self._successors[:, : len(before)], strict=True):
                after[ranks] = np.logaddexp(after[ranks], before + score)
            self._forward.append(after)
        return self._forward[-1]

    def run_backward_pass(self, posterior: FloatArray) -> FloatArray:
        """Return the marginals of the variables, given the `posterior` of the count vectors."""
        marginals = np.empty(self.unary.shape)
        if self.is_uniform:
            marginals[:] = [counts @ posterior / len(self.variables) for counts in self.counts]
            return marginals
        for index in reversed(range(len(self.variables))):
            before, after = self._forward[index], np.nan_to_num(self._forward[index + 1], neginf=0)
            ranks = self._successors[:, : len(before)]
            flow = np.exp(before + self.unary[index, :, None] - after[ranks]) * posterior[ranks]
            marginals[index], posterior = flow.sum(axis=1), flow.sum(axis=0)
        return marginals

    def compute_draw_probability(self, states: list[int]) -> FloatArray:
        """Return, by rank, the probability that distinct random members are in `states`."""
        probability = np.ones(self.vector_count if states else 1)
        for index, state in enumerate(states):
            remaining = self.counts[state] - states[:index].count(state)
            probability *= remaining / (len(self.variables) - index)
        return probability


def _sum_over_counts(
    graph: FactorGraph,
    potentials: LogPotentials,
    component: int,
    classes: list[_VariableClass],
    result: MarginalResult,
) -> bool:
    """Write the marginals of `component` into `result`. Return False if it exceeds a limit."""
    shape = [own.vector_count for own in classes]
    if math.prod(shape) > _MAX_COMBINATIONS or max(c.entry_count for c in classes) > _MAX_ENTRIES:
        return False
    parts, input_starts = graph.components, graph.circuit.gates.starts
    nodes = parts.nodes[parts.node_starts[component] : parts.node_starts[component + 1]]
    gates = nodes[nodes >= graph.variable_count] - graph.variable_count
    input_count = int((input_starts[gates + 1] - input_starts[gates]).sum())
    monomials = _collect_monomials(graph, potentials, component, classes)
    if math.prod(shape) * (len(monomials) + input_count) > _MAX_WORK:
        return False
    for own in classes:
        own.enumerate_vectors()
    scores = reduce(np.add.outer, [own.run_forward_pass() for own in classes]).copy()
    # All assignments with the same counts have the same score, which thus equals their mean.
    for monomial, coefficient in monomials.items():
        draws = [
            own.compute_draw_probability([state for label, state in monomial if label == index])
            for index, own in enumerate(classes)
        ]
        probability = reduce(np.multiply.outer, draws)
        if coefficient > -np.inf:
            scores += coefficient * probability
        else:
            scores += np.where(probability > 0, -np.inf, 0.0)
    if len(gates):
        _add_gate_scores(
            graph,
            potentials,
            create_assignment(graph),
            nodes,
            np.concatenate([own.variables for own in classes]),
            np.concatenate([own.counts.T.ravel() for own in classes]),
            np.array([(own.vector_count, own.state_count) for own in classes]),
            scores.reshape(-1),
        )
    posterior = np.exp(scores - scores.max())
    posterior /= posterior.sum()
    for index, own in enumerate(classes):
        by_rank = posterior.reshape(math.prod(shape[:index]), shape[index], -1).sum(axis=(0, 2))
        result.probabilities[own.states] = own.run_backward_pass(by_rank)
    return True


def _collect_monomials(
    graph: FactorGraph, potentials: LogPotentials, component: int, classes: list[_VariableClass]
) -> dict[Monomial, float]:
    """Sum the nonzero cells of all factors by the classes and states of their variables."""
    labels = np.zeros(graph.variable_count, np.int32)
    for index, own in enumerate(classes):
        labels[own.variables] = index
    factors = np.arange(*graph.components.factor_starts[component : component + 2])
    arities = graph.edge_starts[factors + 1] - graph.edge_starts[factors]
    monomials: dict[Monomial, float] = defaultdict(float)
    for arity in np.unique(arities):
        selected = factors[arities == arity]
        scopes = graph.edge_node[graph.edge_starts[selected, None] + np.arange(arity)]
        groups = HashIndex(np.column_stack([graph.factor_table[selected], labels[scopes]]))
        for factor, count in zip(selected[groups.first], np.bincount(groups.group), strict=True):
            scope, table = get_factor_table(graph, potentials, factor)
            for states in np.argwhere(table).tolist():
                monomial = tuple(sorted(zip(labels[scope].tolist(), states, strict=True)))
                monomials[monomial] += count * table[*states]
    return monomials


@kernel
def _add_gate_scores(
    graph: FactorGraph,
    potentials: LogPotentials,
    assignment: Assignment,
    nodes: IntArray,
    variables: IntArray,
    counts: IntArray,
    shapes: IntArray,
    scores: FloatArray,
) -> None:
    """Evaluate the gates on one assignment for each combination of count vectors.

    `variables` and `counts` are concatenated by class; `shapes` has the shape of a class's counts.
    """
    gates = nodes[len(variables) :]
    for combination in range(len(scores)):
        if scores[combination] == -np.inf:
            continue
        stride, offset, position = len(scores), 0, 0
        for label in range(len(shapes)):
            vector_count, state_count = shapes[label, 0], shapes[label, 1]
            stride //= vector_count
            row = offset + combination // stride % vector_count * state_count
            for state in range(state_count):
                for _ in range(counts[row + state]):
                    assignment.state[variables[position]] = state
                    position += 1
            offset += vector_count * state_count
        load_state(graph, assignment, gates, assignment.state)
        for node in gates:
            scores[combination] += potentials.unary[graph.start[node] + assignment.state[node]]
