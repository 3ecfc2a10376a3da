"""`--history`, and which `--column` choices apply to it instead of DATA."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlnqa.errors import DataError, UsageError
from mlnqa.links import History
from mlnqa.links.table import REQUIRED_ROLES, ROLES, SYNONYMS
from mlnqa.posts import find_data_files
from mlnqa.posts.columns import match_columns, parse_column_number
from mlnqa.posts.files import detect_format
from mlnqa.posts.readers.csv.layout import find_layout

_PREFIX = "history."


def read_history(
    paths: Sequence[str], data: Sequence[str], params: Mapping[str, Any]
) -> tuple[History, set[str]]:
    """Return the history, and the keys of `--column` that do not apply to `data`."""
    read_options = {name: params.get(name) for name in ("encoding", "dates")}
    columns = params.get("columns") or {}
    history_keys = {key for key in columns if key == "user" or key.startswith(_PREFIX)}
    selected = {key.removeprefix(_PREFIX): columns[key] for key in history_keys}
    remaining = {key: value for key, value in columns.items() if key not in history_keys}
    if remaining and set(_list_files(paths)) <= set(_list_files(data)):
        selected = remaining | selected
    elif remaining:
        history_headers = _read_headers(paths, read_options["encoding"])
        data_headers = _read_headers(data, read_options["encoding"])
        for key, column in remaining.items():
            role = SYNONYMS.get(key, key)
            if role in selected or role not in (*REQUIRED_ROLES, "category"):
                continue
            is_number = parse_column_number(column) is not None
            if is_number:  # applies only to a role that the history requires
                is_missing = any(role not in match_columns(h, ROLES, {}) for h in history_headers)
                applies = is_missing and (role in REQUIRED_ROLES or not data_headers)
            else:
                applies = any(match_columns(h, {}, {role: column}) for h in history_headers)
            if not applies:
                continue
            selected[role] = column
            if is_number and data_headers:
                raise UsageError(
                    f"--column {key}={column} could refer to DATA or to the history",
                    hint=f"choose the history's column with --column {_PREFIX}{role}=COLUMN",
                )
            if not any(match_columns(h, {}, {key: column}) for h in data_headers):
                history_keys.add(key)
    if selected:
        read_options |= {"columns": selected, "header": params.get("header")}
    try:
        return History(list(paths), **read_options), history_keys
    except DataError as error:
        hint = error.hint and error.hint.replace("--column ", f"--column {_PREFIX}")
        raise DataError(error.message, error.span, hint) from None


def _list_files(paths: Sequence[str]) -> list[Path]:
    """Return the regular files of `paths`. A pipe can be read only once."""
    return [file.resolve() for file in find_data_files(paths) if file.is_file()]


def _read_headers(paths: Sequence[str], encoding: str | None) -> list[tuple[str, ...]]:
    tables = [file for file in _list_files(paths) if detect_format(file, encoding) == "table"]
    return [find_layout(table, ROLES, encoding=encoding).names for table in tables]
