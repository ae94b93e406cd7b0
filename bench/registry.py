"""As much of a schema registry as the benchmarks need."""

import contextlib
import http.server
import threading
import urllib.parse
from collections.abc import Generator

import orjson


@contextlib.contextmanager
def registry(known: list[dict[str, str]]) -> Generator[str]:
    """Its URL. The schemas' ids count from 1."""
    schemas = list(known)

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self, body: object, status: int = 200) -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(orjson.dumps(body))

        def do_GET(self) -> None:
            wanted = urllib.parse.urlsplit(self.path).path.rpartition("/")[2]
            if wanted == "latest":
                self.answer({"error_code": 40401, "message": "Subject not found"}, 404)
            else:
                self.answer(schemas[int(wanted) - 1])

        def do_POST(self) -> None:
            schemas.append(orjson.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.answer({"id": len(schemas)})

        def log_message(self, format: str, *args: object) -> None:
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
