"""An OTLP/HTTP receiver on loopback that decodes with the official protobufs.

Usage: receiver.py PORT. It appends each request to metrics.jsonl or traces.jsonl, and wants the key below.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

KEY = "open sesame"
MESSAGES = {"metrics": ExportMetricsServiceRequest, "traces": ExportTraceServiceRequest}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        signal, body = self.path.removeprefix("/v1/"), self.rfile.read(int(self.headers["Content-Length"]))
        is_allowed = self.headers["X-Key"] == KEY and self.headers["Content-Type"] == "application/x-protobuf"
        if is_allowed:
            with open(f"{signal}.jsonl", "a") as file:
                file.write(json.dumps(MessageToDict(MESSAGES[signal].FromString(body))) + "\n")
        self.send_response(200 if is_allowed else 401)
        self.send_header("Content-Length", "0")
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
