//! A worker with more shards and sources than it keeps Kafka clients for.

use crate::harness::kafka::{self, Record, Writer};
use crate::harness::tools::{get, kafka_clients};
use crate::harness::{Project, Worker, eventually, eventually_eq};
use crate::log::{Reader, connect, read, records, texts, topic, write};
use derivant_error::Error;
use derivant_kafka::KafkaLog;
use derivant_log::{Log, NewTopic, Records, Signal};
use serde_json::json;

/// How many of each a worker keeps however idle they are.
const KEPT_CONSUMERS: usize = 32;
const KEPT_PRODUCERS: usize = 48;
const TASKS: usize = 40;
const SHARDS: usize = 2;

/// Each task numbers the documents of each shard, so its state shows in its output.
fn catalog() -> String {
    let task = |number| {
        format!(
            "  ACME/out{number}:
    topic: {{partitions: 1}}
    derive:
      using: {{sqlite: {{migrations: ['CREATE TABLE seen (n INTEGER);']}}}}
      shards: {{count: {SHARDS}}}
      transforms:
        - name: count
          source: ACME/in
          shuffle: {{key: [/k]}}
          lambda: INSERT INTO seen VALUES ($n); SELECT count(*) AS n FROM seen;
"
        )
    };
    format!("collections:\n  ACME/in: {{}}\n{}", (0..TASKS).map(task).collect::<String>())
}

fn start_and_wait_for_rest(project: &Project) -> Worker {
    let mut worker = project.worker(&[]);
    let url = worker.url();
    eventually("readiness", || get(&format!("{url}/readyz")).filter(|(status, _)| *status == 200));
    // Each task has a client for its group, and the worker has three of its own.
    let most = TASKS + KEPT_CONSUMERS + KEPT_PRODUCERS + 3;
    eventually("idle tasks to rest", || (kafka_clients(&worker) <= most).then_some(()));
    worker
}

#[test]
fn idle_tasks_give_up_their_clients_and_still_wake_and_stop_cleanly() {
    let (project, log) = (Project::kafka().with("flow.yaml", &catalog()), connect());
    let source = project.name("ACME.in");
    kafka::create_topic(&source, 1, &[]);
    let send_and_see_everywhere = |n: usize| {
        kafka::produce(&source, [Record::of(&json!({"k": "same", "n": n}))]);
        let expected: Vec<_> = (1..=n).map(|count| format!("same={}", json!({"n": count}))).collect();
        for number in 0..TASKS {
            eventually_eq(|| texts(&read(&log, &project.name(&format!("ACME.out{number}")))), &expected[..]);
        }
    };

    let worker = start_and_wait_for_rest(&project);
    send_and_see_everywhere(1);
    worker.stop().success();

    let worker = start_and_wait_for_rest(&project);
    send_and_see_everywhere(2);
    worker.stop().success();
    let rows = project.run(&["status"]).success().json();
    assert_eq!(rows.iter().filter(|row| row["state"] == "idle").count(), TASKS, "{rows:?}");
}

/// While these live, a new consumer with nothing to read has no client.
fn crowd(log: &KafkaLog) -> Vec<Reader> {
    let name = topic(log, 1, &[]);
    (0..KEPT_CONSUMERS).map(|_| Reader::new(log, &name, &[(0, 0)])).collect()
}

#[test]
fn a_resting_consumer_wakes_for_a_commit_and_with_the_others_of_its_reader() {
    let log = connect();
    let _crowd = crowd(&log);
    let [quiet, busy] = [(); 2].map(|()| topic(&log, 1, &[]));

    let mut reader = Reader::new(&log, &quiet, &[(0, 0)]);
    let writer = Writer::transactional();
    writer.send(&quiet, [Record::new("aborted")]);
    writer.abort();
    writer.send(&quiet, [Record::new("kept")]);
    writer.commit();
    assert_eq!(texts(&reader.until(0, 4).unwrap()), ["kept"]);

    let wake = Signal::default();
    let mut resting = log.consumer(&quiet, &[(0, 4)], wake.clone()).unwrap();
    write(&log, &busy, &records(["later"]));
    let mut reading = log.consumer(&busy, &[(0, 0)], wake).unwrap();
    kafka::produce(&quiet, [Record::new("earlier")]);
    let mut taken = Records::default();
    eventually("a record", || reading.poll(0, &mut taken).ok().filter(|_| !taken.is_empty()));
    let polled = resting.poll(0, &mut taken).unwrap();
    assert!(!polled.at_end || taken.len() == 2, "it hid a record from its reader's merge");
}

#[test]
fn a_resting_consumer_does_not_read_a_topic_that_was_created_again() {
    let log = connect();
    let _crowd = crowd(&log);
    let name = topic(&log, 1, &[]);
    let mut reader = Reader::new(&log, &name, &[(0, 0)]);
    log.delete(&name).unwrap();
    log.create(&NewTopic { name: name.clone(), partitions: 1, config: [].into() }).unwrap();
    write(&log, &name, &records(["new"]));
    assert_eq!(reader.until(0, 1).err(), Some(Error::OutOfRange));
}

#[test]
fn a_topic_that_is_refused_spoils_no_other_of_its_batch() {
    let log = connect();
    let existing = topic(&log, 1, &[]);
    let names = [format!("{existing}.a"), format!("{existing}.refused"), existing.clone(), format!("{existing}.b")];
    let mut topics = names.clone().map(|name| NewTopic { name, partitions: 3, config: [].into() });
    topics[1].config.insert("cleanup.policy".into(), "never".into());
    topics[3].config.insert("cleanup.policy".into(), "compact".into());
    let outcomes = log.create_all(&topics).unwrap();
    assert!(matches!(&outcomes[..], [Ok(true), Err(why), Ok(false), Ok(true)] if why.to_string().contains(&names[1])));

    let details = log.inspect_all(&names.each_ref().map(String::as_str)).unwrap();
    let found: Vec<_> = details.iter().map(|it| it.as_ref().map(|it| (it.bounds.len(), it.policy.compacted))).collect();
    assert_eq!(found, [Some((3, false)), None, Some((1, false)), Some((3, true))]);
}
