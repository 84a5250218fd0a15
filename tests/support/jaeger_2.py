"""Stands in for Jaeger 2's program. It refuses a configuration whose keys or references Jaeger would.

It serves OTLP over HTTP, and the one query that `turnscope jaeger` makes.
"""

import json
import socket
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

held = Counter()


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Receiver(Handler):
    def do_POST(self):
        if (self.path, self.headers["Content-Type"]) != ("/v1/traces", "application/x-protobuf"):
            return self.reply(404)
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        scopes = [scope for group in request.resource_spans for scope in group.scope_spans]
        held.update(span.trace_id.hex() for scope in scopes for span in scope.spans)
        return self.reply(200)


class Pages(Handler):
    def do_GET(self):
        count = held[self.path.removeprefix("/api/traces/")]
        found = {"data": [{"spans": [{}] * count}] if count else None}
        self.reply(200 if count else 404, json.dumps(found).encode())


def address(server):
    (endpoint,) = server.values()
    host, _, port = server["endpoint"].rpartition(":")
    assert host == "127.0.0.1", endpoint
    return host, int(port)


def main():
    (flag,) = sys.argv[1:]
    config = json.loads(flag.removeprefix("--config=yaml:"))
    assert config.keys() <= {"extensions", "receivers", "processors", "exporters", "service"}
    extensions, service = config["extensions"], config["service"]
    query, stores = extensions["jaeger_query"], extensions["jaeger_storage"]["backends"]
    assert service["extensions"] == ["jaeger_storage", "jaeger_query"]
    assert all(set(names) <= config[kind].keys() for kind, names in service["pipelines"]["traces"].items())
    assert query["storage"]["traces"] == config["exporters"]["jaeger_storage_exporter"]["trace_storage"]
    assert stores[query["storage"]["traces"]]["memory"]["max_traces"] > 0
    # Otherwise it would serve its own metrics on a fixed port.
    assert service["telemetry"]["metrics"]["level"] == "none"
    with socket.create_server(address(query["grpc"])):
        receiver = ThreadingHTTPServer(address(config["receivers"]["otlp"]["protocols"]["http"]), Receiver)
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        ThreadingHTTPServer(address(query["http"]), Pages).serve_forever()


if __name__ == "__main__":
    main()
