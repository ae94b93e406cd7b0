//! Settings, exit statuses and signals, and the demo.

use crate::catalogs::*;
use crate::harness::{Project, Signal, eventually_eq, kafka, repository};
use std::io::Write;
use std::process::{Command, Stdio};

fn copying() -> Project {
    Project::embedded().with("flow.yaml", &sql("", "", &[COPY]))
}

#[test]
fn flags_win_over_variables_over_the_file() {
    let project = copying().with("derivant.toml", "data-dir = 'from-file'\n");
    project.ingest("ACME/in", &numbers([1]));
    let project = project.env("DERIVANT_DATA_DIR", "from-variable");
    project.ingest("ACME/in", &numbers([2]));
    project.run_with_input(&["ingest", "ACME/in", "--data-dir", "from-flag"], "{\"n\": 3}").success();
    for (dir, n) in [("from-file", 1), ("from-variable", 2), ("from-flag", 3)] {
        assert_eq!(project.run(&["--data-dir", dir, "read", "ACME/in"]).success().json(), numbers([n]));
    }
}

#[test]
fn mistakes_name_their_cause_and_exit_by_their_kind() {
    let project = copying();
    project.run(&["frobnicate"]).exits(2);
    project.run(&["status", "--namespace", "a/b"]).exits(2).says("namespace");
    project.run(&["read", "ACME/ou"]).exits(1).says("did you mean `ACME/out`?");
    project.run(&["check", "--source", "missing.yaml"]).exits(1).says("missing.yaml");
    project
        .run(&["status", "--brokers", kafka::brokers(), "-X", "isolation.level=read_uncommitted"])
        .exits(1)
        .says("isolation.level");
    project.write("derivant.toml", "brokers = '127.0.0.1:1'\n[kafka]\nenable.idempotence = false\n");
    project.run(&["status"]).exits(1).says("enable.idempotence");
    project.write("derivant.toml", "broker = 'x'\n");
    project.run(&["status"]).exits(1).says("did you mean `brokers`?");
}

#[test]
fn other_commands_work_while_run_does_and_signals_stop_it_cleanly() {
    let project = copying();
    assert_eq!(status(&project, "ACME/out")["state"], "waiting");
    assert!(!project.path(".derivant").exists());
    for (n, signal) in [(1, Signal::TERM), (2, Signal::INT)] {
        let (worker, follower) = (project.worker(&[]), project.spawn(&["read", "ACME/out", "--follow"], ""));
        project.ingest("ACME/in", &numbers([n]));
        eventually_eq(|| follower.stdout().lines().count(), n as usize);
        assert_eq!(status(&project, "ACME/out")["state"], "running");
        project.run(&["run", "--until-caught-up"]).exits(1).says("another `derivant run`");
        worker.signal(signal);
        worker.wait().success().says("ACME/out: 1 in, 1 out");
    }
}

#[test]
fn the_demo_gives_one_result_on_both_logs_and_kcat_can_feed_and_read_it() {
    let orders =
        Command::new("python3").arg(repository("examples/demo/orders.py")).arg("20000").output().unwrap().stdout;
    let [embedded, on_kafka] = both_logs().map(|project| {
        for file in ["flow.yaml", "unique.py", "revenue.ts"] {
            let text = std::fs::read_to_string(repository("examples/demo").join(file)).unwrap();
            project.write(file, &text.replace("demo/", "ACME/").replace("demo.", "ACME."));
        }
        project.env("DEMO_DATABASE", "report.db")
    });
    embedded.run_with_input(&["ingest", "ACME/orders"], &orders).success();
    let kcat = |mode: &[&str], topic: &str| {
        let mut command = Command::new("kcat");
        command.args(["-q", "-b", kafka::brokers(), "-t", &on_kafka.name(topic)]).args(mode);
        command
    };
    kafka::create_topic(&on_kafka.name("ACME.orders"), 3, &[]);
    let mut producer = kcat(&["-P"], "ACME.orders").stdin(Stdio::piped()).spawn().unwrap();
    producer.stdin.take().unwrap().write_all(&orders).unwrap();
    assert!(producer.wait().unwrap().success());

    let revenue = [&embedded, &on_kafka].map(|project| (project.catch_up(), project.read_reduced("ACME/revenue")).1);
    assert_eq!((&revenue[0], revenue[0].len()), (&revenue[1], 7));
    let printed = kcat(&["-C", "-e"], "ACME.revenue").output().unwrap().stdout;
    let partials: Vec<_> = serde_json::Deserializer::from_slice(&printed).into_iter().map(Result::unwrap).collect();
    assert_eq!(column(&partials, "cents").iter().sum::<i64>(), column(&revenue[0], "cents").iter().sum::<i64>());
}
