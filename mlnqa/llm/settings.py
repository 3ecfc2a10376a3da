"""The resources and the environment variable that configure a chat endpoint."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mlnqa.errors import ModelError, UsageError
from mlnqa.utils.terminal import format_single_line

API_KEY_VARIABLE = "MLNQA_API_KEY"
REQUIRED_RESOURCES = ("llm_endpoint", "llm_model")
OPTIONAL_RESOURCES = ("llm_cache", "llm_concurrency", "llm_timeout")
_MIN_SECRET_LENGTH = 8  # a shorter key is a placeholder such as "ollama", which text may contain
_MAX_EXCERPT_LENGTH = 300


@dataclass(frozen=True)
class Settings:
    endpoint: str
    model: str
    concurrency: int
    timeout: float
    cache_directory: Path
    api_key: str = field(repr=False)

    def redact_key(self, text: str) -> str:
        is_secret = len(self.api_key) >= _MIN_SECRET_LENGTH
        return text.replace(self.api_key, "[key]") if is_secret else text

    def format_excerpt(self, server_text: str) -> str:
        """Return `server_text` for a message: one short line, without the key or control codes."""
        line = format_single_line(
            server_text.replace(self.api_key, "[key]") if self.api_key else server_text
        )
        return line if len(line) <= _MAX_EXCERPT_LENGTH else f"{line[:_MAX_EXCERPT_LENGTH]}..."


def read_settings(resources: Mapping[str, Any]) -> Settings:
    """Validate the `llm_` entries of `resources`, and read the key from the environment."""
    endpoint, model = (str(resources.get(name) or "").strip() for name in REQUIRED_RESOURCES)
    if not endpoint or not model:
        raise ModelError(
            f"the resource '{'llm_model' if endpoint else 'llm_endpoint'}' is missing or empty",
            hint="pass --resource llm_endpoint=URL --resource llm_model=NAME, or resources={...}",
        )
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if re.search(r"""[^!-~]|["'\\]""", api_key):
        raise UsageError(
            f"{API_KEY_VARIABLE} contains whitespace, a quote, a backslash or a non-ASCII character"
        )
    cache_home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    settings = Settings(
        endpoint.rstrip("/").removesuffix("/chat/completions"),
        model,
        _read_number(resources, "llm_concurrency", default=4, maximum=256),
        _read_number(resources, "llm_timeout", default=300.0, maximum=86_400),
        Path(resources.get("llm_cache") or Path(cache_home, "mlnqa", "llm")).expanduser(),
        api_key,
    )
    # These messages omit the URL, which may contain a credential.
    if re.search("[@?#]", endpoint) or settings.redact_key(endpoint) != endpoint:
        raise UsageError(
            "llm_endpoint must not contain credentials, a query or a fragment",
            hint=f"set the environment variable {API_KEY_VARIABLE} to the key",
        )
    if not _is_http_url(endpoint):
        raise UsageError("llm_endpoint must be an HTTP(S) URL, such as http://localhost:8080/v1")
    return settings


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    return has_address and parts.scheme in ("http", "https") and not re.search("[^!-~]", url)


def _read_number[T: (int, float)](
    resources: Mapping[str, Any], name: str, default: T, maximum: int
) -> T:
    text = str(resources.get(name, default))
    with suppress(ValueError):
        if 0 < (value := type(default)(text)) <= maximum:
            return value
    kind = "an integer" if isinstance(default, int) else "a number"
    raise UsageError(f"{name} must be {kind} above 0 and at most {maximum}, not {text!r}")
