"""The benchmark's topics: inputs that are loaded once, and outputs that are checked and deleted."""

import contextlib
import functools
import subprocess
import uuid
from collections.abc import Generator

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

PARTITIONS = 4


def bench_data(*arguments: object) -> str:
    return subprocess.check_output(["bench-data", *map(str, arguments)], text=True).strip()


@functools.cache
def expected(workload: str, count: int) -> str:
    return bench_data("expect", workload, count)


class Cluster:
    def __init__(self, brokers: str) -> None:
        self.brokers = brokers
        self.admin = AdminClient({"bootstrap.servers": brokers})

    def topics(self) -> list[str]:
        return list(self.admin.list_topics(timeout=60).topics)

    def create(self, *topics: str) -> None:
        for creation in self.admin.create_topics([NewTopic(topic, PARTITIONS) for topic in topics]).values():
            creation.result()

    def load(self, kind: str, count: int) -> None:
        if f"{kind}-{count}" not in self.topics():
            self.create(f"{kind}-{count}", *([f"auctions-{count}"] if kind == "bids" else []))
            bench_data("load", self.brokers, kind, count)

    @contextlib.contextmanager
    def output(self) -> Generator[str]:
        """A new topic. Afterwards every topic with its name inside is deleted."""
        name = f"out-{uuid.uuid4().hex[:8]}"
        self.create(name)
        try:
            yield name
        finally:
            for deletion in self.admin.delete_topics([topic for topic in self.topics() if name in topic]).values():
                deletion.result()

    def check(self, workload: str, count: int, output: str) -> None:
        found = bench_data("digest", self.brokers, workload, output)
        if found != expected(workload, count):
            raise AssertionError(f"{workload} gave {found}, and should give {expected(workload, count)}")
