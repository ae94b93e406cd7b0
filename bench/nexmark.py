"""Runs the Nexmark queries as views and on Flink SQL, Kafka to Kafka, and requires the same answer of both."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import engines
from cluster import Cluster, bench_data, require, rows_of
from process import Cost, measure
from report import print_heading, print_row
from throughput import Result, steady_state
from workloads import CATALOGS, Spec, source

# Queries whose rows change, so that only each key's last record counts.
UPDATING = {"q4", "q9", "q15", "q16", "q17", "q18", "q19"}
# Where bids tie, an engine may choose any of them.
UNDECIDED = {
    "q18": ["price", "channel", "url", "extra"],
    "q19": ["bidder", "channel", "url", "date_time", "extra"],
}


def read_queries() -> dict[str, str]:
    sections = (CATALOGS / "nexmark.sql").read_text().split("-- name: ")[1:]
    return {name: text for name, _, text in (section.partition("\n") for section in sections)}


def catalog(query: str, count: int, output: str) -> Spec:
    is_timed = "window_start" in query
    sources = {f"{kind}s": source(kind, count, is_timed) for kind in ["bid", "auction", "person"]}
    labels = source("label", count, is_timed=False)
    return {"collections": {**sources, "labels": labels, "results": {"topic": output, "view": query}}}


class Suite:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.queries = read_queries()
        # By query and count: the first engine's answer.
        self.answers: dict[tuple[str, int], str] = {}
        # Checking an answer takes as long as a run, so repeats are not checked again.
        self.checked: set[tuple[str, str, int]] = set()

    def run_once(self, engine: str, name: str, count: int) -> Cost:
        brokers = self.cluster.brokers
        self.cluster.load("bids", count)
        with self.cluster.output() as output, tempfile.TemporaryDirectory() as scratch:
            if engine == "flink":
                command = engines.java(engine, name, brokers, f"bids-{count}", output, scratch)
            else:
                spec = catalog(self.queries[name], count, output)
                command = [*engines.catch_up(spec, brokers, output, Path(scratch)), "--drain"]
            cost = measure(command, Path(scratch) / "engine.log")
            if (engine, name, count) not in self.checked:
                self.check(engine, name, count, output)
        return cost

    def check(self, engine: str, name: str, count: int, output: str) -> None:
        self.cluster.settle(output)
        kind = "latest" if name in UPDATING else "all"
        answer = bench_data("rows", self.cluster.brokers, output, kind, *UNDECIDED.get(name, []))
        require(f"{name} on {engine}", answer, self.answers.setdefault((name, count), answer))
        if rows_of(answer) == 0:
            raise AssertionError(f"{name} on {engine} gave no rows")
        self.checked.add((engine, name, count))

    def steady_state(self, engine: str, name: str, events: int) -> Result:
        result = steady_state(engine, name, events, lambda count: self.run_once(engine, name, count))
        print(json.dumps(asdict(result)), file=sys.stderr)
        return result


def median(results: list[Result], field: str) -> float:
    return statistics.median(getattr(result, field) for result in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--queries", nargs="+", choices=list(read_queries()), default=list(read_queries()))
    parser.add_argument("--events", type=int, default=5_000_000, help="bids in the large run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--views-only", action="store_true", help="run each view once, and compare nothing")
    options = parser.parse_args()
    suite = Suite(Cluster(options.brokers))
    if options.views_only:
        for name in options.queries:
            suite.run_once("view", name, options.events)
        return
    engines.install("flink")
    print_heading("Query", "View, CPU µs", "Flink, CPU µs", "CPU ratio", "Rate ratio", "View, MB", "Flink, MB")
    cpu_ratios: list[float] = []
    rate_ratios: list[float] = []
    for name in options.queries:
        view, flink = (
            [suite.steady_state(engine, name, options.events) for _ in range(options.repeats)]
            for engine in ["view", "flink"]
        )
        cpu_ratios.append(median(flink, "cpu_micros") / median(view, "cpu_micros"))
        rate_ratios.append(median(view, "events_per_second") / median(flink, "events_per_second"))
        cpu = [f"{median(results, 'cpu_micros'):.2f}" for results in (view, flink)]
        memory = [f"{median(results, 'peak_megabytes'):,.0f}" for results in (view, flink)]
        print_row(name, *cpu, f"{cpu_ratios[-1]:.1f}x", f"{rate_ratios[-1]:.1f}x", *memory)
    means = [f"{statistics.geometric_mean(ratios):.1f}x" for ratios in (cpu_ratios, rate_ratios)]
    print_row("Geometric mean", "", "", *means, "", "")


if __name__ == "__main__":
    main()
