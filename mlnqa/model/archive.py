"""The model file: a zip archive of one JSON document and the arrays that it refers to."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from mlnqa.errors import LimitError, ModelError, Span

FORMAT, VERSION = "mlnqa-model", 1
MAX_UNPACKED_BYTES = 1 << 30
BUILT_IN_DIRECTORY = Path(__file__).resolve().parents[1] / "models"
_MANIFEST = "model.json"
_DTYPES = {np.dtype(code).newbyteorder("<").str for code in "?bBhHiIqQefd"}
# Exceptions that zipfile, json and document lookups raise on a malformed file.
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError),
)


def list_built_in_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN_DIRECTORY.glob("*.mlnqa"))}


def is_built_in_model(name: str) -> bool:
    """Return whether `name` is a built-in model that no file of that name shadows."""
    return name in list_built_in_models() and not os.path.isfile(name)


def is_model_file(path: str) -> bool:
    """Return whether `path` is a model archive. Pipes are not read."""
    with suppress(*_CORRUPTION_ERRORS):
        return os.path.isfile(path) and zipfile.Path(path, _MANIFEST).exists()
    return False


def locate_model(model: str | os.PathLike[str]) -> Path:
    built_in = list_built_in_models()
    path = Path(model) if os.path.isfile(model) else built_in.get(os.fspath(model))
    if path is None:
        hint = f"the built-in models are {', '.join(built_in)}" if built_in else ""
        raise ModelError("there is no such model", Span(os.fspath(model)), hint)
    return path


def write_document(document: dict[str, Any], stream: IO[bytes]) -> None:
    """Write `document` to `stream` as a zip archive, deterministically."""
    members: dict[str, bytes] = {}
    arrays: list[dict[str, Any]] = []

    def extract_arrays(node: Any, path: list[str | int]) -> Any:
        if isinstance(node, dict):
            return {key: extract_arrays(child, [*path, key]) for key, child in node.items()}
        if isinstance(node, list) and not all(type(child) is str for child in node):
            return [extract_arrays(child, [*path, index]) for index, child in enumerate(node)]
        if not isinstance(node, np.ndarray):
            return node
        array = node.astype(node.dtype.newbyteorder("<"), copy=False)
        members[f"arrays/{len(arrays)}"] = array.tobytes()
        arrays.append({"path": path, "dtype": array.dtype.str, "shape": array.shape})
        return None

    manifest = {"format": FORMAT, "version": VERSION, "model": extract_arrays(document, [])}
    members = {_MANIFEST: json.dumps(manifest | {"arrays": arrays}).encode(), **members}
    _check_size(sum(map(len, members.values())), None)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_document(path: Path) -> dict[str, Any]:
    span = Span(str(path))
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _check_size(sum(member.file_size for member in members), span)
        if any(member.compress_type > zipfile.ZIP_DEFLATED for member in members):
            raise ValueError("unknown compression")
        manifest = json.loads(_read_member(archive, _MANIFEST))
        if manifest["format"] != FORMAT:
            raise ValueError("unknown format")
        if manifest["version"] > VERSION:
            raise ModelError("a later release of mlnqa wrote this model", span, "upgrade mlnqa")
        for index, entry in enumerate(manifest["arrays"]):
            if entry["dtype"] not in _DTYPES:
                raise ValueError("unknown type of array")
            array = np.frombuffer(
                bytearray(_read_member(archive, f"arrays/{index}")), entry["dtype"]
            )
            parent = manifest["model"]
            for key in entry["path"][:-1]:
                parent = parent[key]
            parent[entry["path"][-1]] = array.reshape(entry["shape"])
        return manifest["model"]


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert read and decode errors in the block to a `ModelError` for `path`."""
    span = Span(str(path))
    try:
        yield
    except PermissionError as error:
        raise ModelError(f"cannot read the model: {error.strerror}", span) from None
    except _CORRUPTION_ERRORS as error:
        hint = "give a rule file with --rules, or to Model" if path.suffix == ".mln" else ""
        raise ModelError("this is not an mlnqa model, or it is damaged", span, hint) from error


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)  # bounded by the declared size


def _check_size(size: int, span: Span | None) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise LimitError(
            f"a model may hold {MAX_UNPACKED_BYTES >> 20} MB, and this has {size >> 20} MB", span
        )
