"""CPU time for a backlog with OTLP export and without, on the cheapest kind of task.

Usage: telemetry.py [DOCUMENTS [ROUNDS]], with `derivant` on the PATH. Metrics go out ten times a second, 600 times as
often as by default, and every transaction is traced.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

CATALOG = """
collections:
  bench/orders: {key: [/id]}
  bench/doubled:
    derive:
      using: {sqlite: {}}
      transforms:
        - {name: double, source: bench/orders, shuffle: any, lambda: "SELECT $id, $cents * 2 AS cents"}
"""
signals: set[str] = set()


class Collector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        signals.add(self.path)
        self.send_response_only(200)
        self.end_headers()


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_of_run(folder: Path, variables: dict[str, str]) -> float:
    copy, before = shutil.copytree(folder / ".derivant", folder / "copy"), children_cpu()
    command = ["derivant", "run", "--until-caught-up", "--data-dir", copy]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    shutil.rmtree(copy)
    return children_cpu() - before


def main(documents: int = 1_000_000, rounds: int = 15) -> None:
    collector = HTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_METRIC_EXPORT_INTERVAL": "100"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "flow.yaml").write_text(CATALOG)
        orders = "".join(f'{{"id":{number},"cents":{number % 9973}}}\n' for number in range(documents))
        subprocess.run(["derivant", "ingest", "bench/orders"], cwd=folder, input=orders, text=True, check=True)
        pairs = [(cpu_of_run(folder, {}), cpu_of_run(folder, exporting)) for _ in range(rounds)]
    assert signals == {"/v1/metrics", "/v1/traces"}
    low, median, high = statistics.quantiles(on / off - 1 for off, on in pairs)
    off, on = map(statistics.median, zip(*pairs))
    print(f"CPU: {off:.3f} s without, {on:.3f} s with; cost {median:+.1%} (quartiles {low:+.1%} to {high:+.1%})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
