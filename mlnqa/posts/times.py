"""Parse timestamps. The default time zone is UTC, and an ambiguous date is an error."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

from mlnqa.posts.normalization import is_missing, quote_value

ORDERS = ("dmy", "mdy", "ymd")

_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e\+?\d+)?", re.IGNORECASE)
_COMPACT_TIMESTAMP = re.compile(
    r"(19|20)\d{6}(\d{4}|\d{6})?"
)  # 20240131, 202401310900, 20240131090000
SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119; as seconds, all within one day of 1970
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_ZONES = {"JST": 9, "KST": 9, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}
_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\([月火水木金土日]\)|[月火水木金土日]曜日?", " "),
        (r"(\d{4})年\s*(\d+)月\s*(\d+)日", r"\1-\2-\3 "),
        (r"(\d+)時(?:(\d+)分)?(?:(\d+)秒)?", lambda m: f"{m[1]}:{m[2] or 0:0>2}:{m[3] or 0:0>2}"),
        (r"午前\s*([\d:]+)", r"\1 AM"),
        (r"午後\s*([\d:]+)", r"\1 PM"),
        (r"(?:GMT|UTC)(?=[+-]\d)", " "),  # dateutil inverts the sign of GMT+9
    )
]


class AmbiguousDateError(ValueError):
    """The order of day, month and year cannot be determined."""


def parse_time(value: Any, order: str | None = None) -> datetime | None:
    """Return `value` as an aware datetime, or None if empty. Raise `ValueError` if invalid."""
    if value is None or value != value:
        return None
    try:
        time = value if isinstance(value, datetime) else _parse_text(str(value), order)
        if time is not None and time.utcoffset() is None:
            time = time.replace(tzinfo=UTC)
    except AmbiguousDateError:
        raise
    except ValueError, ArithmeticError, OSError:
        raise ValueError(f"{quote_value(value)} is not a date with a year, month and day") from None
    return time


def infer_date_order(values: Iterable[Any]) -> str | None:
    """Return the only date order under which all `values` are valid, or None."""
    orders = set(ORDERS)
    for value in values:
        match = _NUMERIC_DATE.search(unicodedata.normalize("NFKC", str(value)))
        orders &= set((match and _list_candidate_dates(match)) or ORDERS)
    return orders.pop() if len(orders) == 1 else None


class TimestampParser:
    """Parses one source's timestamps. The first ambiguous date triggers a scan of `times`."""

    def __init__(self, order: str | None = None, times: Callable[[], Iterable[Any]] = tuple):
        self._order, self._times = order, times

    def __call__(self, value: Any) -> datetime | None:
        try:
            return parse_time(value, self._order)
        except AmbiguousDateError:
            self._order, self._times = infer_date_order(self._times()), tuple
            return parse_time(value, self._order)


def _parse_text(text: str, order: str | None) -> datetime | None:
    if text[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    text = unicodedata.normalize("NFKC", text).replace("\0", "").strip()
    if is_missing(text):
        return None
    if len(text) > 100:
        raise ValueError
    if _NUMBER.fullmatch(text) and not _COMPACT_TIMESTAMP.fullmatch(text):
        return _parse_number(float(text))
    if match := _NUMERIC_DATE.search(text):
        text = f"{text[: match.start()]}{_resolve_date(match, order)}{text[match.end() :]}"
    for pattern, replacement in _SUBSTITUTIONS:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return _parse_free_form(text)


def _parse_number(number: float) -> datetime:
    if SPREADSHEET_DAYS[0] <= number < SPREADSHEET_DAYS[1]:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400))
    return datetime.fromtimestamp(number / 1000 if number > 1e11 else number, UTC)


def _parse_free_form(text: str) -> datetime:
    from dateutil import parser

    time = parser.parse(text, default=datetime(4, 1, 1), tzinfos=_get_zone_offset)
    # dateutil fills missing components from `default`; a second default detects them.
    if 1 in (time.day, time.month) or time.year == 4:
        second_parse = parser.parse(text, default=datetime(8, 3, 3), tzinfos=_get_zone_offset)
        if second_parse != time:
            raise ValueError
    return time


def _get_zone_offset(name: str | None, offset: int | None) -> int | None:
    if offset is not None or name is None:
        return offset
    if name not in _ZONES:
        raise ValueError
    return _ZONES[name] * 3600


def _list_candidate_dates(match: re.Match[str]) -> dict[str, date]:
    readings = {}
    for order in ORDERS:
        part = dict(zip(order, match.group(1, 3, 4), strict=True))
        year = int(part["y"])
        if len(part["y"]) == 2:
            year += 1900 if year >= 69 else 2000
        if year > 1000:
            with suppress(ValueError):
                readings[order] = date(year, int(part["m"]), int(part["d"]))
    return readings


def _resolve_date(match: re.Match[str], order: str | None) -> date:
    readings = _list_candidate_dates(match)
    dates = {day for name, day in readings.items() if order in (None, name)}
    if len(dates) > 1:
        choices = " or ".join(f"{day} (--dates {name})" for name, day in readings.items())
        raise AmbiguousDateError(f"the date {match[0]} is ambiguous: it could be {choices}")
    if not dates:
        raise ValueError
    return dates.pop()
