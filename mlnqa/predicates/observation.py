"""Turns what predicates return into evidence."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlnqa.logic.evidence import Evidence, Facts, Symbols
from mlnqa.logic.facts import compute_row_keys
from mlnqa.logic.syntax import Declaration, Program
from mlnqa.predicates.batch import Atoms, Batch, Names
from mlnqa.predicates.decorator import Predicate
from mlnqa.utils.arrays import FloatArray, as_int32


def create_empty_evidence(batch: Batch, names: list[str]) -> Evidence:
    """Evidence with the batch's objects and no facts. The symbol of a position is the position."""
    items = {name: batch.items(name) for name in batch.objects}
    longest = max((int(group.counts.max(initial=0)) for group in items.values()), default=0)
    members = {
        name: np.column_stack([group.example, group.position]).astype(np.int32)
        for name, group in items.items()
    }
    return Evidence(names, Symbols(map(str, range(longest))), members=members)


def evaluate_predicates(predicates: Iterable[Predicate], batch: Batch, evidence: Evidence) -> None:
    """Add each predicate's facts to the evidence."""
    batch.evidence = evidence
    for predicate in predicates:
        declaration = get_declaration(predicate, batch.program)
        atoms = predicate.atoms(batch, declaration)
        try:
            evidence.facts[predicate.name] = _build_facts(
                atoms, declaration, batch, evidence.symbols
            )
        except _ShapeError as mismatch:
            raise predicate.build_error(*mismatch.args) from None


def get_declaration(predicate: Predicate, program: Program) -> Declaration:
    """Return the declaration of `predicate`. A dependency of another may lack one."""
    declaration = program.predicates.get(predicate.name)
    if not declaration or declaration.hidden:
        raise predicate.build_error("is not declared as observed in the rules")
    return declaration


class _ShapeError(Exception):
    """Atoms that do not fit their declaration."""


def _build_facts(atoms: Atoms, declaration: Declaration, batch: Batch, symbols: Symbols) -> Facts:
    if len(atoms.columns) != len(declaration.types):
        raise _ShapeError(
            f"has {len(atoms.columns)} arguments, but is declared with {len(declaration.types)}"
        )
    example_indices = (
        [] if atoms.example is None else [_validate_indices(atoms.example, len(batch.examples))]
    )
    columns: list[NDArray[np.integer]] = []
    for column, type_name in zip(atoms.columns, declaration.types, strict=True):
        if type_name in batch.objects and not (batch.named and isinstance(column, Names)):
            items = batch.items(type_name)
            indices = _validate_indices(column, len(items))
            example_indices.append(as_int32(items.example)[indices])
            named = (
                _encode_constants(Names(indices, items.objects), symbols) if batch.named else None
            )
            columns.append(as_int32(items.position)[indices] if named is None else named)
        else:
            columns.append(_encode_constants(column, symbols))
    if not example_indices:
        raise _ShapeError("has no argument that is an object", "give Atoms its `example` column")
    values = (
        np.ones(len(example_indices[0])) if atoms.values is None else np.array(atoms.values, float)
    )
    if any(column.shape != values.shape for column in example_indices + columns):
        raise _ShapeError("returned columns of different lengths")
    if any((other != example_indices[0]).any() for other in example_indices[1:]):
        raise _ShapeError("relates objects of different examples")
    if not np.isfinite(values).all():
        raise _ShapeError("returned a value that is not a finite number")
    if not declaration.real and ((values != 0) & (values != 1)).any():
        raise _ShapeError(
            "returned a number, but is not declared real-valued",
            "return a bool, or end its declaration with ': real'",
        )
    rows = np.stack([example_indices[0], *columns], axis=1, dtype=np.int32)
    if not values.all():
        rows, values = rows.compress(values != 0, axis=0), values[values != 0]
    return _merge_duplicates(rows, values, declaration.real)


def _merge_duplicates(rows: NDArray[np.int32], values: FloatArray, real: bool) -> Facts:
    """Return the distinct `rows` in sorted order; if `real`, with the sums of their `values`."""
    keys = compute_row_keys(rows)
    if (keys[1:] > keys[:-1]).all():
        return Facts(rows, values)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    rows = rows.take(order[is_first], axis=0)
    if not real:
        return Facts(rows, values[: len(rows)])  # all are 1
    return Facts(rows, np.bincount(np.cumsum(is_first) - 1, values[order]).astype(float))


def _validate_indices(column: Any, size: int) -> NDArray[np.integer]:
    indices = np.asarray(column)
    if not indices.size:
        return indices.astype(np.intp)
    if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= size:
        raise _ShapeError(f"returned a column that should hold indices from 0 to {size - 1}")
    return indices


def _encode_constants(column: Any, symbols: Symbols) -> NDArray[np.int32]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
        numbers, inverse = np.unique(column, return_inverse=True)
        column = Names(inverse, [str(number) for number in numbers])
    if not isinstance(column, Names):
        return symbols.encode([str(name) for name in column])
    codes = _validate_indices(column.codes, len(column.names))
    is_used = np.zeros(len(column.names), bool)
    is_used[codes] = True
    table = np.zeros(len(column.names), np.int32)
    table[is_used] = symbols.encode(list(compress(column.names, is_used.tolist())))
    return table[codes]
