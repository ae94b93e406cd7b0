//! Tasks of one worker that read the same topic, and so share its consumer and its documents.

use crate::harness::kafka::{self, Record};
use crate::harness::tools::kafka_clients;
use crate::harness::{Project, eventually, eventually_eq};
use serde_json::json;

/// `ACME/other` reads the same topic by a schema of its own.
const CATALOG: &str = "
collections:
  ACME/in:
    schema: {type: object, required: [n, region], properties: {n: {type: integer}, region: {type: string}}}
    projections: {region: {location: /region, partition: true}}
  ACME/other:
    topic: ACME.in
    schema: {type: object, required: [n], properties: {n: {type: integer, minimum: 3}}}
";

const TASKS: [(&str, &str); 5] = [
    ("all", "source: ACME/in"),
    ("keyed", "source: ACME/in, shuffle: {key: [/region]}"),
    ("europe", "source: {name: ACME/in, partitions: {include: {region: [eu]}}}"),
    ("recent", "source: {name: ACME/in, notBefore: 2023-11-14T22:13:22Z}"),
    ("strict", "source: ACME/other"),
];

fn task((name, reading): (&str, &str)) -> String {
    format!(
        "  ACME/{name}:
    derive:
      using: {{sqlite: {{}}}}
      onError: deadLetter
      shards: {{count: 1}}
      transforms: [{{name: copy, {reading}, lambda: SELECT $n;}}]
"
    )
}

fn numbers(project: &Project, task: &str) -> Vec<i64> {
    let records = kafka::read_committed(&project.name(&format!("ACME.{task}")));
    let mut numbers: Vec<_> = records.iter().map(|record| record.json()["n"].as_i64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn tasks_that_share_a_consumer_each_select_and_check_by_their_own_rules() {
    let project = Project::kafka().with("flow.yaml", &(CATALOG.to_owned() + &TASKS.map(task).concat()));
    let topic = project.name("ACME.in");
    kafka::create_topic(&topic, 2, &[("retention.ms", "-1")]);
    let worker = project.worker(&[]);
    kafka::produce(&topic, [Record::of(&json!({"n": 9, "region": "eu"}))]);
    for (name, _) in TASKS {
        eventually("the first output", || project.run(&["read", &format!("ACME/{name}")]).json().pop());
    }
    // Each task has a producer and a client for its group. The worker has three of its own, and one consumer.
    eventually("one consumer", || (kafka_clients(&worker) <= 2 * TASKS.len() + 4).then_some(()));

    let docs = [json!({"n": 1, "region": "eu"}), json!({"n": 2, "region": "us"}), json!({"n": 3})];
    let stamped = (1..).zip(&docs).map(|(second, doc)| Record::of(doc).at(1_700_000_000_000 + second * 1000));
    kafka::produce(&topic, stamped.chain([Record::new("not JSON")]));
    for (name, expected, letters) in [
        ("all", &[1, 2, 9][..], 2),
        ("keyed", &[1, 2, 9], 2),
        ("europe", &[1, 9], 1),
        ("recent", &[2, 9], 2),
        ("strict", &[3, 9], 3),
    ] {
        eventually_eq(|| numbers(&project, name), expected);
        eventually_eq(|| project.run(&["read", &format!("ACME/{name}"), "--dead-letter"]).json().len(), letters);
    }
    worker.stop().success();
}

#[test]
fn a_slow_task_holds_up_no_other_on_a_backlog() {
    const RECORDS: i64 = 6000;
    let slow = "  ACME/slow:
    derive:
      using: {python: {module: slow.py}}
      shards: {count: 1}
      transforms: [{name: copy, source: ACME/in}]
";
    let project = Project::kafka()
        .with("flow.yaml", &(CATALOG.to_owned() + &task(TASKS[0]) + &task(TASKS[1]) + slow))
        .with("slow.py", "import time\n\ndef copy(doc):\n    time.sleep(0.2)\n    return {'n': doc['n']}\n");
    let topic = project.name("ACME.in");
    kafka::create_topic(&topic, 2, &[]);
    let padding = "x".repeat(10_000);
    kafka::produce(&topic, (0..RECORDS).map(|n| Record::of(&json!({"n": n, "region": "eu", "padding": padding}))));

    let worker = project.worker(&[]);
    for name in ["all", "keyed"] {
        eventually("the first output", || project.run(&["read", &format!("ACME/{name}")]).json().pop());
        eventually_eq(|| numbers(&project, name), Vec::from_iter(0..RECORDS));
    }
    assert!(eventually("the slow task's output", || Some(numbers(&project, "slow").len()).filter(|&it| it > 0)) < 2000);
    worker.stop().success();
}
