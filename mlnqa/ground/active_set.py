"""The active atoms of lazy grounding, and the rules that are grounded only around them.

Most groundings of a rule such as `Same(x, y) ^ Same(y, z) => Same(x, z)` attain their maximum
score while one of its triggers, here the two conditions, is false. A grounding is created only if
all its triggers are active: given as true, or true in an earlier MAP state.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from mlnqa.ground.database import JoinSource, Relation
from mlnqa.ground.mutex_groups import NO_VALUE
from mlnqa.ground.network import Grounder
from mlnqa.ground.query import Query, split_conjuncts
from mlnqa.ground.state_sets import count_allowed_states
from mlnqa.logic.syntax import Atom, Count, Formula, Gate, Not, conjunction, find_free_variables
from mlnqa.utils.arrays import BoolArray, IntArray

MIN_LAZY_SUBSTITUTIONS = 1_000_000  # of one rule in one example
# With this fraction of the atoms active, rounds cost more than a full network of this size.
_MAX_ACTIVE_FRACTION, _MAX_EAGER_SUBSTITUTIONS = 0.03, 10_000_000
# Where evidence prunes most substitutions, the size is extrapolated from the rounds so far.
_MIN_EXTRAPOLATION_ROUNDS, _MAX_EAGER_GROUNDINGS = 2, 2_000_000
_CHUNK_SIZE = 1 << 14  # atoms whose groundings are tested for violations in one join
_ACTIVE, _TRUE, _CHUNK = "#active ", "#true ", "#chunk"  # relation names


class ActiveSet:
    """`signs` has the signs of the weights of each rule of the program."""

    def __init__(self, grounder: Grounder, signs: Sequence[Collection[int]]) -> None:
        self.grounder, self.groups = grounder, grounder.mutex_groups
        self.database, self.variables = self.groups.database, grounder.variables
        self.violations: dict[int, list[Formula]] = {}  # by lazy rule: a conjunction
        self.triggers: dict[int, list[Atom]] = {}
        self.substitution_count, self.round_count = 0.0, 0
        for rule_index, rule in enumerate(grounder.rules[: len(signs)]):
            if len(signs[rule_index]) != 1 or rule_index in grounder.local_constraints:
                continue
            violation = split_conjuncts(rule.formula, -1 in signs[rule_index])
            if not (triggers := self._find_triggers(rule.formula, violation)):
                continue
            types = [rule.types[name] for name in find_free_variables(rule.formula)]
            counts = self.database.count_tuples(types)
            if counts.max(initial=0) >= MIN_LAZY_SUBSTITUTIONS:
                self.violations[rule_index], self.triggers[rule_index] = violation, triggers
                self.substitution_count += float(counts.sum())
        self.predicates = sorted({a.predicate for own in self.triggers.values() for a in own})
        self.is_active, self.has_grown = np.ones(self.groups.count, bool), False
        for name in self.predicates:
            own = self._get_group_indices(name)
            false = self.variables.get_state_masks(own, np.full(len(own), NO_VALUE))
            variable, starts = self.variables.variable_of_group[own], self.variables.starts
            false_counts = count_allowed_states(false, variable, starts, grounder.allowed)
            self.is_active[own] = false_counts == 0

    def is_complete(self) -> bool:
        """Return whether no grounding is omitted."""
        return bool(self.is_active.all())

    def build_sources(self) -> dict[int, list[JoinSource]]:
        """Return, by lazy rule, the active instances of its triggers."""
        for name in self.predicates:
            self.database.relations[_ACTIVE + name] = Relation(self._select(name, self.is_active))
        return {
            rule_index: [self.database.source(_rename(atom, _ACTIVE)) for atom in triggers]
            for rule_index, triggers in self.triggers.items()
        }

    def activate_true_atoms(self, state: IntArray, grounding_counts: Sequence[int]) -> None:
        """`grounding_counts` has, by rule, the open groundings around the active atoms so far."""
        self.round_count += 1
        is_small = self.substitution_count <= _MAX_EAGER_SUBSTITUTIONS or (
            self.round_count >= _MIN_EXTRAPOLATION_ROUNDS
            and self._extrapolate_count(grounding_counts) <= _MAX_EAGER_GROUNDINGS
        )
        self.is_active |= self.variables.values(slice(None), state) != NO_VALUE
        self.has_grown = True
        if is_small:
            for name in self.predicates:
                is_active = self.is_active[self.groups.by_predicate[name].mutex_groups]
                is_active |= is_active.sum() > _MAX_ACTIVE_FRACTION * len(is_active)

    def _extrapolate_count(self, grounding_counts: Sequence[int]) -> float:
        """Estimate the groundings of the lazy rules with every atom active."""
        fractions = {
            name: max(float(self.is_active[self._get_group_indices(name)].mean()), 1e-9)
            for name in self.predicates
        }
        return sum(
            grounding_counts[index] / math.prod(fractions[atom.predicate] for atom in triggers)
            for index, triggers in self.triggers.items()
        )

    def find_inactive_states(self) -> IntArray:
        """Return the indices, in a vector over all states, that make an inactive atom true."""
        inactive = np.flatnonzero(~self.is_active)
        variable = self.variables.variable_of_group[inactive]
        decoders = self.variables.decoders[:, : self.variables.sizes[variable].max(initial=1)]
        row, state = np.nonzero((decoders > NO_VALUE)[self.variables.decoder_of_group[inactive]])
        return self.variables.starts[variable[row]] + state

    def is_valid_state(self, state: IntArray) -> bool:
        """Return whether `state` violates no omitted grounding."""
        values = self.variables.values(slice(None), state)
        is_new = (values != NO_VALUE) & ~self.is_active
        if not is_new.any():
            return True
        for name, groups in self.groups.by_predicate.items():
            true = np.flatnonzero(values[groups.mutex_groups] != NO_VALUE)
            rows = groups.atoms(true, values[groups.first + true])
            self.database.relations[_TRUE + name] = Relation(np.column_stack([rows, true]))
        return not any(
            self._has_violation(rule_index, position, self._select(trigger.predicate, is_new))
            for rule_index, triggers in self.triggers.items()
            for position, trigger in enumerate(triggers)
        )

    def _has_violation(self, rule_index: int, position: int, rows: IntArray) -> bool:
        """Return whether a violated grounding's first inactive trigger is `position`, in `rows`."""
        rule, triggers = self.grounder.rules[rule_index], self.triggers[rule_index]
        conditions = [self._rename_hidden_atoms(part) for part in self.violations[rule_index]]
        conditions += [_rename(atom, _ACTIVE) for atom in triggers[:position]]
        group_atoms, query = (
            self.grounder.plans[rule_index].mutex_groups,
            Query(self.database, rule),
        )
        for start in range(0, len(rows), _CHUNK_SIZE):
            self.database.relations[_CHUNK] = Relation(rows[start : start + _CHUNK_SIZE])
            source = self.database.source(Atom(_CHUNK, triggers[position].arguments))
            bindings = query.extend(self.database.start, (), (), [source])
            if len(query.extend(bindings, (), [*conditions, *group_atoms])):
                return True
        return False

    def _rename_hidden_atoms(self, formula: Formula) -> Formula:
        match formula:
            case Atom() if formula.predicate in self.groups.by_predicate:
                return _rename(formula, _TRUE)
            case Not(operand):
                return Not(self._rename_hidden_atoms(operand))
            case Gate(operands, min_count, max_count):
                return Gate(tuple(map(self._rename_hidden_atoms, operands)), min_count, max_count)
            case Count(variables, body, min_count, max_count):
                group_atoms = self.grounder.planner.list_group_atoms(body)
                body = conjunction(self._rename_hidden_atoms(body), *group_atoms)
                return Count(variables, body, min_count, max_count)
        return formula

    def _find_triggers(self, formula: Formula, violation: list[Formula]) -> list[Atom]:
        """Return the hidden atoms that are true in every violated grounding of `formula`."""
        hidden = set(self.grounder.planner.list_hidden_atoms(formula))
        triggers = [
            part
            for part in violation
            if isinstance(part, Atom)
            and part in hidden
            and self.groups.by_predicate[part.predicate].position is None
        ]
        # A unit rule is no larger than its predicate, and without it atoms would be true for free.
        variables = set(find_free_variables(formula))
        is_unit = len(hidden) == 1 and variables <= set(find_free_variables(*hidden))
        return [] if is_unit else triggers

    def _get_group_indices(self, predicate: str) -> IntArray:
        groups = self.groups.by_predicate[predicate].mutex_groups
        return np.arange(groups.start, groups.stop, dtype=np.int32)

    def _select(self, predicate: str, mask: BoolArray) -> IntArray:
        """Return rows (example, *arguments, mutex group) for the groups in `mask`."""
        groups = self.groups.by_predicate[predicate]
        indices = np.flatnonzero(mask[groups.mutex_groups])
        return np.column_stack([groups.keys[indices], indices + groups.first])


def _rename(atom: Atom, prefix: str) -> Atom:
    return Atom(prefix + atom.predicate, atom.arguments)
