"""The commands other than `run`."""

import itertools
from functools import partial

import orjson
from cluster import require, rows_of
from process import Cost
from workloads import WORKLOADS, Spec, catalog, schema

from cases.trial import ACCOUNTS, BIDS, Case, Trial, documents, tally

EVENTS_PER_TESTED_DOCUMENT = 50
EVENTS_PER_TEST = 2000
EVENTS_PER_COLLECTION = 200
FIXTURE_TRANSACTION = 1000


def ingest(is_csv: bool, trial: Trial) -> Cost:
    spec = {"collections": {"bids": BIDS}}
    cost = trial.embedded(spec, "ingest", "bids", trial.inputs.bids_csv if is_csv else trial.inputs.bids)
    trial.check_bids(spec, "bids")
    return cost


def ingest_into_kafka(trial: Trial) -> Cost:
    spec = {"collections": {"bids": BIDS | {"topic": trial.output}}}
    cost = trial.on_kafka(spec, "ingest", "bids", trial.inputs.bids)
    require("ingest", rows_of(trial.cluster.digest("map", trial.output)), trial.inputs.count)
    return cost


def read_reduced(trial: Trial) -> Cost:
    """Each key has two documents."""
    spec = {"collections": {"accounts": ACCOUNTS}}
    for _ in range(2):
        trial.embedded(spec, "ingest", "accounts", trial.inputs.accounts)
    cost = trial.embedded(spec, "read", "accounts", "--reduce")
    require("read --reduce", tally(documents(trial.stdout), "total"), trial.inputs.totals(times=2))
    return cost


def preview(is_fixture: bool, trial: Trial) -> Cost:
    spec, fixture = catalog(WORKLOADS["map"], "sql", trial.inputs.count, trial.output), trial.folder / "fixture.jsonl"
    if is_fixture:
        with trial.inputs.bids.open("rb") as bids, fixture.open("wb") as lines:
            while transaction := [b'["bids",%s]\n' % bid[:-1] for bid in itertools.islice(bids, FIXTURE_TRANSACTION)]:
                lines.writelines([*transaction, b'{"commit":true}\n'])
        cost = trial.embedded(spec, "preview", "--fixture", fixture)
    else:
        trial.cluster.load("bids", trial.inputs.count)
        cost = trial.embedded(spec, "preview", "--brokers", trial.cluster.brokers, "--namespace", trial.output)
    require("preview", tally(documents(trial.stdout), "bidder"), trial.inputs.bidders)
    return cost


def test(trial: Trial, count: int, size: int) -> Cost:
    """`count` tests of the `totals` workload, with `size` bids each. A wrong answer fails the command."""
    spec, bids = catalog(WORKLOADS["totals"], "sql", 0, trial.output), documents(trial.inputs.bids)
    spec["tests"] = {}
    for number in range(count):
        given, totals = list(itertools.islice(bids, size)), dict[int, int]()
        for bid in given:
            totals[bid["auction"]] = totals.get(bid["auction"], 0) + bid["price"]
        (trial.folder / f"{number}.json").write_bytes(orjson.dumps(given))
        wanted = [{"auction": auction, "total": total} for auction, total in sorted(totals.items())]
        spec["tests"][f"tests/{number}"] = [
            {"ingest": {"collection": "bids", "documents": f"{number}.json"}},
            {"verify": {"collection": "results", "documents": wanted}},
        ]
    return trial.embedded(spec, "test")


def check(trial: Trial) -> Cost:
    """A tree of derivations in SQL, each with a schema of its own."""
    collections: Spec = {"bids/0": {"schema": schema("bid")}}
    for number in range(1, trial.inputs.count // EVENTS_PER_COLLECTION):
        properties = {name: {"type": "integer"} for name in ["auction", "price", f"own_{number}"]}
        query = f"SELECT $auction, $price, {number} AS own_{number};"
        transform = {"name": "fromParent", "source": f"bids/{number // 2}", "shuffle": "any", "lambda": query}
        collections[f"bids/{number}"] = {
            "schema": {"type": "object", "required": ["auction"], "properties": properties},
            "key": ["/auction"],
            "derive": {"using": {"sqlite": {}}, "transforms": [transform]},
        }
    return trial.embedded({"collections": collections}, "check")


CASES = [
    Case("ingest JSON", partial(ingest, False)),
    Case("ingest CSV", partial(ingest, True), against="ingest JSON"),
    Case("ingest JSON into Kafka", ingest_into_kafka, against="ingest JSON"),
    Case("read --reduce", read_reduced),
    Case("preview of a topic", partial(preview, False)),
    Case("preview of a fixture", partial(preview, True)),
    Case(
        "test, by documents",
        lambda trial: test(trial, count=1, size=trial.inputs.count // EVENTS_PER_TESTED_DOCUMENT),
        share=EVENTS_PER_TESTED_DOCUMENT,
    ),
    Case(
        "test, by tests",
        lambda trial: test(trial, count=trial.inputs.count // EVENTS_PER_TEST, size=5),
        share=EVENTS_PER_TEST,
    ),
    Case("check, by collections", check, share=EVENTS_PER_COLLECTION),
]
