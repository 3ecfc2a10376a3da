"""Operations that add, look up and remove facts in evidence tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.errors import DataError, Span
from mlnqa.logic.evidence import Evidence, Facts
from mlnqa.logic.syntax import Declaration, Program
from mlnqa.utils.arrays import BoolArray, FloatArray

Rows = NDArray[np.int32]
Labels = Mapping[str, Iterable[Any]]  # hidden predicate -> argument tuples of its true atoms


def compute_row_keys(rows: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return one integer key per row that preserves equality and lexicographic order."""
    keys = np.zeros(len(rows), np.int64)
    for column in rows.T:
        size = int(column.max(initial=0)) + 1
        if int(keys.max(initial=0)) * size >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys *= size
        keys += column
    return keys


def isin_rows(rows: Rows, others: Rows) -> BoolArray:
    keys = compute_row_keys(np.concatenate([rows, others]))
    return np.isin(keys[: len(rows)], keys[len(rows) :])


def get_facts(evidence: Evidence, declaration: Declaration) -> Facts:
    """Return the facts of `declaration`, or an empty table if `evidence` has none."""
    empty_facts = Facts(np.empty((0, 1 + len(declaration.types)), np.int32), np.empty(0))
    return evidence.facts.get(declaration.name, empty_facts)


def add_facts(evidence: Evidence, declaration: Declaration, rows: Rows, values: FloatArray) -> None:
    """Merge `rows` into `evidence`. Raises DataError if an atom gets two different values."""
    old = get_facts(evidence, declaration)
    rows, values = np.concatenate([old.rows, rows]), np.concatenate([old.values, values])
    _, first, inverse = np.unique(compute_row_keys(rows), return_index=True, return_inverse=True)
    for example, *codes in rows[~np.isclose(values, values[first][inverse], 0, 0, True)][:1]:
        atom = f"{declaration.name}({', '.join(evidence.symbols.names[code] for code in codes)})"
        raise DataError(f"{atom} is given two different values", Span(evidence.examples[example]))
    evidence.facts[declaration.name] = Facts(rows[first].astype(np.int32), values[first])


def add_labels(evidence: Evidence, program: Program, labels: Sequence[Labels]) -> None:
    """Add `labels[i]`, the true hidden atoms of example i, to `evidence`.

    A mapping from arguments to bools specifies false atoms too.
    """
    hidden = {declaration.name: declaration for declaration in program.hidden}
    found: dict[str, tuple[list[int], list[Any], list[Any]]] = {}  # atom counts, atoms, values
    for example, labelling in enumerate(labels):
        if not isinstance(labelling, Mapping) or not labelling.keys() <= hidden.keys():
            raise DataError(
                "an example's labels must map hidden predicates to the arguments of true atoms",
                Span(evidence.examples[example]),
                f"the hidden predicates are {', '.join(hidden)}",
            )
        for name, given in labelling.items():
            if not (new_atoms := list(given)):
                continue
            if name not in found:
                found[name] = [0] * len(labels), [], []
            counts, atoms, values = found[name]
            counts[example] = len(new_atoms)
            atoms += new_atoms
            values += given.values() if isinstance(given, Mapping) else [1.0] * len(new_atoms)
    for name, (counts, atoms, values) in found.items():
        examples, arity = np.repeat(np.arange(len(labels)), counts), len(hidden[name].types)
        if set(map(type, atoms)) != {tuple}:
            atoms = [tuple(atom) if isinstance(atom, tuple | list) else (atom,) for atom in atoms]
        for index in np.flatnonzero(np.fromiter(map(len, atoms), int) != arity)[:1]:
            span = Span(evidence.examples[examples[index]])
            raise DataError(f"{name} takes {arity} arguments, not {atoms[index]!r}", span)
        columns = [
            evidence.symbols.encode(list(map(str, map(itemgetter(position), atoms))))
            for position in range(arity)
        ]
        rows = np.column_stack([examples, *columns])
        add_facts(evidence, hidden[name], rows, np.array(values, float))


def remove_facts(evidence: Evidence, declarations: Iterable[Declaration]) -> Evidence:
    """Return `evidence` without the facts of `declarations`, keeping the domains unchanged."""
    facts, members = dict(evidence.facts), dict(evidence.members)
    for declaration in declarations:
        rows = get_facts(evidence, declaration).rows
        facts.pop(declaration.name, None)
        for column, type_name in enumerate(declaration.types, 1):
            named = np.concatenate([members.get(type_name, rows[:0, :2]), rows[:, [0, column]]])
            members[type_name] = named[np.unique(compute_row_keys(named), return_index=True)[1]]
    return replace(evidence, facts=facts, members=members)
