"""Ask the language model about each thread of a stream."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mlnqa.errors import ModelError, Span
from mlnqa.llm.client import ChatClient, ChatRequest, ChatResponse, InvalidResponseError
from mlnqa.logic.lexical import format_count
from mlnqa.posts.thread import Thread
from mlnqa.threads.block import Block
from mlnqa.threads.evidence.llm.prompt import Part, build_messages, split_parts
from mlnqa.threads.llm_evidence import LLM_FIELD, ErrorHandler

_BASE_TOKENS, _TOKENS_PER_REPLY = 500, 150  # the limit on the length of a response
_MAX_INITIAL_FAILURES = 10  # beyond this, the cause is the endpoint rather than the threads


def add_llm_evidence(
    threads: Iterable[Thread],
    resources: Mapping[str, Any],
    progress: bool,
    on_bad: ErrorHandler | None = None,
) -> Iterator[Thread]:
    """Yield `threads` in order, with `LLM_FIELD`. No request holds text of two threads.

    A thread without a valid response raises `InvalidResponseError`, or is passed to `on_bad` as
    that error and omitted.
    """
    with ChatClient(resources) as client:

        def try_read_thread(thread: Thread) -> Thread | InvalidResponseError:
            try:
                return _read_thread(client, thread)
            except InvalidResponseError as error:
                if on_bad:
                    return error
                hint = error.hint or "`mlnqa infer --skip-bad` reports such a thread and continues"
                raise InvalidResponseError(error.message, error.span, hint) from None

        outcomes = client.map(try_read_thread, threads, progress=progress, unit=" threads")
        yield from _skip_failures(outcomes, on_bad)


def _skip_failures(
    outcomes: Iterable[Thread | InvalidResponseError], on_bad: ErrorHandler | None
) -> Iterator[Thread]:
    """Yield the threads of `outcomes`. Raise if all, or the first `_MAX_INITIAL_FAILURES`, fail."""
    failure_count, has_response = 0, False
    for outcome in outcomes:
        if isinstance(outcome, Thread):
            has_response |= bool(outcome.replies)  # a thread without replies needs no request
            yield outcome
        elif on_bad:
            on_bad(outcome)
            failure_count += 1
            if failure_count == _MAX_INITIAL_FAILURES and not has_response:
                break
    if failure_count and not has_response:
        raise ModelError(
            f"the language model gave no valid response for {format_count(failure_count, 'thread')}"
            ", and a valid one for none",
            hint="check llm_model and the server's context length",
        )


def _read_thread(client: ChatClient, thread: Thread) -> Thread:
    """Request the parts one after another, so that each can reuse the points of earlier ones."""
    if isinstance(thread, Block):  # it shares the evidence of its long thread
        return thread
    from mlnqa.threads.evidence.llm import response  # imports Pydantic

    def parse(part: Part, chat_response: ChatResponse) -> Any:
        return response.parse_response(chat_response.text, part)

    builder = response.EvidenceBuilder(thread)
    for part in split_parts(thread):
        request = ChatRequest(
            build_messages(thread, part, builder.list_earlier_points()),
            _BASE_TOKENS + _TOKENS_PER_REPLY * len(part),
            response.build_response_schema(tuple(part)),
            span=thread.span or Span(f"thread {thread.id}"),
        )
        builder.add_response(part, client.complete(request, partial(parse, part)))
    return replace(thread, extra={**thread.extra, LLM_FIELD: builder.record})
