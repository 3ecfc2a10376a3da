"""The MAP state of each example, decoded into atoms."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mlnqa.ground import GroundNetwork
from mlnqa.ground.mutex_groups import NO_VALUE
from mlnqa.infer.assignment import create_assignment
from mlnqa.infer.base import MapResult
from mlnqa.infer.compiled_network import CompiledNetwork
from mlnqa.infer.compound_move import create_move
from mlnqa.infer.max_marginals import compute_rule_contributions, compute_state_losses
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, as_int32


def gather_by_atom(
    network: GroundNetwork, predicate: str, by_state: FloatArray, padding: float
) -> tuple[IntArray, FloatArray, BoolArray]:
    """Return the atoms of `predicate`, their rows of `by_state`, and masks of true states."""
    family, variables = network.mutex_groups.by_predicate[predicate], network.variables
    slots = np.repeat(np.arange(len(family.keys)), family.width)
    values = np.tile(np.arange(family.width), len(family.keys))
    variable = variables.variable_of_group[slots + family.first]
    width = int(variables.sizes[variable].max(initial=1))
    decoded_values = variables.decoders[variables.decoder_of_group[slots + family.first], :width]
    positions = (np.cumsum(variables.sizes) - variables.sizes)[variable, None] + np.arange(width)
    entries = np.where(decoded_values >= NO_VALUE, by_state.take(positions, mode="clip"), padding)
    return family.atoms(slots, values), entries, decoded_values == values[:, None]


def _gather_by_group(
    network: GroundNetwork, predicate: str, by_state: FloatArray, padding: float
) -> tuple[FloatArray, IntArray]:
    """Return `by_state` and the group's value, by mutex group of `predicate` and state."""
    variables = network.variables
    groups = network.mutex_groups.by_predicate[predicate].mutex_groups
    variable = variables.variable_of_group[groups]
    width = int(variables.sizes[variable].max(initial=1))
    values = variables.decoders[variables.decoder_of_group[groups], :width]
    entries = by_state.take(variables.starts[variable, None] + np.arange(width), mode="clip")
    return np.where(values >= NO_VALUE, entries, padding), values


def reduce_by_value(
    network: GroundNetwork,
    predicate: str,
    by_state: FloatArray,
    reduction: np.ufunc,
    identity: float,
) -> tuple[IntArray, FloatArray]:
    """Return the atoms of `predicate`, and `by_state` reduced over the states of each value.

    The result has one row per mutex group, whose column 0 is for `NO_VALUE`. The other columns,
    flattened, correspond to the atoms.
    """
    family = network.mutex_groups.by_predicate[predicate]
    entries, values = _gather_by_group(network, predicate, by_state, identity)
    groups = np.arange(len(family.keys))
    result = np.full((len(groups), family.width + 1), identity)
    indices = groups[:, None] * result.shape[1] + np.maximum(values - NO_VALUE, 0)
    reduction.at(result.reshape(-1), indices.ravel(), entries.ravel())
    labels = np.tile(np.arange(family.width), len(groups))
    return family.atoms(groups.repeat(family.width), labels), result


class Solution:
    """Atoms are returned as rows (example, *symbols), sorted by example."""

    def __init__(self, compiled: CompiledNetwork, result: MapResult) -> None:
        self.compiled, self.network, self.state = compiled, compiled.network, result.state
        self.score, self.gap = compiled.sum_by_example(result)
        self.optimal: BoolArray = self.gap == 0

    def get_true_atoms(self, predicate: str) -> NDArray[np.int32]:
        family = self.network.mutex_groups.by_predicate[predicate]
        values = self.network.variables.values(family.mutex_groups, self.state)
        slots = np.flatnonzero(values != NO_VALUE)
        return family.atoms(slots, values[slots])

    @cached_property
    def _losses(self) -> FloatArray:
        graph, scores = self.compiled.graph, self.compiled.potentials
        return compute_state_losses(
            graph, scores, create_assignment(graph), create_move(graph), self.state
        )

    def compute_log_odds(self, predicate: str) -> tuple[IntArray, FloatArray]:
        """Return the atoms of `predicate` and their max-marginal score, true minus false.

        Max-marginals are approximated by compound moves; infinite if no move is feasible.
        """
        rows, losses = reduce_by_value(self.network, predicate, self._losses, np.minimum, np.inf)
        smallest = np.partition(losses, 1, axis=1)
        if_true = losses[:, 1:]
        if_false = np.where(if_true == smallest[:, :1], smallest[:, 1:2], smallest[:, :1])
        return rows, (if_false - if_true).ravel()

    def compute_rule_contributions(self, predicate: str) -> tuple[IntArray, IntArray, FloatArray]:
        """Return true atoms, rule indices, and each rule's part of the atom's score margin."""
        compiled, network = self.compiled, self.network
        family = network.mutex_groups.by_predicate[predicate]
        values = network.variables.values(family.mutex_groups, self.state)
        slots = np.flatnonzero(values != NO_VALUE)
        losses, state_values = (
            array[slots]
            for array in _gather_by_group(
                network, predicate, np.minimum(self._losses, 1e300), np.inf
            )
        )
        has_value = state_values > NO_VALUE
        losses[state_values == values[slots, None]] = np.inf
        # The state with no value is the alternative only if no other value is feasible.
        alternatives = as_int32(
            np.where(has_value, losses, np.maximum(losses, 1e299)).argmin(axis=1)
        )
        variables = network.variables.variable_of_group[slots + family.first]
        contributions = np.zeros((len(slots), len(network.rules)))
        compute_rule_contributions(
            compiled.graph,
            network.tables,
            network.features,
            compiled.potentials,
            create_assignment(compiled.graph),
            self.state,
            variables,
            alternatives,
            contributions,
        )
        atom, rule = np.nonzero(np.isfinite(contributions) & (contributions != 0))
        return family.atoms(slots, values[slots])[atom], rule, contributions[atom, rule]
