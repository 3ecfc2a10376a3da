"""The disk cache of chat responses: one JSON file for each request."""

import hashlib
import json
import os
from pathlib import Path
from tempfile import NamedTemporaryFile

from mlnqa.llm.messages import ChatRequest, ChatResponse
from mlnqa.llm.settings import Settings
from mlnqa.utils.atomic_write import report_write_errors


def get_entry_path(settings: Settings, request: ChatRequest) -> Path:
    key = [settings.endpoint, settings.model, list(request.messages)]
    digest = _hash_json([*key, request.max_tokens, request.schema, request.logprobs])
    return settings.cache_directory / digest[:2] / f"{digest[2:]}.json"


def read_entry(path: Path) -> ChatResponse | None:
    """Return the response at `path`, or None if the entry is absent or damaged."""
    try:
        checksum, fields = json.loads(path.read_bytes())
        return ChatResponse(*fields) if checksum == _hash_json(fields) else None
    except OSError, ValueError, TypeError, RecursionError:
        return None


def create_entry_directory(path: Path) -> None:
    """Create the cache directory and the subdirectory of `path`, accessible only to the user."""
    with report_write_errors(path.parent.parent):
        for directory in (path.parent.parent, path.parent):
            directory.mkdir(0o700, parents=True, exist_ok=True)


def write_entry(path: Path, response: ChatResponse) -> None:
    """Write `response` to `path` atomically, with mode 0600."""
    fields = [response.text, response.top_logprobs]
    with (
        report_write_errors(path),
        NamedTemporaryFile("w", dir=path.parent, delete_on_close=False) as file,
    ):
        json.dump([_hash_json(fields), fields], file)
        file.close()
        os.replace(file.name, path)


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=dict).encode()).hexdigest()
