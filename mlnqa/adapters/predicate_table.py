"""Column matching and value parsing for the DataFrame of one predicate."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from mlnqa.errors import DataError
from mlnqa.logic.evidence import Symbols
from mlnqa.logic.syntax import Declaration

_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "?": np.nan, "": np.nan}


class Table:
    """A DataFrame with a column per argument, and optional example and truth columns."""

    def __init__(self, raw_data: Any, declaration: Declaration) -> None:
        self.declaration = declaration
        self.frame = _convert_to_frame(raw_data, declaration)
        arity = len(declaration.types)
        matched = _match_argument_columns(list(self.frame.columns), declaration)
        unmatched = [column for column in self.frame.columns if column not in matched.values()]
        self.example = _pop_column(unmatched, "example")
        self.truth = _pop_column(unmatched, "truth")
        if self.truth is None and len(matched) + len(unmatched) > arity:
            self.truth = _pop_column(unmatched, "value", declaration.name)
        if len(matched) + len(unmatched) != arity or (
            declaration.real and len(self.frame) and self.truth is None
        ):
            truth_hint = "'value'" if declaration.real else "optionally 'truth'"
            raise DataError(
                f"the table of {declaration.name} has the columns {list(self.frame.columns)}",
                hint=f"it needs one per argument ({', '.join(declaration.types)}), {truth_hint}, "
                "and optionally 'example'",
            )
        self.arguments = [
            matched[position] if position in matched else unmatched.pop(0)
            for position in range(arity)
        ]

    def encode_column(self, column: Any, symbols: Symbols) -> np.ndarray:
        values, predicate = self.frame[column], self.declaration.name
        try:
            codes, distinct = pd.factorize(values)
        except TypeError:
            message = f"the column '{column}' of {predicate} holds lists or other collections"
            raise DataError(message, hint="give each item a row, with DataFrame.explode") from None
        for index in values.index[codes < 0][:1]:
            raise DataError(
                f"row {index} of {predicate} has a missing value in the column '{column}'"
            )
        return symbols.encode([format_cell(value) for value in distinct])[codes]

    def encode_examples(self, examples: Symbols) -> np.ndarray:
        if self.example is None:
            return np.zeros(len(self.frame), np.int32)
        return self.encode_column(self.example, examples)

    def parse_values(self, soft: bool) -> np.ndarray:
        if self.truth is None:
            return np.ones(len(self.frame))
        parsed = raw_data = self.frame[self.truth]
        if not pd.api.types.is_numeric_dtype(raw_data):
            parsed = raw_data.map(
                lambda value: _TRUTH_VALUES.get(str(value).strip().lower(), value)
            )
        values = pd.to_numeric(parsed, errors="coerce").to_numpy(float, na_value=np.nan)
        is_valid = np.isfinite(values) if self.declaration.real else np.isin(values, (0, 1))
        if soft:
            is_valid |= (values > 0) & (values < 1)
        if self.declaration.hidden:
            is_valid |= parsed.isna().to_numpy()
        for index, value in raw_data[~is_valid].head(1).items():
            expected = "a number" if self.declaration.real else "true or false"
            raise DataError(f"row {index} of {self.declaration.name} has {value!r}, not {expected}")
        return values


def get_column_names(declaration: Declaration) -> list[str]:
    """Return each argument's declared name, or its type if it is unnamed."""
    pairs = zip_longest(declaration.names, declaration.types)
    return _number_duplicates([name or type_name for name, type_name in pairs])


def _number_duplicates(names: Sequence[str]) -> list[str]:
    return [
        f"{name}{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def format_cell(value: Any) -> str:
    """Return `value` as a constant. 1.0 becomes "1": missing values make pandas use floats."""
    is_integer = isinstance(value, (float, np.floating)) and float(value).is_integer()
    return str(int(value) if is_integer else value)


def _convert_to_frame(raw_data: Any, declaration: Declaration) -> pd.DataFrame:
    """Convert a DataFrame, Series or list of rows. Index levels of arguments become columns."""
    if not isinstance(raw_data, pd.DataFrame | pd.Series | list):
        raise DataError(f"the table of {declaration.name} must be a DataFrame or a list of rows")
    frame = pd.DataFrame(raw_data, dtype=object if isinstance(raw_data, list) else None)
    if not frame.columns.is_unique:
        raise DataError(f"the table of {declaration.name} has duplicate column names")
    present = set(map(_normalize_heading, frame.columns))
    type_headings = _number_duplicates(declaration.types)
    expected = {
        "example",
        *map(_normalize_heading, (*get_column_names(declaration), *type_headings)),
    }
    lacks_columns = len(present - {"example", "truth"}) < len(declaration.types)
    levels = [
        name
        for name in frame.index.names
        if name is not None and _normalize_heading(name) not in present
        if lacks_columns or {_normalize_heading(name), _strip_id_suffix(name)} & expected
    ]
    frame = frame.reset_index(levels) if levels else frame
    return frame if len(frame.columns) else pd.DataFrame(columns=get_column_names(declaration))


def _match_argument_columns(columns: list[Any], declaration: Declaration) -> dict[int, Any]:
    """Map argument indices to the `columns` that match them by name.

    Either every argument has a column of its name, or only arguments of a unique type match.
    """
    by_name = {_normalize_heading(column): column for column in columns}
    for names in (get_column_names(declaration), _number_duplicates(declaration.types)):
        normalized = list(map(_normalize_heading, names))
        if len(by_name.keys() & normalized) == len(declaration.types):
            return dict(enumerate(map(by_name.get, normalized)))
    by_name = {_strip_id_suffix(column): column for column in columns} | by_name
    types = list(map(_normalize_heading, declaration.types))
    return {
        position: by_name[name]
        for position, name in enumerate(types)
        if name in by_name and types.count(name) == 1
    }


def _pop_column(columns: list[Any], *names: str) -> Any:
    """Remove from `columns` and return the first match of `names`, or None."""
    for name in map(_normalize_heading, names):
        for column in columns:
            if _normalize_heading(column) == name:
                columns.remove(column)
                return column
    return None


def _normalize_heading(heading: Any) -> str:
    return str(heading).strip().lower()


def _strip_id_suffix(heading: Any) -> str:
    return re.sub(r"[_ ]id$", "", _normalize_heading(heading))
