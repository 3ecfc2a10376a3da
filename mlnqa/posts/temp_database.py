"""Temporary on-disk storage that bounds memory use."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from mlnqa.errors import LimitError


@contextmanager
def open_temp_database(schema: str) -> Iterator[sqlite3.Connection]:
    """Yield a temporary SQLite database with `schema`. It spills to disk and is deleted on
    close.
    """
    # A worker pool may advance a reader from another thread, but never concurrently.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema}")
        try:
            yield database
        except sqlite3.OperationalError as error:
            hint = "set TMPDIR to a directory with space for a copy of the input"
            raise LimitError(f"cannot write the temporary database: {error}", hint=hint) from None
