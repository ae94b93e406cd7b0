"""The workloads, and each one's Derivant catalog."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CATALOGS = Path(__file__).parent.resolve() / "catalogs"
Spec = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    input: str
    # By the kind of event that it reads: the shuffle key, if there is one.
    shuffles: dict[str, list[str] | None]
    key: list[str] | None = None
    # Its output is partial results, which a `kafka` endpoint turns into running totals.
    totalled: bool = False
    # Its event count, relative to the others'.
    scale: float = 1
    window: dict[str, str] | None = None
    has_timers: bool = False
    # Whether its sources have a written schema. Without, a result has one only if it is reduced.
    has_schemas: bool = True
    is_avro: bool = False
    # The workload whose lambdas and answer it shares.
    like: str | None = None
    # How many derivations follow one another, and how many read the source side by side.
    steps: int = 1
    branches: int = 1

    @property
    def job(self) -> str:
        return self.like or self.name

    def topics(self, output: str) -> list[str]:
        """Those that its steps or branches write. The last is `output`."""
        return [*(f"{output}-{number}" for number in range(self.steps * self.branches - 1)), output]

    @property
    def is_timed(self) -> bool:
        return self.has_timers or self.window is not None


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("map", "bids", {"bid": None}),
        Workload("filter", "bids", {"bid": None}),
        Workload("totals", "bids", {"bid": ["/auction"]}, key=["/auction"], totalled=True),
        Workload("dedup", "bids", {"bid": ["/auction", "/bidder"]}),
        Workload("join", "bids", {"auction": ["/id"], "bid": ["/auction"]}),
        Workload("flatten", "orders", {"order": None}, scale=0.05),
        Workload("counts", "visits", {"visit": ["/user"]}, key=["/user"]),
        Workload("tumbling", "bids", {"bid": ["/auction"]}, ["/auction", "/window_start"], window={"size": "10s"}),
        Workload(
            "hopping",
            "bids",
            {"bid": ["/auction"]},
            ["/auction", "/window_start"],
            window={"size": "10s", "every": "2s"},
        ),
        Workload("sessions", "bids", {"bid": ["/bidder"]}, ["/bidder", "/window_start"], window={"session": "10s"}),
        Workload("timers", "bids", {"bid": ["/auction"]}, has_timers=True),
        Workload("bare", "bids", {"bid": None}, has_schemas=False, like="map"),
        Workload("wide", "payments", {"payment": None}, scale=0.2, has_schemas=False),
        Workload("avro", "avro_payments", {"payment": None}, scale=0.6, has_schemas=False, is_avro=True, like="wide"),
        Workload("hot", "clicks", {"click": ["/site"]}, key=["/name"], totalled=True, has_schemas=False),
        Workload("text", "clicks", {"click": None}, has_schemas=False),
        Workload("chain", "bids", {"bid": None}, scale=0.5, has_schemas=False, steps=5),
        Workload("fanout", "bids", {"bid": None}, scale=0.5, has_schemas=False, branches=10),
    ]
}


def schema(name: str) -> str:
    return f"{CATALOGS}/schemas.yaml#/$defs/{name}"


def source(kind: str, count: int, is_timed: bool) -> Spec:
    collection: Spec = {"topic": f"{kind}s-{count}", "schema": schema(kind)}
    return collection | {"eventTime": {"field": "/date_time"}} if is_timed else collection


def code(workload: Workload, file: str, number: int) -> str:
    """The file's path, or for a branch its text."""
    path = CATALOGS / file
    return path.read_text().replace("{branch}", str(number)) if workload.branches > 1 else str(path)


def using(workload: Workload, language: str, number: int) -> Spec:
    if language == "sql":
        settings: Spec = {"migrations": [str(path) for path in CATALOGS.glob(f"sql/{workload.job}.migration.sql")]}
        if workload.has_timers:
            settings["onTimer"] = f"{CATALOGS}/sql/{workload.job}.timer.sql"
        return {"sqlite": settings}
    module = workload.job if workload.job in ("timers", "fanout") else "lambdas"
    return {language: {"module": code(workload, f"{module}.{'py' if language == 'python' else 'ts'}", number)}}


def derivation(workload: Workload, language: str, number: int, topic: str) -> Spec:
    transforms: list[Spec] = []
    for kind, key in workload.shuffles.items():
        name = f"{workload.job}_{kind}"
        read = f"results-{number - 1}" if workload.steps > 1 and number > 0 else f"{kind}s"
        transforms.append({"name": name, "source": read, "shuffle": {"key": key} if key else "any"})
        if language == "sql":
            transforms[-1]["lambda"] = code(workload, f"sql/{name}.sql", number)
    results: Spec = {
        "topic": f"{topic}-partial" if workload.totalled else topic,
        "derive": {"using": using(workload, language, number), "transforms": transforms},
    }
    if workload.has_schemas or workload.totalled:
        results["schema"] = schema(workload.job)
    if workload.key:
        results["key"] = workload.key
    if workload.window:
        results["derive"]["window"] = workload.window
    return results


def sources(workload: Workload, count: int) -> Spec:
    if workload.has_schemas:
        return {f"{kind}s": source(kind, count, workload.is_timed) for kind in workload.shuffles}
    topic = {"name": f"{workload.input}-{count}", "format": "avro" if workload.is_avro else "json"}
    return {f"{kind}s": {"topic": topic} for kind in workload.shuffles}


def catalog(workload: Workload, language: str, count: int, output: str) -> Spec:
    """Reads the topics KIND-COUNT and writes the topic `output`."""
    spec: Spec = {"collections": sources(workload, count)}
    for number, topic in enumerate(workload.topics(output)):
        name = "results" if topic == output else f"results-{number}"
        spec["collections"][name] = derivation(workload, language, number, topic)
    if workload.totalled:
        bindings = [{"source": "results", "resource": {"topic": output}}]
        spec["materializations"] = {"running-totals": {"endpoint": {"kafka": {}}, "bindings": bindings}}
    return spec


def write_catalog(spec: Spec, folder: Path) -> Path:
    path = folder / "flow.yaml"
    path.write_text(json.dumps(spec, indent=1))
    return path
