"""HTTP requests through the `openai` client, which retries rate limits, 5xx and timeouts."""

import json
import math
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from mlnqa.errors import ModelError, UsageError, format_extra_hint
from mlnqa.llm.messages import ChatRequest, ChatResponse, InvalidResponseError
from mlnqa.llm.settings import API_KEY_VARIABLE, Settings

try:
    import openai
except ImportError:
    raise UsageError("openai is not installed", hint=format_extra_hint("llm")) from None

MAX_RETRIES = 5
_TOP_LOGPROB_COUNT = 20  # the maximum of OpenAI and Ollama, and vLLM's default maximum
_CONTENT_STATUSES = (400, 413, 422)
_OPTIONAL_PARAMETERS = ("max_tokens", "temperature", "logprobs", "response_format")
_UNSUPPORTED = re.compile("unsupported|not support|not allowed|unavailable", re.IGNORECASE)
# Every other header is removed: the client derives several from OPENAI_* environment variables.
_ALLOWED_HEADERS = {
    *("accept", "content-length", "content-type", "host", "user-agent"),
    "x-stainless-raw-response",  # `with_raw_response` reads it back
}
_MIN_CONTEXT_LENGTH = 1000  # a smaller `prompt_tokens` is not the result of truncation


class Completion(NamedTuple):
    response: ChatResponse
    is_truncated: bool
    refusal: str


class Transport:
    """A thread-safe connection pool for one endpoint."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unsupported: frozenset[str] = frozenset()
        host = urlsplit(settings.endpoint).hostname or ""
        self._client = openai.OpenAI(
            base_url=settings.endpoint,
            api_key="unused",  # `_set_headers` sends the key
            timeout=openai.Timeout(settings.timeout, connect=min(settings.timeout, 10)),
            max_retries=MAX_RETRIES,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=not re.fullmatch(r"localhost|::1|127[.\d]+", host),  # proxy variables
                event_hooks={"request": [self._set_headers]},
            ),
        )

    def close(self) -> None:
        self._client.close()

    def send_request(self, request: ChatRequest) -> Completion:
        """Return the completion of `request`, without parameters that the server rejects."""
        unsupported = self._unsupported
        while True:
            status, text = self._post_body(self._build_body(request, unsupported))
            if status == 200:
                self._unsupported |= unsupported
                return self._parse_completion(text, request)
            message = _get_error_message(text)
            rejected = {name for name in _OPTIONAL_PARAMETERS if name in message} - unsupported
            if not (status in (400, 403, 422) and rejected and _UNSUPPORTED.search(message)):
                raise self._build_status_error(status, message, request)
            unsupported |= rejected

    def _set_headers(self, request: Any) -> None:
        for name in set(request.headers) - _ALLOWED_HEADERS:
            del request.headers[name]
        if self._settings.api_key:
            request.headers["authorization"] = f"Bearer {self._settings.api_key}"

    def _build_body(self, request: ChatRequest, unsupported: frozenset[str]) -> dict[str, Any]:
        # Ollama reads only `max_tokens`, and OpenAI's reasoning models only the newer name.
        limit_name = "max_completion_tokens" if "max_tokens" in unsupported else "max_tokens"
        body = {
            "model": self._settings.model,
            "messages": [
                {name: text.encode(errors="replace").decode() for name, text in message.items()}
                for message in request.messages  # UTF-8 cannot encode a lone surrogate
            ],
            "temperature": 0,
            limit_name: request.max_tokens,
        }
        if request.schema is not None:
            json_schema = {"name": "response", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if request.logprobs and "logprobs" not in unsupported:
            body |= {"logprobs": True, "top_logprobs": _TOP_LOGPROB_COUNT}
        return {name: value for name, value in body.items() if name not in unsupported}

    def _post_body(self, body: dict[str, Any]) -> tuple[int, str]:
        """Return the status code and the text of the last HTTP response."""
        try:
            return 200, self._client.chat.completions.with_raw_response.create(**body).text
        except openai.APIStatusError as error:
            return error.status_code, error.response.text
        except openai.APITimeoutError:
            problem = f"timed out (llm_timeout={self._settings.timeout:g})"
            hint = "check the server, increase llm_timeout, or decrease llm_concurrency"
        except openai.APIError as error:
            problem = f"failed: {self._settings.format_excerpt(str(error.__cause__ or error))}"
            hint = "check llm_endpoint, and that the server is running"
        # Raised outside the handler, because the client's exception refers to the key's header.
        raise ModelError(f"the request to {self._settings.endpoint} {problem}", hint=hint)

    def _build_status_error(self, status: int, message: str, request: ChatRequest) -> ModelError:
        excerpt = self._settings.format_excerpt(message)
        problem = f"{self._settings.endpoint} returned HTTP {status}: {excerpt}"
        if status in _CONTENT_STATUSES:
            return InvalidResponseError(problem, request.span)
        if status in (401, 403):
            hint = f"set the environment variable {API_KEY_VARIABLE} to a key for this endpoint"
        elif status == 429:
            hint = "check the quota, or decrease llm_concurrency; completed requests are cached"
        elif status >= 500:
            hint = "check the server's log, and run again; completed requests are cached"
        else:
            hint = "check llm_model and llm_endpoint, which usually ends in /v1"
        return ModelError(problem, hint=hint)

    def _parse_completion(self, text: str, request: ChatRequest) -> Completion:
        redact_key = self._settings.redact_key
        try:
            body = json.loads(text)
            choice = body["choices"][0]
            message, reason = choice["message"], choice.get("finish_reason")
            tokens = (choice.get("logprobs") or {}).get("content") or [{}]
            top_logprobs: dict[str, float] = {}
            for entry in tokens[0].get("top_logprobs") or ():
                if entry["logprob"] is not None and math.isfinite(entry["logprob"]):
                    top_logprobs.setdefault(redact_key(entry["token"]), entry["logprob"])
            content = redact_key(message.get("content") or "") + ""  # TypeError unless a str
            refusal = str(message.get("refusal") or (reason if reason == "content_filter" else ""))
            prompt_tokens = int((body.get("usage") or {}).get("prompt_tokens") or 0)
        except ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError:
            pass
        else:
            _check_prompt_length(request, prompt_tokens)
            response = ChatResponse(content, top_logprobs or None)
            return Completion(response, reason == "length", refusal)
        raise ModelError(
            f"{self._settings.endpoint} did not return a chat completion: "
            + self._settings.format_excerpt(_get_error_message(text)),
            hint="check llm_endpoint, which usually ends in /v1",
        )


def _get_error_message(text: str) -> str:
    """Return the message of a JSON error body, or else the whole `text`."""
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        return text
    for name in ("error", "detail", "message"):
        if isinstance(value, dict):
            value = value.get(name) or value
    return str(value)


def _check_prompt_length(request: ChatRequest, prompt_tokens: int) -> None:
    """Detect a server that truncates the prompt to its context length, as Ollama does."""
    text = " ".join(message["content"] for message in request.messages)
    # A lower bound: each word has a token, and so have 3 Japanese or Chinese characters.
    minimum = max(len(text.split()), len(re.findall("[\u3040-\u9fff]", text)) // 3)
    if _MIN_CONTEXT_LENGTH <= prompt_tokens < minimum:
        raise InvalidResponseError(
            f"the server truncated a prompt of at least {minimum} tokens to {prompt_tokens}",
            request.span,
            "increase the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH)",
        )
