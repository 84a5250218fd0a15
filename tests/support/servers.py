"""Stand-in services behind real sockets, on loopback. They record what they did, and when."""

import json
import select
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self):
        outer = self
        self.gets = 0

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                outer.gets += 1
                self.reply(200, b'{"data": []}')

            def do_POST(self):
                outer.post(self, self.rfile.read(int(self.headers["Content-Length"])))

            def reply(self, status, body=b""):
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.closing = threading.Event()

    def with_tls(self, context):
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")
        return self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class Collector(Server):
    def __init__(self):
        super().__init__()
        self.hangs = False
        self.posts = []
        # By path, where it is not 200.
        self.statuses = {}

    def post(self, handler, body):
        if self.hangs:
            self.closing.wait()
        self.posts.append((handler.path, handler.headers, body))
        handler.reply(self.statuses.get(handler.path, 200))


class CannedServer(Server):
    """Gives every POST the same reply."""

    def __init__(self):
        super().__init__()
        self.status, self.headers, self.body = 200, {}, b""
        self.bodies = []

    def send_events(self, events):
        self.headers = {"Content-Type": "text/event-stream"}
        self.body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()

    def post(self, handler, body):
        self.bodies.append(body)
        handler.send_response(self.status)
        for name, value in {**self.headers, "Content-Length": len(self.body)}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(self.body)


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


FINISH = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


def usage(output_tokens, **more):
    return {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": output_tokens, **more}}


def stream_of(text, first_ms=50, each_ms=10):
    """Events and their times: a role-only chunk at once, then a word at a time."""
    words = [word if index == 0 else f" {word}" for index, word in enumerate(text.split())]
    events = [(first_ms + index * each_ms, delta(content=word)) for index, word in enumerate(words)]
    last_ms = events[-1][0]
    return [
        (0, delta(role="assistant", content="")),
        *events,
        (last_ms, FINISH),
        (last_ms, usage(len(words))),
    ]


@dataclass
class Exchange:
    headers: object
    body: dict
    client: tuple
    # For each event, how long after the request it was really sent.
    sent_ms: list = field(default_factory=list)
    dropped: bool = False


class ChatServer(Server):
    """Answers with each of `scripts` in turn, then the last again. A script is events, or an HTTP status."""

    def __init__(self):
        super().__init__()
        self.scripts = [stream_of("Fine.")]
        self.exchanges = []
        # It closes the connection, unannounced, this long after each reply whose number divides by `every`.
        self.hangs_up, self.hang_up_s, self.hang_up_every = False, 0.01, 1
        # The pause between [DONE] and the end of the body.
        self.last_chunk_s = 0
        self.settings = ["llm.provider=openai", f"llm.base_url={self.url}/v1", "llm.model=stand-in"]

    def post(self, handler, body):
        start = time.perf_counter()
        script = self.scripts[min(len(self.exchanges), len(self.scripts) - 1)]
        exchange = Exchange(handler.headers, json.loads(body), handler.client_address)
        self.exchanges.append(exchange)
        if isinstance(script, int):
            message = f"Refused {handler.headers['Authorization']} at {handler.path}"
            handler.reply(script, json.dumps({"error": {"message": message}}).encode())
            return
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for at_ms, event in script:
            wait_s = max(start + at_ms / 1000 - time.perf_counter(), 0)
            if select.select([handler.connection], [], [], wait_s)[0]:
                exchange.dropped = handler.close_connection = True
                return
            self._send(handler, event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n")
            exchange.sent_ms.append((time.perf_counter() - start) * 1000)
        self._send(handler, "data: [DONE]\n\n")
        time.sleep(self.last_chunk_s)
        self._send(handler, "")
        if self.hangs_up and len(self.exchanges) % self.hang_up_every == 0:
            time.sleep(self.hang_up_s)
            handler.close_connection = True

    def _send(self, handler, text):
        data = text.encode()
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
