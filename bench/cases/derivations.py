"""Other ways to run the same derivation: as a class, as a view, with no schema, and on the embedded log."""

import time
from functools import partial

from process import Cost
from pydantic import BaseModel
from workloads import CATALOGS, WORKLOADS, Spec, catalog

from cases.trial import BIDS, Case, Trial, documents

MODULES = {"python": "classes.py", "typescript": "classes.ts"}
VIEWS = {
    "map": "SELECT auction, bidder, price * 0.908 AS price, date_time, extra FROM bids",
    "totals": """SELECT auction, count(*) AS bids, sum(price) AS total, min(price) AS low, max(price) AS high
                 FROM bids GROUP BY auction""",
}


def workload_catalog(trial: Trial, name: str, language: str) -> Spec:
    trial.cluster.load("bids", trial.inputs.count)
    return catalog(WORKLOADS[name], language, trial.inputs.count, trial.output)


def checked_run(trial: Trial, name: str, spec: Spec, *arguments: str) -> Cost:
    cost = trial.on_kafka(spec, "run", "--until-caught-up", *arguments)
    trial.cluster.check(name, trial.inputs.count, trial.output)
    return cost


def as_usual(name: str, language: str, trial: Trial) -> Cost:
    return checked_run(trial, name, workload_catalog(trial, name, language))


def drained(name: str, language: str, trial: Trial) -> Cost:
    return checked_run(trial, name, workload_catalog(trial, name, language), "--drain")


def as_view(name: str, trial: Trial) -> Cost:
    bids = workload_catalog(trial, name, "sql")["collections"]["bids"]
    results = {"topic": trial.output, "view": VIEWS[name]}
    return checked_run(trial, name, {"collections": {"bids": bids, "results": results}})


def as_class(name: str, language: str, trial: Trial) -> Cost:
    spec = workload_catalog(trial, name, language)
    spec["collections"]["results"]["derive"]["using"][language]["module"] = str(CATALOGS / MODULES[language])
    return checked_run(trial, name, spec)


class Bid(BaseModel):
    auction: int
    bidder: int
    price: float
    date_time: int
    extra: str


def pydantic_alone(trial: Trial) -> Cost:
    """What the class cannot avoid on `map`: making a model of each input and of each output."""
    bid = {name: value for name, value in next(documents(trial.inputs.bids)).items() if name in Bid.model_fields}
    validate, wall, cpu = Bid.__pydantic_validator__.validate_python, time.monotonic(), time.thread_time()
    for _ in range(trial.inputs.count):
        validate(bid)
        Bid(**bid)
    return Cost(time.thread_time() - cpu, time.monotonic() - wall, 0)


def with_no_schema(name: str, trial: Trial) -> Cost:
    spec = workload_catalog(trial, name, "sql")
    for collection in spec["collections"].values():
        del collection["schema"]
    return checked_run(trial, name, spec)


def on_the_embedded_log(trial: Trial) -> Cost:
    spec = catalog(WORKLOADS["map"], "sql", trial.inputs.count, trial.output)
    spec["collections"]["bids"] = BIDS
    trial.embedded(spec, "ingest", "bids", trial.inputs.bids)
    cost = trial.embedded(spec, "run", "--until-caught-up")
    trial.check_bids(spec, "results")
    return cost


CASES = [
    Case("sql map", partial(as_usual, "map", "sql")),
    Case("sql map, no schema", partial(with_no_schema, "map"), against="sql map"),
    Case("sql map, embedded log", on_the_embedded_log, against="sql map"),
    Case("sql filter", partial(as_usual, "filter", "sql")),
    Case("sql filter, no schema", partial(with_no_schema, "filter"), against="sql filter"),
    *(
        case
        for language in MODULES
        for name in ["map", "dedup"]
        for case in [
            Case(f"{language} {name}", partial(as_usual, name, language)),
            Case(f"{language} {name}, class", partial(as_class, name, language), against=f"{language} {name}"),
        ]
    ),
    Case("pydantic's share of the class", pydantic_alone, against="python map"),
    Case("view map", partial(as_view, "map"), against="sql map"),
    Case("sql totals", partial(as_usual, "totals", "sql")),
    Case("view totals", partial(as_view, "totals"), against="sql totals"),
    *(
        Case(f"{language} {name}", partial(drained, name, language))
        for name in ["tumbling", "sessions", "timers"]
        for language in ["sql", *MODULES]
    ),
]
