"""An OpenAI-compatible chat server on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@dataclass
class HttpReply:
    """A custom reply. `body` is bytes or a JSON value. By default, a retry follows in 1 ms."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def build_completion(text, finish_reason="stop", top_logprobs=None, refusal=None, prompt_tokens=0):
    message = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    if top_logprobs:
        entries = [{"token": token, "logprob": value} for token, value in top_logprobs.items()]
        choice["logprobs"] = {"content": [{**entries[0], "top_logprobs": entries}]}
    return HttpReply(200, {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}})


def build_error(status, message):
    return HttpReply(status, {"error": {"message": message}})


@contextmanager
def run_mock_server(respond):
    """Serve `respond(body) -> str | HttpReply`. Yield `.url`, `.requests` (bodies), `.headers`."""
    mock = SimpleNamespace(url="", requests=[], headers=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            mock.requests.append(body)
            mock.headers.append({name.lower(): value for name, value in self.headers.items()})
            reply = respond(body) if self.path == "/v1/chat/completions" else HttpReply(404)
            if isinstance(reply, str):
                reply = build_completion(reply)
            data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            headers = {"content-type": "application/json", "content-length": len(data)}
            with suppress(ConnectionError):  # the client timed out
                self.send_response(reply.status)
                for name, value in (headers | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()
