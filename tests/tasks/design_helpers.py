"""A chat server on loopback, and a model that answers from a script."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SMALL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
RECORDED = json.loads(Path(__file__).with_name("design_replies.json").read_text())
"""What the small model replied, by the last message of each question."""


@dataclass
class Response:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    drip: float = 0
    """Seconds between the body's bytes."""


def completion(content, finish_reason="stop", **options):
    text = content if isinstance(content, str | None) else json.dumps(content)
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return Response(json.dumps({"choices": [choice]}).encode(), **options)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers, **request})
        script = self.server.script
        response = script.pop(0) if script else completion(RECORDED[request["messages"][-1]["content"]])
        threading.Event().wait(response.delay)
        with contextlib.suppress(OSError):
            self.send_response(response.status)
            for name, value in {"Content-Length": len(response.body), **response.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            for chunk in [bytes([byte]) for byte in response.body] if response.drip else [response.body]:
                self.wfile.write(chunk)
                threading.Event().wait(response.drip)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(*script):
    """Gives the scripted responses first, and then the recorded replies."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script = list(script)
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Scripted:
    """Repeats its last reply. It does not heed the schema."""

    name = "scripted"

    def __init__(self, *replies):
        self.replies = list(replies)
        self.questions = []

    def reply(self, messages, schema):
        self.questions.append((messages, schema))
        return self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]


def steps(*texts, complete=True):
    return {"steps": list(texts), "complete": complete}


def said(conditions):
    return [" / ".join(filter(None, (x.predicate, x.object, x.target))) for x in conditions]
