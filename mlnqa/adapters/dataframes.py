"""Evidence and results as a pandas DataFrame for each predicate."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlnqa.adapters.base import DataAdapter, InferenceRequest, Task
from mlnqa.adapters.predicate_table import Table, format_cell, get_column_names
from mlnqa.adapters.results import (
    AtomTable,
    Prediction,
    build_atom_table,
    create_empty_predictions,
    merge_inference_methods,
)
from mlnqa.errors import DataError, UsageError
from mlnqa.logic.dialects import SOFT_EVIDENCE
from mlnqa.logic.evidence import Evidence, Symbols
from mlnqa.logic.facts import add_facts
from mlnqa.logic.lexical import suggest_name
from mlnqa.logic.syntax import Declaration

Tables = Mapping[str, pd.DataFrame]


class _EncodedResult(NamedTuple):
    """The result of one example as arrays, which avoids a Python object per atom."""

    status: Prediction  # without atoms
    tables: dict[str, AtomTable]
    symbol_names: list[str]


class TableAdapter(DataAdapter):
    def build_task(self, data: Tables, labels: Any, *, training: bool) -> Task:
        if labels is not None:
            if not isinstance(labels, Mapping) or labels.keys() & data.keys():
                raise UsageError(
                    "`labels` must be a mapping of DataFrames, for predicates absent from `data`"
                )
            data = {**data, **labels}
        program = self.model.program
        for name in data.keys() - program.predicates.keys():
            raise DataError(
                f"there is a table for '{name}', which the rules do not declare",
                hint=suggest_name(
                    str(name), program.predicates, f"they declare {', '.join(program.predicates)}"
                ),
            )
        tables = {name: Table(data[name], program.predicates[name]) for name in data}
        examples, evidence, soft = Symbols(), Evidence([]), self.model.spec.dialect in SOFT_EVIDENCE
        example_indices = {name: table.encode_examples(examples) for name, table in tables.items()}
        evidence.examples = examples.names or ["tables"]
        for name, table in tables.items():
            columns = [table.encode_column(column, evidence.symbols) for column in table.arguments]
            rows, values = (
                np.column_stack([example_indices[name], *columns]),
                table.parse_values(soft),
            )
            if table.example is None:  # it holds in every example
                rows, values = np.tile(rows, (n := len(evidence.examples), 1)), np.tile(values, n)
                rows[:, 0] = np.repeat(np.arange(n), len(table.frame))
            add_facts(evidence, table.declaration, rows, values)
        return self.build_observed_task(evidence, training)

    def decode_results(
        self, task: Task, solution: Any, marginals: Any, request: InferenceRequest
    ) -> list[Any]:
        if not request.assemble:
            return super().decode_results(task, solution, marginals, request)
        statuses = create_empty_predictions(task.evidence.examples, solution, marginals)
        results = [_EncodedResult(each, {}, task.evidence.symbols.names) for each in statuses]
        for name in task.query:
            tables = build_atom_table(task, name, solution, marginals).split_by_example(
                len(results)
            )
            for result, table in zip(results, tables, strict=True):
                result.tables[name] = table
        return results

    def assemble_output(
        self, data: Tables, results: list[_EncodedResult], request: InferenceRequest
    ) -> Tables:
        predicates = self.model.program.predicates
        tables = {name: Table(frame, predicates[name]) for name, frame in data.items()}
        originals: dict[str | None, dict[str, Any]] = {}  # by type; None for examples
        for table in tables.values():
            columns: dict[Any, str | None] = dict(
                zip(table.arguments, table.declaration.types, strict=True)
            )
            if table.example is not None:
                columns[table.example] = None
            for column, type_name in columns.items():
                values_by_name = {
                    format_cell(value): value for value in table.frame[column].unique()
                }
                originals.setdefault(type_name, {}).update(values_by_name)
        statuses, symbol_names = [result.status for result in results], results[0].symbol_names
        example_ids = [status.id for status in statuses]
        frames = {}
        for name in results[0].tables:
            declaration = predicates.get(name) or Declaration(name, ())  # a queried formula
            headings = get_column_names(declaration)
            if name in tables and any(isinstance(c, str) for c in tables[name].arguments):
                headings = tables[name].arguments
            atom_tables = [result.tables[name] for result in results]
            rows = np.concatenate([table.rows for table in atom_tables])
            series = [
                _decode_column(codes, symbol_names, originals.get(type_name, {})).rename(heading)
                for codes, type_name, heading in zip(
                    rows.T[1:], declaration.types, headings, strict=True
                )
            ]
            if None in originals:
                indices = np.repeat(np.arange(len(results)), [len(t.rows) for t in atom_tables])
                series.insert(
                    0, _decode_column(indices, example_ids, originals[None]).rename("example")
                )
            if request.marginals:
                probabilities = np.concatenate([table.probabilities for table in atom_tables])
                series.append(pd.Series(probabilities, name="probability"))
            if request.map_state and request.marginals:
                series.append(
                    pd.Series(np.concatenate([t.is_true for t in atom_tables]), name="truth")
                )
            frames[name] = (
                pd.concat(series, axis=1) if series else pd.DataFrame(index=range(len(rows)))
            )
            frames[name].attrs = _merge_statuses(statuses, request)
        return frames


def _decode_column(
    codes: NDArray[np.integer], names: Sequence[str], originals: Mapping[str, Any]
) -> pd.Series:
    """Return the constants of `codes` with the Python values that they had in the input.

    Constants that only the model has become integers, unless the input has strings of that type.
    """
    if not len(codes):  # the input's dtype, so that the result can be merged with it
        return pd.Series(list(originals.values()) or [""]).iloc[:0]
    indices, distinct_codes = pd.factorize(codes)
    distinct = [names[code] for code in distinct_codes.tolist()]
    new = [name for name in distinct if name not in originals]
    are_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in new)
    if new and are_integers and not any(isinstance(value, str) for value in originals.values()):
        originals = {**originals, **{name: int(name) for name in new}}
    return pd.Series(
        pd.Series([originals.get(name, name) for name in distinct]).array.take(indices)
    )


def _merge_statuses(statuses: list[Prediction], request: InferenceRequest) -> dict[str, Any]:
    """Return the `attrs` of a result that covers all the examples of `statuses`."""
    attrs: dict[str, Any] = {}
    if request.map_state:
        attrs["optimal"] = all(status.optimal for status in statuses)
        attrs["gap"] = sum(status.gap for status in statuses)
        if any(status.thresholded for status in statuses):
            attrs["thresholded"] = True
    if request.marginals:
        attrs["exact"] = all(status.exact for status in statuses)
        attrs["converged"] = all(status.converged for status in statuses)
        attrs["inference_methods"] = merge_inference_methods(
            status.inference_methods for status in statuses
        )
    return attrs
