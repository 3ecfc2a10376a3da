"""A cached, concurrent client for an OpenAI-compatible chat endpoint."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from mlnqa.errors import ModelError
from mlnqa.llm import cache
from mlnqa.llm.messages import ChatRequest, ChatResponse, InvalidResponseError
from mlnqa.llm.settings import REQUIRED_RESOURCES, read_settings
from mlnqa.llm.thread_pool import map_in_threads
from mlnqa.utils.progress import create_progress_bar

if TYPE_CHECKING:
    from mlnqa.llm.transport import Transport

__all__ = [
    "REQUIRED_RESOURCES",
    "ChatClient",
    "ChatRequest",
    "ChatResponse",
    "InvalidResponseError",
]

MAX_ATTEMPTS = 3
_MIN_RETRY_TOKENS = 1024  # a reasoning model uses tokens before its first visible one
_MAX_FEEDBACK_LENGTH = 2000  # characters of an invalid response that a retry repeats


class ChatClient:
    """Sends requests to the endpoint that `resources` names. It connects on the first miss."""

    def __init__(self, resources: Mapping[str, Any]) -> None:
        self._settings = read_settings(resources)
        self._semaphore = threading.Semaphore(self._settings.concurrency)
        self._lock = threading.Lock()
        self._transport: Transport | None = None
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_closed = True
            if self._transport:
                self._transport.close()

    def complete[T](self, request: ChatRequest, parse: Callable[[ChatResponse], T]) -> T:
        """Return `parse(response)`, from the cache if possible. Blocking and thread-safe.

        `parse` raises ValueError for a malformed response. Its message is sent to the model with
        the retry. `InvalidResponseError` is raised after `MAX_ATTEMPTS` invalid responses.
        """
        path = cache.get_entry_path(self._settings, request)
        if cached := cache.read_entry(path):
            with suppress(ValueError):
                return parse(cached)
        cache.create_entry_directory(path)
        attempt = request
        for _ in range(MAX_ATTEMPTS):
            with self._semaphore:
                response, is_truncated, refusal = self._get_transport().send_request(attempt)
            if refusal:
                problem = f"the request was refused: {refusal}"
            elif not response.text.strip():
                problem = "the response is empty"
            elif request.logprobs or not is_truncated:
                try:
                    result = parse(response)
                except (ValueError, RecursionError) as error:
                    problem = str(error)
                else:
                    cache.write_entry(path, response)
                    return result
            if is_truncated:
                problem = f"the response was truncated at max_tokens={attempt.max_tokens}"
                max_tokens = max(2 * attempt.max_tokens, _MIN_RETRY_TOKENS)
                attempt = replace(attempt, max_tokens=max_tokens)
            else:
                problem = self._settings.format_excerpt(problem)
                attempt = _append_feedback(attempt, response.text, problem)
        raise InvalidResponseError(
            f"the language model gave no valid response in {MAX_ATTEMPTS} attempts: {problem}",
            request.span,
        )

    def map[T, R](
        self, function: Callable[[T], R], items: Iterable[T], *, progress: bool, unit: str
    ) -> Iterator[R]:
        """Yield `function(item)` in order, with up to `llm_concurrency` calls at a time."""
        total = len(items) if isinstance(items, Sized) else None
        with (
            create_progress_bar(progress, unit, total=total) as bar,
            closing(map_in_threads(function, items, self._settings.concurrency)) as results,
        ):
            for result in results:
                bar.update()
                yield result

    def _get_transport(self) -> Transport:
        from mlnqa.llm.transport import Transport  # imports openai

        with self._lock:
            if self._is_closed:
                raise ModelError("the ChatClient is closed")
            self._transport = self._transport or Transport(self._settings)
            return self._transport


def _append_feedback(request: ChatRequest, response_text: str, problem: str) -> ChatRequest:
    """Extend the conversation, because at temperature 0 the same prompt fails the same way."""
    feedback = f"That response is invalid: {problem}\nRespond again, in the required format only."
    messages = [
        *request.messages,
        {"role": "assistant", "content": response_text.strip()[:_MAX_FEEDBACK_LENGTH] or "(empty)"},
        {"role": "user", "content": feedback},
    ]
    return replace(request, messages=messages)
