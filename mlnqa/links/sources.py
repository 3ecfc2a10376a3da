"""Activity from thread files, Stack Exchange dumps, tables, DataFrames and threads."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from mlnqa.errors import DataError, Span, UsageError
from mlnqa.links.activity import Activity
from mlnqa.links.collect import ActivityBuilder, Row, iter_chunks
from mlnqa.links.sites import assign_site_names, sample_creation_dates
from mlnqa.links.table import (
    convert_to_thread_options,
    find_thread_tables,
    iter_frame_chunks,
    iter_table_chunks,
)
from mlnqa.posts import ReaderOptions, Thread, find_data_files, read_threads
from mlnqa.posts.files import detect_format, make_span, spool_input
from mlnqa.posts.normalization import clean_id
from mlnqa.posts.readers.stackexchange import ANSWER, get_row_author, iter_post_rows

_COLUMN_INDICES = {"question": 0, "user": 1, "time": 2, "category": 3}


def read_activity(data: Any, **options: Any) -> Activity:
    """Read the answers in `data`: paths, a DataFrame, threads, or a list of these.

    Every reply with a named author counts, whatever its label. `options` are those of
    `mlnqa.posts.read_threads`; `columns` takes the roles question, user, time and category.
    """
    if isinstance(data, Activity):
        return data
    options.setdefault("max_replies", None)
    reading = ReaderOptions(**options)
    builder = ActivityBuilder(reading)
    single = isinstance(data, str | PathLike | pd.DataFrame) or not isinstance(data, Iterable)
    paths: list[str | PathLike[str]] = []
    frames: list[pd.DataFrame] = []

    def threads() -> Iterator[Thread]:
        for item in [data] if single else data:
            if isinstance(item, Thread):
                yield item
            elif isinstance(item, pd.DataFrame):
                frames.append(item)
            elif isinstance(item, str | PathLike):
                paths.append(item)
            else:
                kind = type(item).__name__
                raise UsageError(f"expected paths, DataFrames or threads, got {kind}")

    _add_threads(builder, threads())
    for frame in frames:
        builder.add(iter_frame_chunks(frame, reading), lambda row: Span(f"DataFrame.iloc[{row}]"))
    with ExitStack() as stack:
        files = [stack.enter_context(spool_input(file)) for file in find_data_files(paths)]
        _add_files(builder, files, reading)
    return builder.build_activity()


def _add_files(builder: ActivityBuilder, files: list[Path], reading: ReaderOptions) -> None:
    formats = {file: detect_format(file, reading.encoding) for file in files}
    dumps = [file for file in files if formats[file] == "stackexchange"]
    sites = assign_site_names(dumps)
    builder.sites = {str(dump.resolve()): site for dump, site in sites.items()}
    if len(dumps) == len(files) == 1:
        builder.creation_dates = sample_creation_dates(dumps[0], reading.encoding)
    thread_table_paths = find_thread_tables(
        [file for file in files if formats[file] == "table"], reading
    )
    thread_files = []
    for file in files:
        if file in dumps:
            site = sites.get(file, "")
            chunks = iter_chunks(_iter_dump_rows(file, reading, site), _COLUMN_INDICES)
            builder.add(chunks, partial(make_span, file), site)
        elif formats[file] == "table" and file not in thread_table_paths:
            builder.add(iter_table_chunks(file, reading), partial(make_span, file))
        else:
            thread_files.append(file)
    if thread_files:
        _add_threads(
            builder, read_threads(thread_files, **vars(convert_to_thread_options(reading)))
        )


def _iter_dump_rows(path: Path, reading: ReaderOptions, site: str) -> Iterator[Row]:
    for line, row in iter_post_rows(path, reading.encoding):
        if "PostTypeId" not in row:
            hint = "pass the dump's Posts.xml file"
            reading.reject(DataError("the row has no PostTypeId", make_span(path, line), hint))
        elif clean_id(row["PostTypeId"]) == ANSWER:
            yield line, (row.get("ParentId"), get_row_author(row), row.get("CreationDate"), site)


def _add_threads(builder: ActivityBuilder, threads: Iterable[Thread]) -> None:
    builder.add(
        iter_chunks(_iter_reply_rows(threads), _COLUMN_INDICES), lambda n: Span(f"thread #{n}")
    )


def _iter_reply_rows(threads: Iterable[Thread]) -> Iterator[Row]:
    """Threads with one id are distinct if their questions differ in author or time."""
    first_hashes: dict[str, int] = {}
    for number, thread in enumerate(threads, 1):
        key = thread.id or f"thread #{number}"
        author, time = thread.question.author, thread.question.time
        if first_hashes.setdefault(key, hash((author, time))) != hash((author, time)):
            key = f"{key} ({author}, {time})"
        for reply in thread.replies:
            yield number, (key, reply.author, reply.time, thread.category)
