//! `derivant preview`, on fixtures and on both logs.

use crate::authoring::{catalog, module, sql};
use crate::harness::{PATIENCE, Project, Signal, eventually, eventually_eq, kafka};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Gives the size of each transaction, the running total, and how many transactions the instance has seen.
const BATCHES: &str = "import { IDerivation } from 'flow/out.ts';
export class Derivation extends IDerivation {
  size = 0; lived = 0; total: number;
  constructor(open) { super(open); this.total = open.state.total ?? 0; }
  each() { this.size++; this.total++; return []; }
  async flush() {
    const size = this.size;
    this.size = 0;
    return [{ size, total: this.total, lived: ++this.lived }];
  }
  startCommit() { return { state: { updated: { total: this.total }, mergePatch: false } }; }
}";

fn batching() -> Project {
    Project::embedded().with("flow.yaml", &catalog("", &module("typescript", "m.ts"), "{}")).with("m.ts", BATCHES)
}

fn copying() -> Project {
    let copy = sql("{name: copy, source: in, lambda: 'SELECT $id, $name'}");
    Project::embedded().with("flow.yaml", &catalog("", &copy, "{}"))
}

fn fixture(sizes: &[usize]) -> String {
    sizes.iter().map(|&size| "[\"in\", {\"id\": 1}]\n".repeat(size)).collect::<Vec<_>>().join("{\"commit\": true}\n\n")
}

fn column(documents: &[Value], name: &str) -> Vec<i64> {
    documents.iter().map(|document| document[name].as_i64().unwrap()).collect()
}

fn ids(ids: impl IntoIterator<Item = i64>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({"id": id})).collect()
}

#[test]
fn commit_lines_are_the_transactions_and_sessions_restart_from_saved_state() {
    let (project, fixture) = (batching(), fixture(&[2, 20_000, 1, 3, 4]));
    let preview = |flags: &[&str]| {
        project.run_with_input(&[&["preview", "--fixture", "-"], flags].concat(), &fixture).success().json()
    };
    assert_eq!(column(&preview(&[]), "size"), [2, 20_000, 1, 3, 4]);
    let restarted = preview(&["--sessions", "2,1,-1", "--initial-state", r#"{"total": 100000}"#]);
    assert_eq!(column(&restarted, "lived"), [1, 2, 1, 1, 2]);
    assert_eq!(column(&restarted, "total"), [100_002, 120_002, 120_003, 120_006, 120_010]);
    let update = json!(["connectorState", {"updated": {"total": 2}, "mergePatch": false}]);
    assert_eq!(preview(&["--sessions", "1", "--output-state"]), [json!({"size": 2, "total": 2, "lived": 1}), update]);
    assert!(!project.path(".derivant").exists());
}

#[test]
fn a_fixture_may_have_the_older_form_and_its_mistakes_name_their_line() {
    let preview = |fixture: &str| batching().run_with_input(&["preview", "--fixture", "-"], fixture);
    let older = "[\n [[\"in\", {}], [\"in\", {}]],\n [[\"out\", {}], [\"inn\", {}], [\"in\", {}]]\n]\n";
    assert_eq!(column(&preview(older).success().says("did you mean `in`?").json(), "size"), [2, 1]);
    assert_eq!(preview("").success().stdout, "");
    preview("[\"in\", {}]\n\n{\"id\": 1}\n").exits(1).says("line 3 of the fixture: expected [");
    preview("[\"in\", {]\n").exits(1).says("line 1 of the fixture");
    batching().run(&["preview", "--fixture", "none.jsonl"]).exits(1).says("none.jsonl");
    batching().run(&["preview", "--sessions", "0"]).exits(2);
    batching().run(&["preview", "--initial-state", "[]"]).exits(2);
}

#[test]
fn output_is_json_yaml_a_table_or_a_schema() {
    let fixture = "[\"in\", {\"id\": 1, \"name\": \"true\"}]\n[\"in\", {\"id\": 2}]\n";
    let project = copying().with("fixture.jsonl", fixture);
    let preview = |flags: &[&str]| project.run(&[&["preview", "--fixture", "fixture.jsonl"], flags].concat()).success();
    assert_eq!(preview(&["--limit", "1"]).stdout, "{\"id\":1,\"name\":\"true\"}\n");
    assert_eq!(preview(&["-o", "yaml"]).stdout, "---\nid: 1\nname: \"true\"\n---\nid: 2\nname: null\n");
    assert_eq!(preview(&["-o", "table"]).stdout, " id  name\n 1   true\n 2\n");
    let schemas = preview(&["--infer-schema", "--collection", "out"]).json();
    assert_eq!((schemas.len(), &schemas[0]["properties"]["id"]["type"]), (1, &json!("integer")));
}

#[test]
fn a_bad_record_ends_a_preview_or_is_warned_of() {
    let strict = "schema: {type: object, properties: {id: {maximum: 1}}}";
    let derive = sql("{name: copy, source: in, lambda: SELECT $id}");
    let project = Project::embedded().with("flow.yaml", &catalog(strict, &derive, "{}").replace("{key: [/id]}", "{}"));
    project.ingest("in", &ids([1, 2, 0]));
    project.write("fixture.jsonl", "[\"in\", {\"id\": 1}]\n[\"in\", {\"id\": 2}]\n[\"in\", {\"id\": 0}]\n");
    let commands = [&["preview"][..], &["preview", "--fixture", "fixture.jsonl"]];
    for command in commands {
        assert_eq!(project.run(command).exits(1).says("offset 1").says("/id is 2").json(), ids([1]));
    }
    project.write("flow.yaml", &project.read_file("flow.yaml").replace("{using:", "{onError: deadLetter, using:"));
    for command in commands {
        assert_eq!(project.run(command).success().says("dead-letters in partition 0, offset 1").json(), ids([1, 0]));
    }
}

const CHAIN: &str = "
collections:
  ACME/in: {}
  ACME/doubled:
    derive: {using: {sqlite: {}}, transforms: [{name: a, source: ACME/in, lambda: SELECT $id * 2 AS id}]}
  ACME/countdown:
    derive:
      using: {sqlite: {}}
      transforms:
        - {name: start, source: ACME/doubled, lambda: SELECT $id}
        - {name: again, source: ACME/countdown, lambda: SELECT $id - 1 AS id WHERE $id > 1}
";

/// Without those that SQLite keeps beside a database until some later connection tidies up.
fn files(dir: &Path) -> BTreeSet<PathBuf> {
    let paths = glob::glob(dir.join("**/*").to_str().unwrap()).unwrap().map(Result::unwrap);
    paths.filter(|path| !path.extension().is_some_and(|it| it == "sqlite-wal" || it == "sqlite-shm")).collect()
}

/// The embedded log's partitions with their ends, or the project's topics and consumer groups on the broker.
fn on_the_log(project: &Project) -> BTreeSet<String> {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    let embedded = project.path(".derivant/log/log.sqlite");
    if embedded.exists() {
        let log = rusqlite::Connection::open(embedded).unwrap();
        let mut query = log.prepare("SELECT concat_ws(' ', topic, number, end_offset) FROM partitions").unwrap();
        return query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    }
    let client: BaseConsumer = kafka::config().create().unwrap();
    let topics = client.fetch_metadata(None, PATIENCE).unwrap();
    // A new broker refuses while its coordinator loads.
    let groups = eventually("the groups", || client.fetch_group_list(None, PATIENCE).ok());
    let names = topics.topics().iter().map(|it| it.name()).chain(groups.groups().iter().map(|it| it.name()));
    names.filter(|name| name.contains(&project.id) || name.contains("sandbox")).map(String::from).collect()
}

#[test]
fn a_live_preview_reads_itself_runs_what_has_not_run_and_leaves_no_trace() {
    for project in [Project::embedded(), Project::kafka()] {
        let (project, command) = (project.with("flow.yaml", CHAIN), ["preview", "--name", "ACME/countdown"]);
        project.run(&["preview"]).exits(2).says("ACME/countdown, ACME/doubled");
        project.run(&command).exits(1).says("derivant ingest ACME/in");
        assert!(!project.path(".derivant").exists());
        project.ingest("ACME/in", &ids([2]));
        let before = (files(project.dir()), on_the_log(&project));
        assert_eq!(project.run(&command).success().says("has not run yet").json(), ids([4, 3, 2, 1]));
        assert_eq!((files(project.dir()), on_the_log(&project)), before);

        // What the real derivation has written is not read, and its real source now is.
        project.catch_up();
        project.write("flow.yaml", &CHAIN.replace("* 2", "* 3"));
        assert_eq!(project.run(&command).success().json(), ids([4, 3, 2, 1]));
        assert_eq!(project.read("ACME/countdown").len(), 4);
    }
}

#[test]
fn a_live_preview_can_follow_and_ends_by_its_timeout_its_limit_or_a_signal() {
    for project in [Project::embedded(), Project::kafka()] {
        let project = project.with("flow.yaml", CHAIN);
        let preview = |flags: &[&str]| project.spawn(&[&["preview", "--name", "ACME/doubled"], flags].concat(), "");
        project.ingest("ACME/in", &ids([1]));
        let (mut following, limited) = (preview(&["--follow"]), preview(&["--timeout", "1h", "--limit", "2"]));
        following.wait_for("caught up");
        project.ingest("ACME/in", &ids([2, 3]));
        eventually_eq(|| following.stdout().lines().count(), 3);
        following.signal(Signal::INT);
        assert_eq!(following.wait().success().json(), ids([2, 4, 6]));
        assert_eq!(limited.wait().success().json(), ids([2, 4]));
        preview(&["--timeout", "1s", "--delay", "1h"]).wait().success();
    }
}

#[test]
fn live_sessions_count_transactions() {
    let project = batching();
    project.ingest("in", &ids([0]));
    let preview = project.spawn(&["preview", "--follow", "--sessions", "2,1"], "");
    for id in 1..=2 {
        eventually_eq(|| preview.stdout().lines().count(), id as usize);
        project.ingest("in", &ids([id]));
    }
    let printed = preview.wait().success().json();
    assert_eq!((column(&printed, "total"), column(&printed, "lived")), (vec![1, 2, 3], vec![1, 2, 1]));
}
