"""One run of one case, and the inputs that cases share."""

import csv
import functools
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import engines
import orjson
from cluster import Cluster, print_input, require
from process import Cost, measure
from workloads import Spec, schema, write_catalog

Doc = dict[str, Any]
# With a key, they are spread over four partitions.
BIDS: Spec = {"schema": schema("bid"), "key": ["/auction"]}
ACCOUNTS: Spec = {
    "key": ["/id"],
    "schema": {
        "type": "object",
        "reduce": {"strategy": "merge"},
        "required": ["id"],
        "properties": {
            "id": {"type": "integer"},
            "name": {"type": "string"},
            "total": {"type": "integer", "reduce": {"strategy": "sum"}},
        },
    },
}


def documents(path: Path) -> Iterator[Doc]:
    with path.open("rb") as lines:
        yield from map(orjson.loads, lines)


def tally(docs: Iterable[Doc], field: str) -> tuple[int, int]:
    """Their count, and the sum of one field."""
    values = [doc[field] for doc in docs]
    return len(values), sum(values)


@dataclass
class Inputs:
    """Files of `count` documents, each made when first wanted."""

    count: int
    folder: Path

    @functools.cached_property
    def bids(self) -> Path:
        return print_input("bids", self.count, self.folder / "bids.jsonl")

    @functools.cached_property
    def bids_csv(self) -> Path:
        path = self.folder / "bids.csv"
        with path.open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(next(documents(self.bids)))
            rows.writerows(bid.values() for bid in documents(self.bids))
        return path

    @functools.cached_property
    def bidders(self) -> tuple[int, int]:
        return tally(documents(self.bids), "bidder")

    @functools.cached_property
    def accounts(self) -> Path:
        """Each key once, in no order, with its id as its total."""
        path, ids = self.folder / "accounts.jsonl", random.Random(1).sample(range(self.count), self.count)
        path.write_text("".join(f'{{"id":{it},"name":"customer {it}","total":{it}}}\n' for it in ids))
        return path

    def totals(self, times: int = 1) -> tuple[int, int]:
        """The tally of the accounts, after they have been added this many times."""
        return self.count, times * sum(range(self.count))


@dataclass(frozen=True)
class Trial:
    cluster: Cluster
    inputs: Inputs
    # An empty topic, and an empty folder.
    output: str
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def stdout(self) -> Path:
        """Of the last `embedded` command."""
        return self.folder / "stdout"

    def embedded(self, spec: Spec, *arguments: object) -> Cost:
        self.stdout.unlink(missing_ok=True)
        command = ["derivant", *arguments, "--source", write_catalog(spec, self.folder)]
        return measure(list(map(str, command)), self.log, self.stdout)

    def on_kafka(self, spec: Spec, *arguments: object) -> Cost:
        command = engines.derivant(spec, self.cluster.brokers, self.output, self.folder, *map(str, arguments))
        return measure(command, self.log)

    def check_bids(self, spec: Spec, collection: str) -> None:
        """The collection, on the embedded log, has a document for each bid."""
        self.embedded(spec, "read", collection)
        require(collection, tally(documents(self.stdout), "bidder"), self.inputs.bidders)


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[[Trial], Cost]
    # The case that it is compared with, which comes before it.
    against: str | None = None
    # It works on one item for this many events.
    share: int = 1
