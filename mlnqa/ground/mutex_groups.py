"""The hidden atoms of a batch, partitioned into mutex groups.

At most one atom of a group is true, and the group's value identifies it. An ordinary atom is a
singleton group. The atoms of `label(i, j, l?)` that differ only in `l` form one group, whose values
are the labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import DataError, Span
from mlnqa.ground.database import Database, JoinSource, Relation
from mlnqa.ground.hash_index import HashIndex
from mlnqa.ground.memory import check_memory
from mlnqa.ground.query import Query, split_conjuncts
from mlnqa.logic import syntax
from mlnqa.logic.evidence import Facts
from mlnqa.logic.syntax import Atom, Count, Declaration, Rule, Variable
from mlnqa.utils.arrays import FloatArray, IntArray, as_int32

NO_VALUE = -1
BYTES_PER_GROUP = 200  # a lower estimate for its variable, component and solver state


@dataclass(frozen=True)
class PredicateGroups:
    """The mutex groups of one predicate."""

    declaration: Declaration
    position: int | None  # the index of the argument that is the group's value
    labels: IntArray  # the symbol of each value, where there is such an argument
    keys: IntArray  # by group: the example, then the other arguments
    first: int  # the index of the first group

    @property
    def mutex_groups(self) -> slice:
        return slice(self.first, self.first + len(self.keys))

    @property
    def width(self) -> int:
        return 1 if self.position is None else len(self.labels)

    @property
    def options(self) -> IntArray:
        required = self.position is not None and self.declaration.required
        return np.arange(0 if required else NO_VALUE, self.width)

    def drop_value_argument[T](self, arguments: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(a for position, a in enumerate(arguments) if position != self.position)

    def encode_values(self, symbols: IntArray) -> IntArray:
        return HashIndex(self.labels.reshape(-1, 1)).find(symbols.reshape(-1, 1))

    def atoms(self, mutex_groups: IntArray, values: IntArray) -> NDArray[np.int32]:
        """Return rows of (example, *arguments) for group indices relative to `first`."""
        if self.position is None:
            return as_int32(self.keys[mutex_groups])
        return np.insert(
            as_int32(self.keys[mutex_groups]), self.position + 1, self.labels[values], axis=1
        )


class MutexGroups:
    """All mutex groups. Adds a relation that lists them to `database`, per hidden predicate.

    A predicate in `supports` has only the atoms of that relation.
    """

    def __init__(self, database: Database, supports: Mapping[str, Relation] | None = None) -> None:
        self.database, self._supports = database, supports or {}
        self.by_predicate: dict[str, PredicateGroups] = {}
        self.count = 0
        for declaration in database.program.hidden:
            predicate_groups = self.by_predicate[declaration.name] = self._build_predicate_groups(
                declaration
            )
            self.count += len(predicate_groups.keys)
            numbers = as_int32(np.arange(predicate_groups.first, self.count))
            database.relations[_format_relation_name(declaration.name)] = Relation(
                np.column_stack([predicate_groups.keys, numbers])
            )
        self.example = as_int32(
            np.concatenate([[], *(f.keys[:, 0] for f in self.by_predicate.values())])
        )

    def get_group_atom(self, atom: Atom) -> Atom:
        """Return the observed atom whose instances are the mutex groups of the hidden `atom`."""
        arguments = self.by_predicate[atom.predicate].drop_value_argument(atom.arguments)
        return Atom(_format_relation_name(atom.predicate), arguments)

    def get_value_term(self, atom: Atom) -> syntax.Term | None:
        position = self.by_predicate[atom.predicate].position
        return None if position is None else atom.arguments[position]

    def locate_facts(
        self, predicate: str, facts: Facts | None = None
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """Return (group, value, truth) for the in-domain atoms of `facts`, or of the evidence."""
        predicate_groups, facts = (
            self.by_predicate[predicate],
            facts or self.database.evidence.facts[predicate],
        )
        columns = (0, *predicate_groups.drop_value_argument(tuple(range(1, facts.rows.shape[1]))))
        relation = self.database.relations[_format_relation_name(predicate)]
        found = relation.index(tuple(range(len(columns)))).find(facts.rows, columns)
        for row in np.flatnonzero((found < 0) & (facts.values == 1))[:1]:
            names = ", ".join(self.database.symbols.names[code] for code in facts.rows[row, 1:])
            reason = "lies outside the `where` domain"
            if predicate_groups.declaration.candidates:
                reason = "fails the `where` or `only` condition"
            raise DataError(
                f"{predicate}({names}) is given as true, but {reason} of {predicate}",
                self.database.evidence.span(predicate, int(row)),
            )
        inside = found >= 0
        values: IntArray = np.zeros(inside.sum(), np.int32)
        if predicate_groups.position is not None:
            values = predicate_groups.encode_values(
                facts.rows[inside, predicate_groups.position + 1]
            )
        return found[inside] + predicate_groups.first, values, facts.values[inside]

    def build_exclusion_rules(self) -> list[Rule]:
        """Return hard rules for the `!` and `?` arguments that mutex groups do not enforce."""
        rules = []
        for predicate_groups in self.by_predicate.values():
            declaration = predicate_groups.declaration
            if declaration.exclusive and predicate_groups.position is None:
                rule = _build_declaration_rule(declaration)
                [atom] = syntax.find_atoms(rule.formula)
                exclusive_variables = tuple(
                    list(rule.types)[position] for position in declaration.exclusive
                )
                formula = syntax.implication(
                    syntax.exists(exclusive_variables, self.get_group_atom(atom)),
                    Count(exclusive_variables, atom, int(declaration.required), 1),
                )
                rules.append(Rule(formula, rule.text, rule.span, hard=True, types=rule.types))
        return rules

    def _build_predicate_groups(self, declaration: Declaration) -> PredicateGroups:
        rule, where = _build_declaration_rule(declaration), declaration.where
        parameters = tuple(rule.types)
        position = None
        labels: IntArray = as_int32([])
        if len(declaration.exclusive) == 1:
            [marked] = declaration.exclusive
            closed = self.database.get_closed_domain(declaration.types[marked])
            restricted = where and parameters[marked] in syntax.find_free_variables(where.formula)
            if closed is not None and len(closed) and not restricted:
                position, labels = marked, closed

        types = [name for k, name in enumerate(declaration.types) if k != position]
        support = self._supports.get(declaration.name)
        if support is None and not where:
            group_count = self.count + float(self.database.count_tuples(types).sum())
            check_memory(group_count * BYTES_PER_GROUP, rule)
        rows = enumerate_atoms(self.database, declaration, support, position)
        check_memory((self.count + len(rows)) * BYTES_PER_GROUP, rule)
        ranks = [self.database.compute_sort_keys(t, rows[:, k]) for k, t in enumerate(types, 1)]
        keys = rows.take(np.lexsort([*reversed(ranks), rows[:, 0]]), axis=0)
        return PredicateGroups(declaration, position, labels, keys, self.count)


def enumerate_atoms(
    database: Database,
    declaration: Declaration,
    candidates: Relation | None,
    omitted_position: int | None = None,
) -> IntArray:
    """Return the rows (example, *arguments) in the `where` domain, among `candidates` if given."""
    rule = _build_declaration_rule(declaration)
    names = [name for k, name in enumerate(rule.types) if k != omitted_position]
    conditions: list[syntax.Formula] = []
    if where := declaration.where:
        conditions = split_conjuncts(where.formula)
        rule = Rule(where.formula, rule.text, rule.span, types={**where.types, **rule.types})
    columns = {name: column for column, name in enumerate(["", *names])}
    sources = [] if candidates is None else [JoinSource(candidates, columns)]
    found = Query(database, rule).extend(database.start, names, conditions, sources)
    return as_int32(found.rows.take(found.columns(["", *names]), axis=1))


def _format_relation_name(predicate: str) -> str:
    return f"#mutex groups of {predicate}"


def _build_declaration_rule(declaration: Declaration) -> Rule:
    """Return a rule of one all-variable atom, so that errors can cite `declaration`."""
    names = declaration.parameters or tuple(f"#{k}" for k in range(len(declaration.types)))
    atom = Atom(declaration.name, tuple(map(Variable, names)))
    types = dict(zip(names, declaration.types, strict=True))
    return Rule(
        atom, format_declaration(declaration), declaration.span or Span("rules"), types=types
    )


def format_declaration(declaration: Declaration) -> str:
    mark = "!" if declaration.required else "?"
    types = (t + mark * (k in declaration.exclusive) for k, t in enumerate(declaration.types))
    return f"{declaration.name}({', '.join(types)})"
