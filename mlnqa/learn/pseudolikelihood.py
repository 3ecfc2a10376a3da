"""Maximum pseudo-likelihood: each variable is conditioned on the labels of the others."""

import math

import numpy as np

from mlnqa.ground.factor_graph import FactorGraph
from mlnqa.ground.hash_index import HashIndex
from mlnqa.ground.network import FeatureTable
from mlnqa.ground.potentials import LogPotentials
from mlnqa.infer.assignment import (
    Assignment,
    assign_state,
    compute_cell_index,
    compute_conditional_scores,
    has_unassigned_node,
    load_state,
)
from mlnqa.infer.feature_counts import CountBuffer, add_cell, add_gate
from mlnqa.infer.mcmc import apply_softmax
from mlnqa.learn.conditional import ConditionalLikelihood
from mlnqa.learn.objective import LikelihoodTerm, Objective, minimize_lbfgs
from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray
from mlnqa.utils.jit.compiler import kernel

_MAX_DETERMINED_FRACTION = 0.9


class PseudolikelihoodLearner:
    def fit_weights(self, problem: Problem) -> FloatArray:
        """A component with a latent predicate has no conditionals, so its likelihood is used."""
        likelihood, latent = None, problem.find_latent_variables()
        if latent.any():
            selected = problem.mark_components(latent)
            likelihood = ConditionalLikelihood(problem, selected, exact_only=True)
        objective = create_composite_objective(problem, likelihood, problem.known)
        parameters, problem.converged = minimize_lbfgs(objective, objective.create_start())
        return problem.compute_weights(parameters)


def create_composite_objective(
    problem: Problem, likelihood: ConditionalLikelihood | None, variables: BoolArray
) -> Objective:
    """Return `likelihood` plus the pseudo-likelihood of the `variables` that it does not cover."""
    terms: list[LikelihoodTerm] = []
    if likelihood:
        terms, variables = [likelihood], variables & ~likelihood.covered
    if variables.any():
        terms.append(Pseudolikelihood(problem, np.flatnonzero(variables)))
    return Objective(problem, terms)


class Pseudolikelihood:
    """The sum of the log conditional probabilities of the labels of `variables`."""

    has_latent_variables = False

    def __init__(self, problem: Problem, variables: IntArray) -> None:
        self.problem, self._violation_penalty = problem, _compute_penalties(problem)
        self._samples = [
            (gold, *_deduplicate_terms(problem, gold, variables, self._violation_penalty))
            for gold in problem.gold_samples
        ]

    def evaluate(self, weights: FloatArray) -> tuple[float, FloatArray]:
        problem = self.problem
        potentials = problem.compiled.potential_cache.update(weights)
        value = sum(
            _compute_likelihood(
                problem.graph,
                problem.network.features,
                potentials,
                problem.counter.buffer,
                problem.target,
                gold,
                variables,
                counts / len(self._samples),
                self._violation_penalty,
            )
            for gold, variables, counts in self._samples
        )
        return value, problem.collect_gradient()


def _compute_penalties(problem: Problem) -> FloatArray:
    """Return, by variable, the penalty for violating a hard rule over several variables.

    It is 0 for predicates whose labels are nearly always determined by those rules, because their
    conditionals would have no gradient; otherwise it is -inf.
    """
    violation_penalty = np.full(len(problem.known), -np.inf)
    if problem.has_hard_factors():
        options = _compute_margins(problem, problem.gold, problem.prior, violation_penalty)
        fixed = (
            np.add.reduceat(np.isfinite(options) * 1, problem.graph.start[: len(violation_penalty)])
            < 2
        )
        kinds = problem.group_variables()
        held = np.bincount(
            kinds.group, problem.known & fixed
        ) > _MAX_DETERMINED_FRACTION * np.bincount(kinds.group)
        kind = kinds.rows[:, 0]
        violation_penalty[np.isin(kind, kind[held[kinds.group]])] = 0.0
    return violation_penalty


def _deduplicate_terms(
    problem: Problem, gold: Assignment, known: IntArray, violation_penalty: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return one variable per distinct likelihood term, and the term's multiplicity.

    Scores are linear in the weights, so terms that agree at zero and at random points are equal.
    """
    random = np.random.default_rng(0)
    weights, fingerprints = problem.prior.copy(), [problem.graph.size[known] * 1.0]
    for spread in (1, 2**30, 2**30):
        weights[problem.free] = random.integers(spread, size=problem.free.sum())
        weights[problem.free] /= problem.scaler.root_mean_square[problem.free]
        margins = np.nan_to_num(
            _compute_margins(problem, gold, weights, violation_penalty), neginf=-math.pi
        )
        mixed = (margins + problem.target) * random.random(problem.graph.size.max())[
            problem.state_number
        ]
        fingerprints.append(np.bincount(problem.variable_of, mixed)[known].astype(float))
    terms = HashIndex(np.column_stack(fingerprints).view(np.int32))
    return known[terms.first], np.bincount(terms.group)


def _compute_margins(
    problem: Problem, gold: Assignment, weights: FloatArray, violation_penalty: FloatArray
) -> FloatArray:
    """Return each state's conditional score minus that of its variable's label."""
    margins = np.zeros(len(problem.variable_of))
    potentials = problem.compiled.potential_cache.update(weights)
    _fill_margins(
        problem.graph, potentials, gold, np.flatnonzero(problem.known), violation_penalty, margins
    )
    return margins


@kernel
def _fill_margins(
    graph: FactorGraph,
    potentials: LogPotentials,
    gold: Assignment,
    variables: IntArray,
    violation_penalty: FloatArray,
    margins: FloatArray,
) -> None:
    load_state(graph, gold, graph.components.nodes, gold.state)
    for variable in variables:
        compute_conditional_scores(
            graph, potentials, gold, variable, violation_penalty[variable], True
        )
        for state in range(graph.size[variable]):
            margin = gold.state_scores[state] - gold.state_scores[gold.state[variable]]
            margins[graph.start[variable] + state] = margin


@kernel
def _compute_likelihood(
    graph: FactorGraph,
    feature_table: FeatureTable,
    potentials: LogPotentials,
    buffer: CountBuffer,
    target: FloatArray,
    gold: Assignment,
    variables: IntArray,
    counts: FloatArray,
    violation_penalty: FloatArray,
) -> float:
    """Return the log pseudo-likelihood, and accumulate its gradient in `buffer`."""
    circuit, likelihood, feasible = graph.circuit, 0.0, np.empty(len(gold.state_scores))
    for position, variable in enumerate(variables):
        label, size = gold.state[variable], graph.size[variable]
        compute_conditional_scores(
            graph, potentials, gold, variable, violation_penalty[variable], True
        )
        start, mass, score = graph.start[variable], 0.0, 0.0
        for state in range(size):  # a soft label is renormalized over the feasible states
            feasible[state] = target[start + state] if gold.state_scores[state] > -np.inf else 0.0
            if feasible[state] > 0:
                mass, score = (
                    mass + feasible[state],
                    score + feasible[state] * gold.state_scores[state],
                )
        likelihood += counts[position] * (
            score / mass - apply_softmax(gold.state_scores, size, 1.0)
        )
        edges = graph.node_edges[
            graph.node_edge_starts[variable] : graph.node_edge_starts[variable + 1]
        ]
        roots = circuit.roots[circuit.root_starts[variable] : circuit.root_starts[variable + 1]]
        for offset in range(1, size + 1):  # ends on the label
            state = (label + offset) % size
            amount = counts[position] * (feasible[state] / mass - gold.state_scores[state])
            assign_state(graph, gold, variable, state)
            add_cell(buffer, graph.unary_table[variable], state, amount)
            for edge in edges:
                factor = graph.edge_factor[edge]
                if not has_unassigned_node(graph, gold, factor):
                    cell = compute_cell_index(graph, gold.state, factor)
                    add_cell(buffer, graph.factor_table[factor], cell, amount)
            for root in roots:
                node = graph.variable_count + root
                if not gold.unassigned[node]:
                    add_gate(graph, buffer, root, gold.state[node], amount)
    return likelihood
