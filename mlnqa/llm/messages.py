"""Chat requests, their responses, and the error for a request without a valid response."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlnqa.errors import ModelError, Span


class InvalidResponseError(ModelError):
    """One request has no valid response. Other requests to the endpoint may still succeed."""


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[Mapping[str, str]]
    max_tokens: int
    schema: Mapping | None = None  # a strict JSON Schema; some servers ignore it
    logprobs: bool = False  # the first token decides, so truncated text is also parsed
    span: Span | None = None  # the location that errors report


@dataclass(frozen=True)
class ChatResponse:
    text: str
    top_logprobs: Mapping[str, float] | None = None  # by alternative for the first token
