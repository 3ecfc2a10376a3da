"""The learning problem: grounded examples, their labels and the prior weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlnqa.errors import DataError, MlnqaError
from mlnqa.ground import Grounder, add_constants
from mlnqa.ground.collapse import compute_allowed_states
from mlnqa.ground.database import Database
from mlnqa.ground.hash_index import HashIndex
from mlnqa.infer.assignment import Assignment, create_assignment
from mlnqa.infer.base import Budget
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.deadline import Deadline
from mlnqa.infer.feature_counts import FeatureCounter
from mlnqa.infer.options import SolverOptions
from mlnqa.infer.unsat_core import build_unsatisfiable_error
from mlnqa.learn.scaling import fit_scaler
from mlnqa.learn.soft_labels import compute_label_distribution, count_states, sample_labels
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.syntax import Program
from mlnqa.logic.weights import Weights
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, as_int32, compute_offsets

_EFFORT = 0.02  # relative to inference: updates need no proof of optimality
_SOFT_LABEL_SAMPLES = 16


@dataclass(frozen=True, kw_only=True)
class LearnerOptions:
    """`l2` regularizes towards the initial weights. None selects the learner's default."""

    epochs: int = 10
    seed: int = 0
    l2: float | None = None
    rate: float | None = None
    balance: float = 0.5  # margin: the loss of a label is its frequency ** -balance
    search: SolverOptions = field(default_factory=SolverOptions)
    progress: bool = False


class Problem:
    """Variables without a label are unassigned in `gold`, and contribute no gradient."""

    def __init__(
        self,
        program: Program,
        evidence: Evidence,
        training: LearnerOptions,
        start: Weights,
        relations: Sequence[Any] = (),
    ) -> None:
        """The rules that make `relations` equivalence relations are not grounded."""
        self.relations = list(relations)
        self.converged: bool | None = None  # set by a learner that has a convergence test
        self.options, search = training, training.search
        self.deadline = Deadline(search.time_limit)  # covers the whole training run
        self.program, self.evidence = add_constants(program, start.constants), evidence
        grounder = Grounder(self.program, evidence, fix_given=False)
        priors = set(evidence.soft_facts.values())  # in training, soft facts are labels
        self.network = network = grounder.build_network(
            {k for k, r in enumerate(program.rules) if priors & {a.predicate for a in r.factors}}
            | {index for relation in relations for index in relation.rule_indices}
        )
        self.scaler = fit_scaler(network)
        self.compiled, self.solver = CompiledNetwork(network), search.create_solver()
        self.budget = Budget(self.deadline, search.effort * _EFFORT, search.seed, prove=False)
        self.graph = graph = self.compiled.graph
        self.counter = FeatureCounter(network, graph)

        self.prior = network.flatten_weights(start, unweighted=0.0)
        free = [not (rule.hard or rule.fixed) for rule in network.rules]
        self.free = np.repeat(np.array(free, bool), np.diff(network.weight_starts))

        allowed = compute_allowed_states(
            network.mutex_groups, network.variables, unlisted_false=evidence.unlisted_false
        )
        self.excluded = ~allowed  # by state
        self.target, self.soft = compute_label_distribution(network, allowed)
        allowed_counts = count_states(network, allowed)
        self.known = (allowed_counts <= 1) | self.soft
        # A partial label excludes some states of a variable and leaves several.
        self.labelled = self.soft | (allowed_counts < network.variables.sizes)
        informative = self.known & (network.variables.sizes > 1)
        self.examples = np.unique(network.variables.example[informative])
        self.variable_starts = np.searchsorted(
            network.variables.example, np.arange(len(evidence.examples) + 1)
        )
        samples: Sequence[IntArray | None] = [None]
        if self.soft.any():
            samples = sample_labels(network, self.target, _SOFT_LABEL_SAMPLES, training.seed)
        self.gold_samples = list(map(self._complete_labels, samples))
        self.gold = self.gold_samples[0]
        if not len(self.examples):
            raise DataError(
                "the training data has no labels to learn from",
                hint=f"it must give atoms of {' or '.join(network.mutex_groups.by_predicate)}",
            )

    @cached_property
    def variable_of(self) -> IntArray:
        """The variable of each state."""
        return np.repeat(np.arange(self.graph.variable_count), self.network.variables.sizes)

    @cached_property
    def state_number(self) -> IntArray:
        """The index of each state within its variable."""
        return np.arange(len(self.variable_of)) - self.graph.start[self.variable_of]

    def _complete_labels(self, sample: IntArray | None) -> Assignment:
        """Return a feasible assignment that matches the labels and is closest to `sample`."""
        compiled, graph, network = self.compiled, self.graph, self.network
        gold = create_assignment(graph)
        # Complete labels need no solver unless a gate or a hard rule depends on them.
        if len(graph.size) == graph.variable_count and np.isfinite(self.prior).all():
            feasible = graph.allowed & ~self.excluded
            is_complete = self.known.all() and (count_states(network, feasible) == 1).all()
            if is_complete and sample is None and not network.infeasible.any():
                gold.state[:] = np.flatnonzero(feasible) - graph.start[:-1]
                return gold
        weights = self.prior if sample is None else np.where(np.isinf(self.prior), -np.inf, 0.0)
        unary = compiled.potential_cache.update(weights).unary
        unary[: len(self.excluded)][self.excluded] = -np.inf
        if sample is not None:
            unary[sample] += 1.0
        result = compiled.run_solver(self.solver, replace(self.budget, deadline=Deadline()))
        for example in compiled.find_unsatisfiable(result)[:1]:
            raise self._build_conflict_error(int(example))
        gold.state[:] = result.state
        gold.unassigned[: graph.variable_count] = ~self.known
        roots = np.repeat(~self.known, np.diff(graph.circuit.root_starts)[: graph.variable_count])
        np.add.at(gold.unassigned, graph.circuit.roots[roots] + graph.variable_count, 1)
        return gold

    def _build_conflict_error(self, example: int) -> MlnqaError:
        """Return the unsatisfiability error of `example`, including closed-world false atoms."""
        evidence, facts = self.evidence, dict(self.evidence.facts)
        for name, family in (
            self.network.mutex_groups.by_predicate.items() if evidence.unlisted_false else ()
        ):
            slots = np.flatnonzero(family.keys[:, 0] == example)
            values = np.tile(np.arange(family.width), len(slots))
            rows = family.atoms(np.repeat(slots, family.width), values)
            old = facts.get(name, Facts(rows[:0], np.empty(0), as_int32([]).reshape(0, 2)))
            rows = rows[HashIndex(old.rows).find(rows) < 0]
            unlisted = np.tile(as_int32([len(evidence.files), 0]), (len(rows), 1))
            facts[name] = Facts(
                np.concatenate([old.rows, rows]),
                np.append(old.values, np.zeros(len(rows))),
                None if old.locations is None else np.concatenate([old.locations, unlisted]),
            )
        files = [*evidence.files, "not listed, so false"]
        return build_unsatisfiable_error(
            self.program, replace(evidence, facts=facts, files=files), example
        )

    def has_hard_factors(self) -> bool:
        """Return whether a hard rule spans two or more variables."""
        graph, scores = self.graph, self.compiled.potentials
        gates = scores.unary[graph.start[graph.variable_count] :]
        return bool(np.isinf(scores.lowest[graph.factor_table]).any() or np.isinf(gates).any())

    def mark_components(self, variables: BoolArray) -> BoolArray:
        """Return the mask of the components that have a variable in the mask `variables`."""
        parts, by_node = self.graph.components, np.zeros(len(self.graph.size), bool)
        by_node[: len(variables)] = variables
        return np.logical_or.reduceat(by_node[parts.nodes], parts.node_starts[:-1])

    def find_latent_variables(self) -> BoolArray:
        """Return the mask of the variables of predicates that have no label at all."""
        latent = np.zeros(self.graph.variable_count, bool)
        for groups in self.network.mutex_groups.by_predicate.values():
            variables = self.network.variables.variable_of_group[groups.mutex_groups]
            latent[variables] |= not self.known[variables].any()
        return latent

    def count_cells(self) -> IntArray:
        """Return the number of states and factor cells of each example, a measure of its cost."""
        graph, parts = self.graph, self.graph.components
        cell_offsets = compute_offsets(np.diff(self.network.tables.cell_starts)[graph.factor_table])
        factor_starts = parts.factor_starts[parts.example_starts]
        return np.diff(cell_offsets[factor_starts] + graph.start[self.variable_starts])

    def compute_weights(self, parameters: FloatArray) -> FloatArray:
        """Return the weight vector of `parameters`: standardized free weights minus their prior."""
        standardized = np.zeros(len(self.free))
        standardized[self.free] = parameters
        return self.prior + self.scaler.to_weights(standardized)

    def collect_gradient(self) -> FloatArray:
        """Return the counts in the buffer as a dense vector by weight, and reset them."""
        gradient = np.zeros(len(self.free))
        indices, counts = self.counter.collect_counts()
        gradient[indices] = counts
        return gradient

    def get_state_slice(self, example: int) -> slice:
        return slice(*self.graph.start[self.variable_starts[example : example + 2]])

    def group_variables(self) -> HashIndex:
        """Group the variables by predicate, state count and labelled state."""
        variables, kind = self.network.variables, np.zeros(self.graph.variable_count, np.int32)
        family = np.repeat(
            np.arange(len(self.network.mutex_groups.by_predicate)),
            [len(own.keys) for own in self.network.mutex_groups.by_predicate.values()],
        )
        np.maximum.at(kind, variables.variable_of_group, as_int32(family))
        state = np.where(self.known, self.gold.state[: self.graph.variable_count], -1)
        return HashIndex(np.column_stack([kind, variables.sizes, state]))

    def compute_feature_difference(
        self, example: int, weights: FloatArray, costs: FloatArray | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Return `(indices, values)`: gold feature counts minus MAP-state counts for `example`.

        If `costs` is given, run loss-augmented inference.
        """
        scores = self.compiled.potential_cache.update(weights, example)
        if costs is not None:
            scores.unary[self.get_state_slice(example)] += costs[self.get_state_slice(example)]
        result = self.compiled.run_solver(self.solver, self.budget, example)
        indices, deltas = self.counter.compute_difference(example, self.gold, result.state)
        moving = self.free[indices] & (deltas != 0)
        return indices[moving], deltas[moving]


def find_class_constants(
    program: Program, evidence: Evidence, start: Weights
) -> dict[str, tuple[str, ...]]:
    """Return the constants of `!`, `?` and `+` arguments that no observed predicate has.

    Other constants of hidden atoms are entities, not classes, and are not stored.
    """
    supplied = {t for p in program.predicates.values() if not p.hidden for t in p.types}
    supplied |= evidence.members.keys()
    classes = {rule.types[name] for rule in program.rules for name in rule.plus}
    for predicate in program.hidden:
        marked = {predicate.types[position] for position in predicate.exclusive}
        classes |= {name for name in marked if predicate.types.count(name) == 1}
    database, constants = Database(program, evidence), dict(start.constants)
    for name in sorted(classes - supplied):
        codes = np.unique(database.domain(name).rows[:, 1])
        codes = codes[np.argsort(database.compute_sort_keys(name, codes))]
        if len(codes) > len(program.constants.get(name, ())):
            constants[name] = tuple(evidence.symbols.names[code] for code in codes)
    return constants
