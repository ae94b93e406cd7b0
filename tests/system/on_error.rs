//! Records that cannot be processed: `stop`, `deadLetter`, and what each leaves behind.

use crate::catalogs::*;
use crate::harness::Project;
use crate::harness::kafka::{self, Record};
use serde_json::json;

const INTEGERS: &str = "schema: {type: object, properties: {n: {type: integer}}}";

fn with_records(catalog: &str, records: impl IntoIterator<Item = Record>) -> Project {
    let project = Project::kafka().with("flow.yaml", catalog);
    kafka::create_topic(&project.name("ACME.in"), 2, &[("max.message.bytes", "16000000")]);
    kafka::produce(&project.name("ACME.in"), records);
    project
}

fn dead_letters(project: &Project) -> Vec<serde_json::Value> {
    project.run(&["read", "ACME/out", "--dead-letter"]).success().json()
}

#[test]
fn stop_commits_what_precedes_the_record_and_spares_other_shards() {
    let values = [(0, r#"{"n":1}"#), (0, r#"{"n":"12,50"}"#), (0, r#"{"n":3}"#), (1, r#"{"n":4}"#)];
    let project = with_records(
        &sql(INTEGERS, "", &[COPY]),
        values.map(|(partition, value)| Record::new(value).partition(partition)),
    );
    for _ in 0..2 {
        let stopped = project.run(&["run", "--until-caught-up"]).exits(1);
        stopped.says("ACME/out stopped at ACME.in partition 0, offset 1 (transform `copy`)").says("/n is \"12,50\"");
        assert_eq!(output(&project), [1, 4]);
    }
    let status = status(&project, "ACME/out");
    assert_eq!((&status["state"], &status["lag"]), (&json!("stopped"), &json!(2)));
    assert!(status["error"].as_str().unwrap().contains("offset 1"));

    project.write(
        "flow.yaml",
        &sql(INTEGERS, "", &["name: copy, source: ACME/in, lambda: 'SELECT CAST($n AS INTEGER) AS n;'"]),
    );
    project.catch_up();
    assert_eq!(output(&project), [1, 3, 4, 12]);
}

#[test]
fn a_record_with_no_key_stops_every_shard_or_is_dead_lettered_once() {
    let values: [&[u8]; 6] = [br#"{"n":1}"#, b"", br#"{"a": NaN}"#, b"\xff\xfe", b"[1]", br#"{"n":2}"#];
    let keyed = format!("{COPY}, shuffle: {{key: [/n]}}");
    let project = with_records(&sql("", "", &[&keyed]), values.map(Record::new));
    let stopped = project.run(&["run", "--until-caught-up"]).exits(1);
    assert_eq!(stopped.stderr.matches("stopped at").count(), 1, "{}", stopped.stderr);
    assert_eq!(output(&project), [1]);

    project.write("flow.yaml", &sql("", "onError: deadLetter", &[&keyed]));
    project.catch_up();
    assert_eq!(output(&project), [1, 2]);
    assert_eq!(sorted(column(&dead_letters(&project), "offset")), [1, 2, 3, 4]);
    let letters = kafka::read_committed(&project.name("ACME.out.dead-letter"));
    assert_eq!(sorted(letters.iter().map(|it| it.value.as_deref().unwrap()).collect()), sorted(values[1..5].to_vec()));
    assert!(letters[0].headers.contains(&("derivant.topic".into(), Some(project.name("ACME.in").into()))));
}

#[test]
fn a_dead_letter_leaves_no_trace_in_state_or_output() {
    // Multiples of 7 fail in the lambda, and of 5 in the schema, each after writing a row and a good document.
    let lambda = "INSERT INTO seen VALUES ($n); SELECT count(*) AS n FROM seen; \
                  SELECT json(\"{\") WHERE $n % 7 = 0; SELECT ''text'' AS n WHERE $n % 5 = 0;";
    let lambda = lambda.replace("\"{\"", "''{'' || $n");
    for project in both_logs() {
        let derive = "using: {sqlite: {migrations: ['CREATE TABLE seen (n);']}}, onError: deadLetter";
        project.write("flow.yaml", &sql(INTEGERS, derive, &[&format!("name: t, source: ACME/in, lambda: '{lambda}'")]));
        project.ingest("ACME/in", &numbers(1..=3500));
        project.catch_up();
        assert_eq!(output(&project), Vec::from_iter(1..=2400));
        assert_eq!(dead_letters(&project).len(), 1100);
    }
}

#[test]
fn large_state_is_kept_and_a_large_output_gets_the_policy() {
    let lambda = "INSERT INTO big SELECT zeroblob(5000000) WHERE $n = 1; SELECT hex(zeroblob(2500000)) AS huge WHERE $n = 2; \
                  SELECT length(value) AS n FROM big WHERE $n = 3;";
    let derive = "using: {sqlite: {migrations: ['CREATE TABLE big (value);']}}, onError: deadLetter";
    let catalog = sql("", derive, &[&format!("name: t, source: ACME/in, lambda: '{lambda}'")]);
    let project = with_records(&catalog, numbers([1, 2]).iter().map(Record::of));
    project.catch_up();
    assert!(dead_letters(&project)[0]["cause"].as_str().unwrap().contains("too large"));
    std::fs::remove_dir_all(project.path(".derivant/state")).unwrap();
    project.ingest("ACME/in", &numbers([3]));
    project.catch_up();
    assert_eq!(output(&project), [5_000_000]);
}

#[test]
fn redacted_values_reach_no_lambda_error_or_dead_letter() {
    let source = "ACME/in: {schema: {type: object, properties: {n: {type: integer}, \
                  email: {type: string, redact: {strategy: sha256}}, pin: {type: integer, redact: {strategy: block}}}}}";
    let catalog = sql("", "onError: deadLetter", &["name: t, source: ACME/in, lambda: 'SELECT json($flow_document);'"]);
    let values = [
        r#"{"n":1,"email":"secret@x","pin":4242}"#,
        r#"{"n":"x","email":"secret@x"}"#,
        r#"{"pin":"secret"}"#,
        r#"{"email":"secret@x""#,
    ];
    let project = with_records(&catalog.replace("ACME/in: {}", source), values.map(Record::new));
    let logged = project.catch_up().stderr;
    let (docs, letters) = (project.read("ACME/out"), dead_letters(&project));
    assert!(docs[0]["email"].as_str().unwrap().starts_with("sha256:") && docs[0].get("pin").is_none(), "{docs:?}");
    assert_eq!(letters.len(), 3);
    assert!(!format!("{logged} {docs:?} {letters:?}").contains("secret"), "{letters:?}");
}

#[test]
fn a_tombstone_is_a_delete_if_its_key_fits() {
    let source =
        "ACME/in: {key: [/id], schema: {type: object, required: [id, n], properties: {id: {type: integer}, n: {}}}}";
    let catalog =
        sql("key: [/id]", "onError: deadLetter", &["name: t, source: ACME/in, lambda: 'SELECT json($flow_document);'"]);
    let docs = [1, 2].map(|id| Record::of(&json!({"id": id, "n": id})).key(id.to_string()));
    let project = with_records(
        &catalog.replace("ACME/in: {}", source),
        docs.into_iter().chain(["1", "one"].map(Record::tombstone)),
    );
    project.catch_up();
    assert!(project.read("ACME/out").contains(&json!({"id": 1, "_meta": {"op": "d"}})));
    assert_eq!(project.read_reduced("ACME/out"), [json!({"id": 2, "n": 2})]);
    assert_eq!(column(&dead_letters(&project), "offset"), [3]);
}

#[test]
fn a_tombstone_of_a_collection_with_no_key_is_skipped_and_counted() {
    let project = with_records(&sql("", "", &[COPY]), [Record::tombstone("a"), Record::of(&json!({"n": 1}))]);
    project.catch_up().says("tombstones skipped: 1");
    assert_eq!(output(&project), [1]);
}
