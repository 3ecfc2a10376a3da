"""Timestamp columns: ISO 8601 and numbers are vectorized; `mlnqa.posts` parses the rest."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from mlnqa.errors import UsageError
from mlnqa.links.activity import to_microseconds
from mlnqa.posts.times import SPREADSHEET_DAYS, TimestampParser, parse_time
from mlnqa.utils.arrays import IntArray

NO_TIME = np.iinfo(np.int64).min  # also pandas' NaT
BAD_TIME = NO_TIME + 1

# Numbers that all lie in one of these ranges are dates: a spreadsheet's, or such as 20240131.
_DATE_NUMBERS = (SPREADSHEET_DAYS, (19e6, 21e6), (19e10, 21e10), (19e12, 21e12))


def parse_cutoff(value: str | date, order: str | None = None) -> datetime:
    try:
        timestamp = parse_time(value, order)
    except ValueError as error:
        raise UsageError(
            str(error), hint="use a format such as 2024-01-31 or 2024-01-31T09:00Z"
        ) from None
    if timestamp is None:
        raise UsageError(f"{value!r} is not a date")
    return timestamp


class TimeColumn:
    """Chunked parser. The numeric unit and date order are inferred from the whole column."""

    def __init__(self) -> None:
        self._times: list[IntArray] = []
        self._unparsed: list[pd.Series] = []  # what is not ISO 8601, indexed by row
        self._row_count = 0

    def add(self, values: pd.Series) -> None:
        values = values.set_axis(range(self._row_count, self._row_count + len(values)))
        self._row_count += len(values)
        times = np.full(len(values), NO_TIME)
        if pd.api.types.is_datetime64_any_dtype(values):
            times = _parse_iso_times(values)
        elif not pd.api.types.is_numeric_dtype(values):
            # pandas also takes "2014", "2014-03" and "now" for ISO 8601.
            heads = values.to_numpy("U8").view("U1").reshape(-1, 8)
            iso = (heads[:, 4] == "-") & (heads[:, 7] == "-")
            times[iso] = _parse_iso_times(values[iso])
        self._times.append(times)
        unparsed = values[(times == NO_TIME) & values.notna()]
        if len(unparsed):
            try:
                self._unparsed.append(unparsed.replace("", None).astype(float).dropna())
            except ValueError, TypeError:
                self._unparsed.append(unparsed)

    def finish(self, order: str | None, reject: Callable[[int, str], None]) -> IntArray:
        """Return microseconds by row: `NO_TIME` if missing, `BAD_TIME` if `reject` was called."""
        times = np.concatenate(self._times)
        if not self._unparsed:
            return times
        unparsed = pd.concat(self._unparsed)
        if unparsed.dtype == float and len(unparsed) and (unit := _infer_unit(unparsed)):
            times[unparsed.index] = (unparsed * unit).round()
            return times
        codes, values = pd.factorize(unparsed)
        parser, errors = TimestampParser(order, lambda: values), {}
        parsed = np.full(len(values), NO_TIME)
        for code, value in enumerate(values.tolist()):
            try:
                if timestamp := parser(_normalize_number(value)):
                    parsed[code] = to_microseconds(timestamp)
            except ValueError as error:
                parsed[code], errors[code] = BAD_TIME, str(error)
                if len(errors) == 1:  # unless bad rows are skipped, this ends the work
                    reject(int(unparsed.index[np.argmax(codes == code)]), str(error))
        for index in np.flatnonzero(parsed[codes] == BAD_TIME)[1:]:
            reject(int(unparsed.index[index]), errors[codes[index]])
        times[unparsed.index] = parsed[codes]
        return times


def _parse_iso_times(values: pd.Series) -> IntArray:
    times = pd.to_datetime(values, format="ISO8601", utc=True, errors="coerce", cache=False)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]").view(np.int64)


def _infer_unit(numbers: pd.Series) -> float | None:
    """Return microseconds per unit of `numbers`, or None if they encode calendar dates."""
    low, high = numbers.min(), numbers.max()
    if any(start <= low and high < end for start, end in _DATE_NUMBERS):
        return None
    return next((unit for unit in (1e6, 1e3, 1, 1e-3) if max(-low, high) * unit < 1e16), None)


def _normalize_number(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
