"""Atomic replacement of output files and directories, with a guard against overwriting inputs."""

import errno
import io
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

from mlnqa.errors import UsageError
from mlnqa.utils.compression import get_content_suffix

StrPath = str | PathLike[str]

WRITE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EBADF)


@contextmanager
def open_output(
    path: StrPath | None, inputs: Iterable[StrPath] = (), binary: bool = False
) -> Iterator[IO[Any]]:
    """Yield a temporary file that replaces `path` on success. None or "-" selects stdout."""
    if path is None or str(path) == "-":
        with report_write_errors("standard output"):
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")
            yield sys.stdout.buffer if binary else sys.stdout
            sys.stdout.flush()
        return
    target = Path(path)
    _check_not_input(target, inputs)
    if target.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    mode: dict[str, Any] = (
        {"mode": "wb"} if binary else {"mode": "w", "encoding": "utf-8", "newline": ""}
    )
    # A pipe or a device cannot be replaced, nor can what /dev/stdout is redirected to.
    if (target.exists() and not target.is_file()) or str(path).startswith(("/dev/std", "/dev/fd/")):
        with report_write_errors(path), open(target, **mode) as file:
            yield file
        return
    target = target.resolve()  # replace a symbolic link's target, not the link
    temporary_path = _make_temporary_path(target)
    try:
        with report_write_errors(path):
            with open(temporary_path, **mode) as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield file
            os.replace(temporary_path, target)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


@contextmanager
def open_output_directory(
    path: StrPath, own_files: str, inputs: Iterable[StrPath] = ()
) -> Iterator[Path]:
    """Yield a temporary directory whose files replace those in `path` on success.

    Raise `UsageError` if `path` contains a name that does not match the regex `own_files`.
    """
    target = Path(path).resolve()
    _check_not_input(target, inputs)
    if target.is_file():
        raise UsageError(f"cannot create the directory {path}: it is a file")
    old = sorted(target.iterdir()) if target.exists() else []
    if other := next((file for file in old if not re.fullmatch(own_files, file.name)), None):
        raise UsageError(
            f"{path} holds other files, such as {other.name}", hint="name a new directory"
        )
    temporary_path = _make_temporary_path(target)
    try:
        with report_write_errors(path):
            temporary_path.mkdir()
            yield temporary_path
            target.mkdir(exist_ok=True)
            new = {file.name for file in temporary_path.iterdir()}
            for name in new:
                os.replace(temporary_path / name, target / name)
            for file in old:
                if file.name not in new:
                    file.unlink()
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def _check_not_input(target: Path, inputs: Iterable[StrPath]) -> None:
    """Raise `UsageError` if `target` is one of `inputs`, or a data file in an input directory."""
    if not target.exists() or target.is_char_device():
        return
    for source in map(Path, inputs):
        if source.exists() and (
            source.samefile(target) or (target.is_file() and _is_data_in(target, source))
        ):
            raise UsageError(f"{target} is also an input", hint="give the output another name")


def has_data_suffix(path: StrPath) -> bool:
    """Return whether `path` is named like a thread file, a table or evidence."""
    return get_content_suffix(path) in (".jsonl", ".ndjson", ".json", ".xml", ".csv", ".tsv", ".db")


def _is_data_in(file: Path, directory: Path) -> bool:
    return has_data_suffix(file) and file.resolve().is_relative_to(directory.resolve())


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")


@contextmanager
def report_write_errors(path: StrPath) -> Iterator[None]:
    """Convert a failure to write `path` or its temporary file into a UsageError."""
    try:
        yield
    except OSError as error:
        if name := str(error.filename or ""):
            is_write_error = name == str(path) or bool(re.search(r"\.[0-9a-f]{8}\.part\b", name))
        else:  # not a predicate's network error, nor a broken pipe, on which click exits quietly
            is_write_error = bool(error.errno) and not isinstance(
                error, ConnectionError | TimeoutError
            )
        if not is_write_error:
            raise
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
