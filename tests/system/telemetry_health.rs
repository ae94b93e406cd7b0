//! `/healthz` and `/readyz`.

use crate::harness::tools::get;
use crate::harness::{Project, Worker, eventually, eventually_eq, free_ports};
use crate::telemetry::sample;
use serde_json::json;

fn probe(url: &str, path: &str) -> (u16, String) {
    eventually("an answer", || get(&format!("{url}/{path}")))
}

fn wait_until_ready(worker: &mut Worker) -> String {
    let url = worker.url();
    eventually_eq(|| probe(&url, "readyz").0, 200);
    url
}

#[test]
fn a_worker_that_is_starting_is_alive_and_not_ready() {
    let project = Project::embedded().with("flow.yaml", STOPPING);
    project.ingest("ACME/numbers", &[json!({"n": 1})]);
    // Another writer holds the log, so the worker cannot register its tasks.
    let log = rusqlite::Connection::open(project.path(".derivant/log/log.sqlite")).unwrap();
    log.execute_batch("BEGIN IMMEDIATE").unwrap();

    let address = format!("127.0.0.1:{}", free_ports(1));
    let (mut worker, url) = (project.spawn(&["run", "--listen", &address], ""), format!("http://{address}"));
    assert_eq!(["healthz", "metrics", "readyz", "other"].map(|path| probe(&url, path).0), [200, 200, 503, 503]);
    assert_eq!(sample(&url, "derivant_log_up"), Some(0.0));
    drop(log);
    wait_until_ready(&mut worker);
    assert_eq!(probe(&url, "capture/other").0 / 100, 4);
}

#[test]
fn a_long_restore_is_alive_and_a_wedged_shard_is_not() {
    let catalog = "
collections:
  ACME/numbers: {}
  ACME/restoring:
    derive:
      using: {python: {module: restoring.py}}
      transforms: [{name: copy, source: ACME/numbers, shuffle: any}]
  ACME/wedged:
    derive:
      using: {python: {module: wedged.py}}
      shards: {count: 1}
      transforms: [{name: copy, source: ACME/numbers, shuffle: any}]
";
    let gate = "
import os, time

def wait():
    while not os.path.exists(os.path.join(os.path.dirname(__file__), 'open')):
        time.sleep(0.1)
";
    let restoring = "
from ACME.restoring import Document, IDerivation
from gate import wait

class Derivation(IDerivation):
    def __init__(self, open):
        wait()

    async def copy(self, read):
        yield Document()
";
    let project = Project::embedded().with("flow.yaml", catalog).with("gate.py", gate).with("restoring.py", restoring);
    project.write("wedged.py", "from gate import wait\n\ndef copy(doc):\n    wait()\n");
    project.ingest("ACME/numbers", &[json!({"n": 1})]);
    let mut worker = project.worker(&["--lambda-timeout", "1h", "--stall-timeout", "7s"]);
    let url = worker.url();

    let why = eventually("a wedge", || Some(probe(&url, "healthz")).filter(|(status, _)| *status == 503)).1;
    assert!(why.contains("/wedged shard 0 has been silent") && why.lines().count() == 1, "{why}");
    assert_eq!(probe(&url, "readyz"), (503, project.name("ACME/restoring is restoring\n")));
    assert!(sample(&url, &project.name("derivant_lag_seconds{task=\"ACME/wedged\"}")).is_some());
    project.write("open", "");
    wait_until_ready(&mut worker);
    eventually_eq(|| probe(&url, "healthz").0, 200);
}

const STOPPING: &str = "
collections:
  ACME/numbers: {}
  ACME/positive:
    schema: {type: object, properties: {n: {minimum: 0}}}
    derive:
      using: {sqlite: {}}
      shards: {count: 1}
      transforms: [{name: copy, source: ACME/numbers, shuffle: any, lambda: SELECT $n}]
";

#[test]
fn neither_a_stopped_shard_nor_a_standby_holds_up_a_rollout() {
    let project = Project::kafka().with("flow.yaml", STOPPING);
    project.ingest("ACME/numbers", &[json!({"n": 1}), json!({"n": -1})]);
    let mut workers = ["a", "b"].map(|name| project.worker(&["--data-dir", name]));
    let urls = workers.each_mut().map(wait_until_ready);
    let stopped = |url: &String| sample(url, "derivant_shards{phase=\"stopped\"").unwrap();
    eventually_eq(|| urls.iter().map(stopped).sum::<f64>(), 1.0);
    eventually("its lag to grow", || urls.iter().find(|url| sample(url, "derivant_lag_seconds") > Some(1.0)));
    for url in &urls {
        assert_eq!([probe(url, "healthz").0, probe(url, "readyz").0], [200, 200]);
    }
}
