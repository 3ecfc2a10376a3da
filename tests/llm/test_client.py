import itertools
import json
import os
import signal
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from mlnqa.errors import MlnqaError, ModelError, Span, UsageError
from mlnqa.llm.client import ChatClient, ChatRequest, InvalidResponseError
from tests.llm.mock_server import HttpReply, build_completion, build_error, run_mock_server

KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("MLNQA_API_KEY", raising=False)
    return tmp_path / "mlnqa" / "llm"


def create_client(url, **resources):
    return ChatClient({"llm_endpoint": url, "llm_model": "m"} | resources)


@contextmanager
def serve_replies(*replies, **resources):
    """Yield a client and a server that sends `replies` in order, and repeats the last."""
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
    with (
        run_mock_server(lambda _: next(remaining)) as server,
        create_client(server.url, **resources) as client,
    ):
        yield client, server


def request_integer(client, prompt="question", **options):
    messages = [{"role": "user", "content": prompt}]
    request = ChatRequest(messages, 10, span=Span("input", 7), **options)
    return client.complete(request, lambda response: int(response.text))


def test_request_and_response_fields():
    with serve_replies(build_completion("1", top_logprobs={"1": -0.1, "2": -3})) as (
        client,
        server,
    ):
        request = ChatRequest([{"role": "user", "content": "a\ud800"}], 5, {"type": "object"}, True)
        assert client.complete(request, vars) == {"text": "1", "top_logprobs": {"1": -0.1, "2": -3}}
    json_schema = {"name": "response", "strict": True, "schema": {"type": "object"}}
    assert server.requests == [
        {
            "model": "m",
            "messages": [{"role": "user", "content": "a?"}],
            "max_tokens": 5,
            "temperature": 0,
            "response_format": {"type": "json_schema", "json_schema": json_schema},
            "logprobs": True,
            "top_logprobs": 20,
        }
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[
            ("llm_endpoint", value)
            for value in (None, "", " ", "localhost:1", "http://", "ftp://a")
        ],
        *[("llm_endpoint", f"http://127.0.0.1{rest}") for rest in (":port", "/a b", f"/{KEY}")],
        ("llm_endpoint", "http://user:secret@127.0.0.1/v1"),
        ("llm_endpoint", "http://127.0.0.1/v1?key=secret"),
        ("llm_model", ""),
        *[("llm_concurrency", value) for value in ("0", "1.5", "many", "1000")],
        *[("llm_timeout", value) for value in ("-1", "nan", "inf", "")],
    ],
)
def test_invalid_resource_is_rejected(name, value, monkeypatch):
    monkeypatch.setenv("MLNQA_API_KEY", KEY)
    with run_mock_server(lambda _: "1") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with pytest.raises(MlnqaError, match=name) as error:
            create_client(server.url, **{name: value})
    assert "secret" not in str(error.value) and KEY not in str(error.value)


@pytest.mark.parametrize("key", ["", KEY])
def test_openai_and_proxy_variables_are_ignored(key, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: secret\nAuthorization: secret")
    monkeypatch.setenv("MLNQA_API_KEY", key)
    with run_mock_server(lambda _: "2") as other, serve_replies("1") as (client, server):
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        assert request_integer(client) == 1
    assert "secret" not in str(server.headers)
    assert server.headers[0].get("authorization") == (f"Bearer {key}" if key else None)


def test_redirect_is_not_followed():
    with run_mock_server(lambda _: "1") as other:
        redirect = HttpReply(307, headers={"location": f"{other.url}/chat/completions"})
        with serve_replies(redirect) as (client, _), pytest.raises(ModelError, match="HTTP 307"):
            request_integer(client)
    assert not other.requests


@pytest.mark.parametrize("status", [200, 400, 401, 404, 429, 500])
def test_error_text_is_redacted_escaped_and_short(status, monkeypatch):
    monkeypatch.setenv("MLNQA_API_KEY", KEY)
    reply = build_error(status, f"\x1b[2J{KEY}\n" * 1000)
    with serve_replies(reply) as (client, _), pytest.raises(ModelError) as error:
        request_integer(client)
    message = str(error.value)
    assert "[key]" in message and "sk-" not in message and "\x1b" not in message
    assert len(message) < 600
    assert error.value.__context__ is None and error.value.__cause__ is None
    assert isinstance(error.value, InvalidResponseError) == (status == 400)


def test_cache_is_private_and_has_no_key(monkeypatch, cache_directory):
    monkeypatch.setenv("MLNQA_API_KEY", KEY)
    with serve_replies(build_completion(KEY, top_logprobs={KEY: 0})) as (client, _):
        client.complete(ChatRequest([], 5), vars)
    (entry,) = cache_directory.glob("*/*")
    assert KEY not in entry.read_text()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache_directory, entry.parent, entry)]
    assert modes == [0o700, 0o700, 0o600]


def test_invalid_key_is_rejected_without_its_value(monkeypatch):
    monkeypatch.setenv("MLNQA_API_KEY", f"{KEY}\né")
    with pytest.raises(UsageError, match="MLNQA_API_KEY") as error:
        create_client("http://127.0.0.1/v1")
    assert KEY not in str(error.value)


def test_cache_hit_needs_neither_server_nor_openai(monkeypatch):
    with serve_replies("invalid", "1") as (client, server):
        assert request_integer(client) == 1
    monkeypatch.setitem(sys.modules, "openai", None)
    monkeypatch.delitem(sys.modules, "mlnqa.llm.transport")
    with create_client(f"{server.url}/") as client:
        assert request_integer(client) == 1
    for url, model, prompt in [("", "m", "other"), ("", "n", "question"), ("2", "m", "question")]:
        with pytest.raises(UsageError, match=r"\[llm\]"):
            request_integer(create_client(server.url + url, llm_model=model), prompt)


@pytest.mark.parametrize("content", [b"", b"\xff", b"null", b'["checksum", ["7", null]]'])
def test_damaged_entry_is_a_miss(content, cache_directory):
    with serve_replies("1", "2", "3") as (client, _):
        request_integer(client)
        next(cache_directory.glob("*/*")).write_bytes(content)
        assert [request_integer(client), request_integer(client)] == [2, 2]


def test_unwritable_cache_fails_before_a_request(tmp_path):
    (tmp_path / "file").touch()
    with serve_replies("1", llm_cache=str(tmp_path / "file")) as (client, server):
        with pytest.raises(MlnqaError, match="cannot write"):
            request_integer(client)
        assert not server.requests


@pytest.mark.parametrize("status", [429, 500, 503])
def test_transient_status_is_retried(status):
    failure = build_error(status, "busy")
    with serve_replies(failure, failure, "1", failure) as (client, server):
        assert request_integer(client) == 1
        with pytest.raises(ModelError, match=f"HTTP {status}: busy"):
            request_integer(client, "other")
    assert len(server.requests) == 3 + 6


def test_timeout_and_refused_connection_are_errors(monkeypatch):
    monkeypatch.setattr("openai._base_client.time.sleep", lambda _: None)
    released = threading.Event()
    with run_mock_server(lambda _: released.wait(30) and "1") as server:
        with (
            create_client(server.url, llm_timeout="0.05") as client,
            pytest.raises(ModelError, match=r"timed out \(llm_timeout=0.05") as error,
        ):
            request_integer(client)
        released.set()
    assert len(server.requests) > 1 and error.value.__context__ is None
    with create_client(server.url) as client, pytest.raises(ModelError, match="server is running"):
        request_integer(client)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (build_completion("12", "length"), "truncated at max_tokens=2048"),
        (build_completion(None, "length"), "truncated"),
        (build_completion(None, refusal="cannot help"), "refused: cannot help"),
        (build_completion("12", "content_filter"), "refused"),
        (" ", "empty"),
        ("twelve", "invalid literal"),
    ],
)
def test_invalid_response_is_retried_with_another_request(reply, problem, cache_directory):
    with serve_replies(reply, reply, reply, reply, "1") as (client, server):
        with pytest.raises(InvalidResponseError, match=f"^input:7: .*{problem}"):
            request_integer(client)
        assert len(set(map(json.dumps, server.requests))) == 3
        assert not list(cache_directory.glob("*/*"))
        assert request_integer(client) == 1


@pytest.mark.parametrize(
    "body", [b"<html>", [], {"choices": []}, {"choices": [{"message": {"content": [1]}}]}]
)
def test_other_body_is_an_error(body):
    with (
        serve_replies(HttpReply(200, body)) as (client, _),
        pytest.raises(ModelError, match="did not return a chat completion"),
    ):
        request_integer(client)


def test_context_length_error_is_not_retried():
    reply = build_error(400, "'max_tokens' or 'max_completion_tokens' is too large")
    with serve_replies(reply) as (client, server):
        with pytest.raises(InvalidResponseError, match=r"^input:7: .*too large"):
            request_integer(client)
        assert len(server.requests) == 1


def test_truncated_prompt_is_detected():
    with serve_replies(build_completion("1", prompt_tokens=4096)) as (client, _):
        assert request_integer(client, "word " * 4000) == 1
        for prompt in ("word " * 5000, "質問" * 10_000):
            with pytest.raises(InvalidResponseError, match="OLLAMA_CONTEXT_LENGTH"):
                request_integer(client, prompt)


def test_unsupported_parameters_are_replaced_once():
    def respond(body):
        for name in body.keys() & {"max_tokens", "temperature", "logprobs", "response_format"}:
            return build_error(400, f"Unsupported parameter: '{name}' is not supported")
        return "1"

    with run_mock_server(respond) as server, create_client(server.url) as client:
        for prompt in "ab":
            assert request_integer(client, prompt, logprobs=True, schema={}) == 1
    assert len(server.requests) == 4 + 2
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}


def test_map_is_ordered_concurrent_and_bounded():
    barrier, thread_ids, numbers = threading.Barrier(3, timeout=30), set(), itertools.count()

    def negate_number(number):
        thread_ids.add(threading.get_ident())
        if number < 3:
            barrier.wait()
        return -number

    client = create_client("http://127.0.0.1/v1", llm_concurrency="3")
    results = client.map(negate_number, numbers, progress=False, unit="item")
    assert list(itertools.islice(results, 100)) == list(range(0, -100, -1))
    results.close()
    assert len(thread_ids) == 3 and next(numbers) <= 112


def test_map_error_does_not_wait_for_other_items():
    released, started, finished = threading.Event(), [], []

    def process_item(index):
        started.append(index)
        if index == 1:
            raise KeyError(index)
        finished.append(released.wait(30))

    client = create_client("http://127.0.0.1/v1", llm_concurrency="2")
    with pytest.raises(KeyError):
        list(client.map(process_item, range(100), progress=False, unit="item"))
    assert not finished and max(started) == 1
    released.set()


def test_interrupt_exits_during_a_request():
    code = """
import signal, sys
from mlnqa.llm.client import ChatClient, ChatRequest
signal.signal(signal.SIGINT, signal.default_int_handler)
with ChatClient({"llm_endpoint": sys.argv[1], "llm_model": "m"}) as client:
    requests = [ChatRequest([], 5)]
    list(client.map(lambda item: client.complete(item, str), requests, progress=False, unit=""))
"""
    released = threading.Event()

    def interrupt_client(_):
        os.kill(process.pid, signal.SIGINT)
        return released.wait() and "1"

    with run_mock_server(interrupt_client) as server:
        process = subprocess.Popen([sys.executable, "-c", code, server.url], stderr=subprocess.PIPE)
        try:
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
            released.set()
