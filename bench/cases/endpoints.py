"""The endpoints. Kafka's reads from Kafka, and the others from the embedded log."""

import contextlib
import sqlite3
from collections.abc import Callable
from functools import partial

import duckdb
import orjson
from cluster import require
from process import Cost, measure
from registry import registry
from workloads import Spec

from cases.derivations import checked_run, workload_catalog
from cases.postgres import postgres, psql, query
from cases.trial import ACCOUNTS, Case, Trial, documents, tally

TALLY = "SELECT count(*), sum(total) FROM accounts"
# The columns that Derivant makes.
TABLE = "CREATE TABLE accounts (id bigint PRIMARY KEY, at timestamptz, name text, total bigint, document json)"
MERGE = """
    MERGE INTO accounts AS old USING staged AS new ON old.id = new.id
    WHEN MATCHED THEN UPDATE SET at = new.at, name = new.name, total = old.total + new.total, document = new.document
    WHEN NOT MATCHED THEN INSERT VALUES (new.id, new.at, new.name, new.total, new.document)
"""


def materialization(endpoint: Spec, source: str, resource: Spec) -> Spec:
    return {"endpoint": {"endpoint": endpoint, "bindings": [{"source": source, "resource": resource}]}}


def add_accounts(trial: Trial, endpoint: Spec, resource: Spec) -> Cost:
    materializations = materialization(endpoint, "accounts", resource)
    spec = {"collections": {"accounts": ACCOUNTS}, "materializations": materializations}
    trial.embedded(spec, "ingest", "accounts", trial.inputs.accounts)
    return trial.embedded(spec, "run", "--until-caught-up")


def kafka(format: str, trial: Trial) -> Cost:
    """It copies the bids, and the `filter` workload then checks the copy."""
    check, copy = workload_catalog(trial, "filter", "sql"), f"{trial.output}-copy"
    bids = check["collections"]["bids"]
    materializations = materialization({"kafka": {}}, "bids", {"topic": copy, "format": format})
    with registry([]) as url:
        spec = {"collections": {"bids": bids}, "materializations": materializations}
        cost = trial.on_kafka(spec, "run", "--until-caught-up", "--schema-registry", url)
        check["collections"]["bids"] = bids | {"topic": {"name": copy, "format": format}}
        checked_run(trial, "filter", check, "--schema-registry", url)
    return cost


def file(trial: Trial) -> Cost:
    cost = add_accounts(trial, {"file": {"directory": "out"}}, {"path": "accounts"})
    require("the file", tally(documents(trial.folder / "out/accounts.jsonl"), "total"), trial.inputs.totals())
    return cost


def parquet(trial: Trial) -> Cost:
    cost = add_accounts(trial, {"parquet": {"url": "out"}}, {"path": "accounts"})
    with duckdb.connect() as database:
        database.read_parquet(f"{trial.folder}/out/accounts/*/*.parquet").create_view("accounts")
        require("the files", database.execute(TALLY).fetchone(), trial.inputs.totals())
    return cost


def sqlite(trial: Trial) -> Cost:
    cost = add_accounts(trial, {"sqlite": {"path": "out.sqlite"}}, {"table": "accounts"})
    with contextlib.closing(sqlite3.connect(trial.folder / "out.sqlite")) as database:
        require("the table", database.execute(TALLY).fetchone(), trial.inputs.totals())
    return cost


def merge_by_hand(trial: Trial, url: str) -> Cost:
    rows = trial.folder / "accounts.tsv"
    if not rows.exists():
        query(url, TABLE)
        with rows.open("w") as lines:
            for it in documents(trial.inputs.accounts):
                document = orjson.dumps(it).decode()
                lines.write(f"{it['id']}\t2024-01-01T00:00:00Z\t{it['name']}\t{it['total']}\t{document}\n")
    stage = ["CREATE TEMPORARY TABLE staged (LIKE accounts)", f"\\copy staged FROM '{rows}'"]
    return measure(psql(url, "BEGIN", *stage, MERGE, "COMMIT"), trial.log)


def materialize(trial: Trial, url: str) -> Cost:
    return add_accounts(trial, {"postgres": {"url": url}}, {"table": "accounts"})


def upserts(name: str, add: Callable[[Trial, str], Cost], against: str | None = None) -> list[Case]:
    """A case for new keys and one for known keys, which share a run. The server's CPU time is not counted."""
    costs: dict[int, list[Cost]] = {}

    def run(index: int, trial: Trial) -> Cost:
        if trial.inputs.count not in costs:
            with postgres() as url:
                for times in [1, 2]:
                    query(url, "CHECKPOINT")
                    costs.setdefault(trial.inputs.count, []).append(add(trial, url))
                    require(name, tuple(map(int, query(url, TALLY).split("|"))), trial.inputs.totals(times))
        return costs[trial.inputs.count][index]

    return [
        Case(f"{name}, {keys} keys", partial(run, index), against and f"{against}, {keys} keys")
        for index, keys in enumerate(["new", "known"])
    ]


CASES = [
    Case("endpoint kafka", partial(kafka, "json")),
    Case("endpoint kafka, Avro", partial(kafka, "avro"), against="endpoint kafka"),
    Case("endpoint file", file),
    Case("endpoint parquet", parquet, against="endpoint file"),
    Case("endpoint sqlite", sqlite),
    *upserts("postgres by hand", merge_by_hand),
    *upserts("endpoint postgres", materialize, against="postgres by hand"),
]
