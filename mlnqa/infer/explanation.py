"""Contrastive explanation of an atom: the MAP state versus the MAP state with it flipped."""

from dataclasses import dataclass

import numpy as np

from mlnqa.errors import UsageError
from mlnqa.ground import GroundNetwork
from mlnqa.ground.state_sets import contains_states
from mlnqa.infer.assignment import create_assignment
from mlnqa.infer.base import Budget, MapSolver
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.feature_counts import FeatureCounter
from mlnqa.infer.solution import Solution
from mlnqa.infer.unsat_core import check_satisfiable
from mlnqa.logic import format_atom
from mlnqa.logic.syntax import Rule
from mlnqa.logic.weights import Weights
from mlnqa.utils.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Reason:
    rule: Rule
    constants: tuple[str, ...]  # of the rule's + variables
    score: float  # positive if the rule supports the atom's value


@dataclass(frozen=True)
class Explanation:
    value: bool
    given: bool  # the evidence lists the atom
    loss: float  # score lost by flipping the atom; inf if that is infeasible
    optimal: bool  # both MAP states are optimal
    changed: list[tuple[str, tuple[str, ...], bool]]  # other flipped atoms, with their new values
    reasons: list[Reason]  # strongest first; they add up to the loss


def explain_atom(
    compiled: CompiledNetwork,
    weights: Weights,
    predicate: str,
    arguments: tuple[str, ...],
    solver: MapSolver,
    budget: Budget,
) -> Explanation:
    """Solve twice, the second time with the atom's MAP value forbidden in `compiled.potentials`."""
    network, graph, evidence = compiled.network, compiled.graph, compiled.network.evidence
    slot, label = _locate_atom(network, predicate, arguments)
    result = compiled.run_solver(solver, budget)
    check_satisfiable(compiled, result)
    best = Solution(compiled, result)
    best_atoms = _collect_true_atoms(best)
    value = (predicate, arguments) in best_atoms
    given = False
    if predicate in evidence.facts:
        slots, labels, truths = network.mutex_groups.locate_facts(predicate)
        given = bool(((slots == slot) & (labels == label) & ~np.isnan(truths)).any())

    assignment = create_assignment(graph)._replace(state=result.state.copy())
    variable = network.variables.variable_of_group[slot]
    [states] = network.variables.get_state_masks(np.array([slot]), np.array([label]))
    scores = compiled.potentials.unary[graph.start[variable] : graph.start[variable + 1]]
    scores[contains_states(states, np.arange(len(scores)), len(scores)) == value] = -np.inf
    result = compiled.run_solver(solver, budget)
    if len(compiled.find_unsatisfiable(result)):
        return Explanation(value, given, np.inf, bool(best.optimal[0]), [], [])
    other = Solution(compiled, result)
    changed = [
        (*atom, atom not in best_atoms)
        for atom in sorted(best_atoms ^ _collect_true_atoms(other))
        if atom != (predicate, arguments)
    ]
    indices, counts = FeatureCounter(network, graph).compute_difference(0, assignment, result.state)
    reasons = _build_reasons(network, indices, counts * network.flatten_weights(weights)[indices])
    loss, optimal = float(best.score[0] - other.score[0]), bool(best.optimal[0] & other.optimal[0])
    return Explanation(value, given, loss, optimal, changed, reasons)


def _locate_atom(
    network: GroundNetwork, predicate: str, arguments: tuple[str, ...]
) -> tuple[int, int]:
    family = network.mutex_groups.by_predicate.get(predicate)
    if family is None:
        hidden = ", ".join(network.mutex_groups.by_predicate)
        raise UsageError(f"{predicate} is not a hidden predicate", hint=f"hidden here: {hidden}")
    codes = tuple(network.evidence.symbols.codes.get(name, -1) for name in arguments)
    if len(codes) == len(family.declaration.types):
        slots = np.flatnonzero(
            (family.keys[:, 1:] == family.drop_value_argument(codes)).all(axis=1)
        )
        label = (
            0 if family.position is None else family.encode_values(np.array(codes))[family.position]
        )
        if len(slots) and label >= 0:
            return int(slots[0]) + family.first, int(label)
    raise UsageError(
        f"there is no atom {format_atom(predicate, arguments)} in {network.evidence.examples[0]}",
        hint=_suggest_arguments(network, predicate, arguments),
    )


def _suggest_arguments(network: GroundNetwork, predicate: str, arguments: tuple[str, ...]) -> str:
    """Return a hint with the atom that differs only in case or order, or else with the types."""
    family, names = network.mutex_groups.by_predicate[predicate], network.evidence.symbols.names
    folded = sorted(argument.casefold() for argument in arguments)
    codes = [code for code, name in enumerate(names) if name.casefold() in folded]
    groups = np.flatnonzero(np.isin(family.keys[:, 1:], codes).all(axis=1))
    values = [0] if family.position is None else np.flatnonzero(np.isin(family.labels, codes))
    rows = family.atoms(np.repeat(groups, len(values)), np.tile(values, len(groups)))
    for row in rows[:, 1:].tolist():
        if sorted(names[code].casefold() for code in row) == folded:
            return f"did you mean {format_atom(predicate, tuple(names[code] for code in row))}?"
    return f"check the constants, which are of the types {', '.join(family.declaration.types)}"


def _collect_true_atoms(solution: Solution) -> set[tuple[str, tuple[str, ...]]]:
    names = solution.network.evidence.symbols.names
    return {
        (predicate, tuple(names[code] for code in row[1:]))
        for predicate in solution.network.mutex_groups.by_predicate
        for row in solution.get_true_atoms(predicate).tolist()
    }


def _build_reasons(network: GroundNetwork, weights: IntArray, scores: FloatArray) -> list[Reason]:
    names, reasons = network.evidence.symbols.names, []
    rules = np.searchsorted(network.weight_starts, weights, side="right") - 1
    for rule, weight, score in zip(rules.tolist(), weights.tolist(), scores.tolist(), strict=True):
        if score:
            key = network.weight_keys[rule][weight - network.weight_starts[rule]]
            reasons.append(Reason(network.rules[rule], tuple(names[code] for code in key), score))
    return sorted(reasons, key=lambda reason: -abs(reason.score))
