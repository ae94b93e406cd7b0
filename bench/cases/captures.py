"""The captures, into the embedded log."""

import itertools
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from process import Cost, Process
from workloads import Spec, write_catalog

from cases.trial import BIDS, Case, Trial

CLIENTS = 4
REQUEST_LINES = 1000


def capture_catalog(endpoint: Spec, resource: Spec) -> Spec:
    capture = {"endpoint": endpoint, "bindings": [{"resource": resource, "target": "bids"}]}
    return {"collections": {"bids": BIDS}, "captures": {"inbox": capture}}


def file(trial: Trial) -> Cost:
    spec = capture_catalog({"file": {"directory": str(trial.inputs.folder)}}, {"glob": trial.inputs.bids.name})
    cost = trial.embedded(spec, "run", "--until-caught-up")
    trial.check_bids(spec, "bids")
    return cost


def http(trial: Trial) -> Cost:
    spec = capture_catalog({"http": {}}, {"path": "bids"})
    with trial.inputs.bids.open("rb") as bids:
        bodies = list(iter(lambda: b"".join(itertools.islice(bids, REQUEST_LINES)), b""))
    command = ["derivant", "run", "--source", str(write_catalog(spec, trial.folder)), "--listen", "127.0.0.1:0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def addresses() -> list[str]:
        return re.findall(r"http://127\.0\.0\.1:\d+", trial.log.read_text())

    with Process(command, trial.log) as worker, ThreadPoolExecutor(CLIENTS) as clients:
        worker.run_until(addresses, pause=0.005)
        url = f"{addresses()[0]}/capture/bids"
        list(clients.map(lambda body: opener.open(url, body).read(), bodies))
        worker.terminate()
        cost = worker.wait()
    trial.check_bids(spec, "bids")
    return cost


CASES = [Case("capture file", file), Case("capture http", http)]
