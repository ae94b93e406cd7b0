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
    ]
}


def schema(name: str) -> str:
    return f"{CATALOGS}/schemas.yaml#/$defs/{name}"


def catalog(workload: Workload, language: str, count: int, output: str) -> Spec:
    """Reads the topics KIND-COUNT and writes the topic `output`."""
    transforms: list[Spec] = []
    for kind, key in workload.shuffles.items():
        name = f"{workload.name}_{kind}"
        transforms.append({"name": name, "source": f"{kind}s", "shuffle": {"key": key} if key else "any"})
        if language == "sql":
            transforms[-1]["lambda"] = f"{CATALOGS}/sql/{name}.sql"
    using: Spec = {
        "sql": {"sqlite": {"migrations": [str(path) for path in CATALOGS.glob(f"sql/{workload.name}.migration.sql")]}},
        "python": {"python": {"module": f"{CATALOGS}/lambdas.py"}},
        "typescript": {"typescript": {"module": f"{CATALOGS}/lambdas.ts"}},
    }[language]
    results: Spec = {
        "topic": f"{output}-partial" if workload.totalled else output,
        "schema": schema(workload.name),
        "derive": {"using": using, "transforms": transforms},
    }
    if workload.key:
        results["key"] = workload.key
    sources = {f"{kind}s": {"topic": f"{kind}s-{count}", "schema": schema(kind)} for kind in workload.shuffles}
    spec: Spec = {"collections": {**sources, "results": results}}
    if workload.totalled:
        bindings = [{"source": "results", "resource": {"topic": output}}]
        spec["materializations"] = {"running-totals": {"endpoint": {"kafka": {}}, "bindings": bindings}}
    return spec


def write_catalog(spec: Spec, folder: Path) -> Path:
    path = folder / "flow.yaml"
    path.write_text(json.dumps(spec, indent=1))
    return path
