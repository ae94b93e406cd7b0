"""Runs each engine on each workload, Kafka to Kafka, checks its answer, and prints what an event costs it.

Steady state is a large run less a small one, so that start-up and JIT warm-up count against no one.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import engines
import route
from cluster import Cluster, bench_data
from process import Cost, measure
from registry import registry
from workloads import WORKLOADS, Workload

SMALL_SHARE = 0.2


@dataclass(frozen=True)
class Result:
    engine: str
    workload: str
    events: int
    cpu_micros: float
    events_per_second: float
    peak_megabytes: float


@dataclass(frozen=True)
class Rig:
    cluster: Cluster
    route: route.Route
    registry: str | None = None
    # Checking an answer takes as long as a run, so repeats are not checked again.
    checked: set[tuple[str, str, int]] = field(default_factory=set[tuple[str, str, int]])

    def run_once(self, engine: str, workload: Workload, count: int) -> Cost:
        self.cluster.load(workload.input, count, self.route.compression)
        with self.cluster.output() as output, tempfile.TemporaryDirectory() as scratch:
            topics = workload.topics(output)
            if topics[:-1]:
                self.cluster.create(*topics[:-1])
            command = engines.command(engine, workload, self.route, self.registry, count, output, Path(scratch))
            cost = measure(command, Path(scratch) / "engine.log")
            if (engine, workload.name, count) not in self.checked:
                self.cluster.check(workload.job, count, *topics[-workload.branches :])
                self.checked.add((engine, workload.name, count))
        return cost


def steady_state(engine: str, name: str, large: int, run: Callable[[int], Cost]) -> Result:
    small = round(large * SMALL_SHARE)
    less, more = run(small), run(large)
    cpu_micros = (more.cpu_seconds - less.cpu_seconds) * 1e6 / (large - small)
    rate = (large - small) / (more.wall_seconds - less.wall_seconds)
    return Result(engine, name, large, cpu_micros, rate, more.peak_bytes / 1e6)


def print_table(results: list[Result], title: str, name: str, style: str) -> None:
    """Markdown, with the median of each engine's repeats."""
    workloads = list(dict.fromkeys(result.workload for result in results))
    print(f"\n| {title} | {' | '.join(workloads)} |\n|---|{'--:|' * len(workloads)}")
    for engine in dict.fromkeys(result.engine for result in results):
        repeats = [[getattr(it, name) for it in results if (it.engine, it.workload) == (engine, w)] for w in workloads]
        print(f"| {engine} | {' | '.join(format(statistics.median(it), style) if it else '' for it in repeats)} |")


def compare(rig: Rig, options: argparse.Namespace) -> None:
    results: list[Result] = []
    for engine in options.engines:
        engines.install(engine)
    pairs = [(engine, WORKLOADS[name]) for name in options.workloads for engine in options.engines]
    pairs = [(engine, workload) for engine, workload in pairs if engines.runs(engine, workload, rig.route)]
    if options.answers_only:
        for engine, workload in pairs:
            rig.run_once(engine, workload, round(options.events * workload.scale))
            print(f"{engine} {workload.name}: right")
        return
    # A workload's repeats come together, so that its input stays in the broker's page cache for all engines alike.
    for engine, workload in sorted(pairs * options.repeats, key=lambda pair: options.workloads.index(pair[1].name)):
        # The Python packages would take five times as long as the rest together.
        large = round(options.events * workload.scale * (SMALL_SHARE if engine in engines.PYTHON_PEERS else 1))
        results.append(steady_state(engine, workload.name, large, partial(rig.run_once, engine, workload)))
        print(json.dumps(asdict(results[-1])), file=sys.stderr)
    print_table(results, "CPU µs per event", "cpu_micros", ".2f")
    print_table(results, "Events a second", "events_per_second", ",.0f")
    print_table(results, "Peak MB", "peak_megabytes", ",.0f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--engines", nargs="+", choices=engines.ENGINES, default=engines.ENGINES)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--events", type=int, default=10_000_000, help="in the large run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--answers-only", action="store_true", help="run once and measure nothing")
    parser.add_argument("--tls", action="store_true", help="with zstd in place of lz4")
    route.add_options(parser)
    options = parser.parse_args()
    schemas = [{"schema": bench_data("avro-schema")}]
    with route.opened(options.brokers, options.round_trip, options.tls) as way, registry(schemas) as url:
        compare(Rig(Cluster(options.brokers), way, url), options)


if __name__ == "__main__":
    main()
