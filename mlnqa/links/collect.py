"""Incremental construction of an `Activity` from chunks of rows."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlnqa.errors import DataError, MlnqaWarning, Span
from mlnqa.links.activity import Activity
from mlnqa.links.collisions import split_reused_ids
from mlnqa.links.times import BAD_TIME, NO_TIME, TimeColumn
from mlnqa.posts.normalization import clean_author, clean_id, clean_key
from mlnqa.posts.options import ReaderOptions
from mlnqa.utils.arrays import IntArray
from mlnqa.utils.csv_escape import unescape_cell

CHUNK_ROW_COUNT = 250_000  # rows held as text at a time

Row = tuple[int, Sequence[Any]]  # a line, and its cells


def iter_chunks(rows: Iterator[Row], columns: Mapping[str, int]) -> Iterator[pd.DataFrame]:
    """Yield DataFrames of the cells at the indices `columns`, indexed by line number."""
    while True:
        lines: list[int] = []
        cells: dict[str, list[Any]] = {name: [] for name in columns}
        # Small batches keep few row objects alive, which reduces garbage collection time.
        while len(lines) < CHUNK_ROW_COUNT and (
            batch := list(islice(rows, min(CHUNK_ROW_COUNT, 256)))
        ):
            line_numbers, records = zip(*batch, strict=True)
            lines += line_numbers
            for name, position in columns.items():
                cells[name] += map(itemgetter(position), records)
        if not lines:
            return
        arrays = {name: np.fromiter(values, object) for name, values in cells.items()}
        yield pd.DataFrame(arrays, np.array(lines), dtype=object)


def _parse_question_id(text: str) -> str:
    if key := clean_key(text):
        return key
    raise ValueError("the row has no question id")


def _parse_user_name(text: str) -> str | None:
    clean_key(text)  # rejects a rounded id
    return clean_author(text)


class _StringEncoder:
    """Dictionary encoder: codes follow first appearance, and -1 is a missing value."""

    def __init__(self, clean: Callable[[str], str | None]) -> None:
        self._clean = clean
        self._codes: dict[str, int] = {}

    def add(
        self, column: pd.Series, reject: Callable[[int, str], None], prefix: str = ""
    ) -> IntArray:
        """Encode `column`; call `reject(index, message)` where `clean` raises ValueError."""
        codes, values = pd.factorize(column)
        texts = [*map(str, values.tolist()), *[""] * bool((codes < 0).any())]
        codes %= max(len(texts), 1)
        known, indices, errors = self._codes, [], {}
        for code, text in enumerate(texts):
            try:
                # Most ids are plain digits, and cleaning millions would take most of the time.
                name = (
                    text if text.isdigit() and text.isascii() else self._clean(unescape_cell(text))
                )
            except ValueError as error:
                name, errors[code] = None, str(error)
            indices.append(-1 if name is None else known.setdefault(prefix + name, len(known)))
        for row in np.flatnonzero(np.isin(codes, list(errors))):
            reject(column.index[row], errors[codes[row]])
        return np.array(indices, np.int32)[codes]

    def get_names(self) -> NDArray[np.object_]:
        return np.array(list(self._codes), dtype=object)

    def sort_codes(self, codes: IntArray) -> tuple[IntArray, NDArray[np.object_]]:
        """Return `codes` re-encoded in name order, and the sorted names."""
        names = list(self._codes)
        order = np.array(sorted(range(len(names)), key=names.__getitem__), np.int32)
        return np.argsort(order).astype(np.int32)[codes], self.get_names()[order]


class ActivityBuilder:
    def __init__(self, reading: ReaderOptions) -> None:
        self._reading = reading
        self._questions = _StringEncoder(_parse_question_id)
        self._users = _StringEncoder(_parse_user_name)
        self._categories = _StringEncoder(clean_id)
        self._parts: list[tuple[IntArray, ...]] = []
        self._undated_count = 0
        self._source_names: list[str] = []  # by part
        self.sites: dict[str, str] = {}  # as in `Activity`, like the next
        self.creation_dates: dict[str, str] = {}

    def add(
        self, chunks: Iterable[pd.DataFrame], get_span: Callable[[int], Span], site: str = ""
    ) -> None:
        """Add the rows of one source. `get_span` maps a chunk index to its source location.

        A non-empty `site` prefixes question ids and user names, and is the default category.
        """

        def reject(index: int, message: str) -> None:
            self._reading.reject(DataError(message, get_span(int(index))))

        prefix = site and f"{site}:"
        time_column, encoded_chunks = TimeColumn(), []
        for chunk in chunks:
            user = self._users.add(chunk["user"], reject, prefix)
            chunk = chunk[user >= 0]  # an empty row, or a deleted user
            category = chunk.get("category", pd.Series(site, chunk.index))
            time_column.add(chunk["time"])
            encoded_chunks.append(
                (
                    self._questions.add(chunk["question"], reject, prefix),
                    user[user >= 0],
                    self._categories.add(category, reject),
                    chunk.index.to_numpy(),
                )
            )
        if not encoded_chunks:
            return
        question, user, category, index = map(np.concatenate, zip(*encoded_chunks, strict=True))
        time = time_column.finish(
            self._reading.dates, lambda row, message: reject(index[row], message)
        )
        self._undated_count += int(np.count_nonzero(time == NO_TIME))
        is_valid = (question >= 0) & (time > BAD_TIME)
        self._source_names.append(get_span(0).file)
        self._parts.append((question[is_valid], user[is_valid], time[is_valid], category[is_valid]))

    def _warn_of_shared_ids(self) -> None:
        """Sources with common question ids, no category and no common user may be two sites."""
        question_ids = self._questions.get_names()
        owner = np.full(len(question_ids), -1)  # the last source that has the question
        is_seen = np.zeros(len(self._users.get_names()), bool)
        has_no_category = self._categories.get_names() == ""
        for index, (question, user, _, category) in enumerate(self._parts):
            shared = question[(owner[question] >= 0) & has_no_category[category]]
            if len(shared) and not is_seen[user].any():
                message = (
                    f"{self._source_names[owner[shared[0]]]} and {self._source_names[index]} "
                    f"share the question id {question_ids[shared[0]]!r} but no user; "
                    "if they are different sites, give each a category column"
                )
                warnings.warn(message, MlnqaWarning, stacklevel=4)
            owner[question], is_seen[user] = index, True

    def build_activity(self) -> Activity:
        if not any(len(part[0]) for part in self._parts):
            missing, role = (
                ("a time", "time") if self._undated_count else ("a named author", "user")
            )
            hint = f"if a table has them under another name, pass --column {role}=NAME"
            raise DataError(f"found no answer with {missing}", hint=hint)
        if self._undated_count:
            count = f"{self._undated_count:,} answer{'s' * (self._undated_count > 1)}"
            warnings.warn(f"skipped {count} without a time", MlnqaWarning, stacklevel=3)
        question, user, time, category = map(np.concatenate, zip(*self._parts, strict=True))
        self._warn_of_shared_ids()
        self._parts.clear()
        user, users = self._users.sort_codes(user)
        category, categories = self._categories.sort_codes(category)
        answers = Activity(
            question,
            user,
            time,
            category,
            self._questions.get_names(),
            users,
            categories,
            self.sites,
            self.creation_dates,
        )
        return split_reused_ids(answers.take(np.argsort(time, kind="stable")))
