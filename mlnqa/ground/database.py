"""Evidence stored as indexed relations, for joins and formula evaluation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlnqa.ground.hash_index import HashIndex
from mlnqa.logic.evidence import Evidence, Symbols
from mlnqa.logic.lexical import DECIMAL
from mlnqa.logic.syntax import Atom, Constant, Program, Variable
from mlnqa.utils.arrays import BoolArray, FloatArray, IntArray, as_int32

_INTEGER = re.compile(r"-?[0-9]{1,15}")


@dataclass(frozen=True)
class Bindings:
    """A table of substitutions. The first column, named "", holds the example index."""

    names: tuple[str, ...]
    rows: IntArray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> IntArray:
        return self.rows[:, self.names.index(name)]

    def columns(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def filter_rows(self, mask: BoolArray) -> Bindings:
        return Bindings(self.names, self.rows.compress(mask, axis=0))

    def add(self, name: str, column: IntArray) -> Bindings:
        return Bindings((*self.names, name), np.column_stack([self.rows, as_int32(column)]))

    def project_distinct(self, names: Sequence[str]) -> tuple[Bindings, IntArray]:
        """Project onto the example and `names`; return the unique rows and the inverse index."""
        index = HashIndex(self.rows, self.columns(("", *names)))
        return Bindings(("", *names), index.keys()), index.group


class Relation:
    """Rows of (example, *arguments), with cached hash indexes and selections."""

    def __init__(self, rows: IntArray) -> None:
        self.rows = as_int32(rows)
        self._indexes: dict[tuple[int, ...], HashIndex] = {}
        self._selections: dict[tuple[tuple[int, int, bool], ...], Relation] = {}

    def index(self, columns: tuple[int, ...]) -> HashIndex:
        if columns not in self._indexes:
            self._indexes[columns] = HashIndex(self.rows, columns)
        return self._indexes[columns]

    def select_rows(self, tests: tuple[tuple[int, int, bool], ...]) -> Relation:
        """Select the rows that pass each equality test `(column, other, is_column)` in `tests`.

        `other` is a column index if `is_column` is true, and otherwise a symbol code.
        """
        if not tests:
            return self
        if tests not in self._selections:
            rows = self.rows
            for column, other, is_column in tests:
                rows = rows[rows[:, column] == (rows[:, other] if is_column else other)]
            self._selections[tests] = Relation(rows)
        return self._selections[tests]


@dataclass(frozen=True)
class JoinSource:
    """A relation with a mapping from variable names to its columns."""

    relation: Relation
    columns: Mapping[str, int]

    def index(self, bindings: Bindings) -> tuple[HashIndex, list[int]]:
        """Return the relation's index on the bound variables, and their columns in `bindings`."""
        shared = [name for name in self.columns if name in bindings.names]
        index = self.relation.index(tuple(self.columns[name] for name in shared))
        return index, bindings.columns(shared)


class Database:
    """The domains and the observed relations of a batch."""

    def __init__(self, program: Program, evidence: Evidence) -> None:
        self.program, self.evidence = program, evidence
        self.symbols: Symbols = evidence.symbols
        self.count = len(evidence.examples)
        self.start = Bindings(("",), as_int32(np.arange(self.count)).reshape(-1, 1))
        self._constants = {
            name: self.symbols.encode(constants) for name, constants in program.constants.items()
        }
        self._domains: dict[str, Relation] = {}
        self._closed: dict[str, IntArray | None] = {}
        self._integers = _NumberCache(self.symbols, _INTEGER)
        self._decimals = _NumberCache(self.symbols, DECIMAL)
        # The last column is a row ID: the index of a fact or of a mutex group.
        self.relations: dict[str, Relation] = {}

    def clear_caches(self) -> None:
        """Free the observed relations and the domains, which are rebuilt on demand."""
        self._domains.clear()
        for predicate in self.evidence.facts:
            self.relations.pop(predicate, None)

    def relation(self, predicate: str) -> Relation:
        if predicate not in self.relations:
            if facts := self.evidence.facts.get(predicate):
                rows = np.column_stack([facts.rows, np.arange(len(facts.rows), dtype=np.int32)])
                if not (is_true := (facts.values != 0) & ~np.isnan(facts.values)).all():
                    rows = rows.compress(is_true, axis=0)
            else:
                rows = np.empty((0, len(self.program.predicates[predicate].types) + 2), np.int32)
            self.relations[predicate] = Relation(rows)
        return self.relations[predicate]

    def source(self, atom: Atom, id_variable: str | None = None) -> JoinSource:
        """Return the true instances of `atom`, binding the row ID to `id_variable` if given."""
        columns, tests = {"": 0}, []
        for column, term in enumerate(atom.arguments, 1):
            if isinstance(term, Constant):
                tests.append((column, self.encode_symbol(term.name), False))
            elif isinstance(term, Variable) and term.name in columns:
                tests.append((column, columns[term.name], True))
            elif isinstance(term, Variable):
                columns[term.name] = column
        if id_variable:
            columns[id_variable] = len(atom.arguments) + 1
        return JoinSource(self.relation(atom.predicate).select_rows(tuple(tests)), columns)

    def encode_symbol(self, name: str) -> int:
        return int(self.symbols.encode([name])[0])

    def domain(self, type_name: str) -> Relation:
        if type_name not in self._domains:
            constants = self._constants.get(type_name, as_int32([]))
            examples = np.repeat(self.start.rows[:, 0], len(constants))
            parts = [np.column_stack([examples, np.tile(constants, self.count)])]
            if type_name in self.evidence.members:
                parts.append(self.evidence.members[type_name])
            for name, facts in self.evidence.facts.items():
                if name in self.program.predicates:
                    types = enumerate(self.program.predicates[name].types, 1)
                    parts += [
                        HashIndex(facts.rows, (0, column)).keys()
                        for column, other in types
                        if other == type_name
                    ]
            self._domains[type_name] = Relation(HashIndex(np.concatenate(parts)).keys())
        return self._domains[type_name]

    def count_tuples(self, types: Sequence[str]) -> FloatArray:
        """Return, by example, the size of the Cartesian product of the domains of `types`."""
        counts = np.ones(self.count)
        for type_name in types:
            counts *= np.bincount(self.domain(type_name).rows[:, 0], minlength=self.count)
        return counts

    def get_closed_domain(self, type_name: str) -> IntArray | None:
        """Return the sorted constants of `type_name` if all examples share them, else None."""
        if type_name not in self._closed:
            rows = self.domain(type_name).rows
            codes = HashIndex(rows, (1,)).keys()[:, 0]
            known = self._constants.get(type_name, ())
            # Integer constants from evidence are positions, which are never treated as labels.
            shared = len(codes) == len(known) or (
                len(rows) == len(codes) * self.count
                and np.isnan(self.get_numeric_values(codes)).any()
            )
            order = np.argsort(self.compute_sort_keys(type_name, codes)) if shared else None
            self._closed[type_name] = codes[order] if shared else None
        return self._closed[type_name]

    def compute_sort_keys(self, type_name: str, codes: IntArray) -> IntArray:
        """Return batch-independent sort keys for `codes`: declared order, integers, then names."""
        index = HashIndex(codes.reshape(-1, 1))
        listed = {name: k for k, name in enumerate(self.program.constants.get(type_name, ()))}
        names = [self.symbols.names[code] for code in index.keys()[:, 0].tolist()]
        keys = [
            (listed.get(name, len(listed)), len(name) if name.isdigit() else np.inf, name)
            for name in names
        ]
        return as_int32(np.argsort(sorted(range(len(keys)), key=keys.__getitem__)))[index.group]

    def get_numeric_values(self, codes: IntArray) -> FloatArray:
        """Return the integer value of each of `codes`, or NaN for a non-integer."""
        return self._integers.parse_symbols(codes) + 0.0

    def get_decimal_values(self, codes: IntArray) -> FloatArray:
        """Return the value of each of `codes` that is a decimal such as 0.5 or 1e-3, else NaN."""
        return self._decimals.parse_symbols(codes)


class _NumberCache:
    """The values of the symbols that match `pattern`. Only requested symbols are parsed."""

    def __init__(self, symbols: Symbols, pattern: re.Pattern[str]) -> None:
        self._symbols, self._pattern = symbols, pattern
        self._values, self._is_parsed = np.empty(0), np.empty(0, bool)

    def parse_symbols(self, codes: IntArray) -> FloatArray:
        """Return the value of each of `codes`, or NaN if its name does not match."""
        names = self._symbols.names
        if new_count := len(names) - len(self._values):
            self._values = np.append(self._values, np.full(new_count, np.nan))
            self._is_parsed = np.append(self._is_parsed, np.zeros(new_count, bool))
        is_parsed = self._is_parsed.copy()
        self._is_parsed[codes] = True
        for code in np.flatnonzero(self._is_parsed != is_parsed).tolist():
            if self._pattern.fullmatch(names[code]):
                self._values[code] = float(names[code])
        return self._values[codes]
