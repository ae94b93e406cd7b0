//! Inputs and conditions that break stream processors, each through a whole `run`. See also `sources` and `on_error`.

use crate::catalogs::*;
use crate::harness::kafka::{self, Record};
use crate::harness::{Project, Signal, eventually, eventually_eq, postgres};
use crate::languages::{FORMS, Form};
use serde_json::{Value, json};

const BIG: i64 = 228_930_314_431_312_345;

fn dead_letter_causes(project: &Project) -> Vec<String> {
    let letters = project.run(&["read", "ACME/out", "--dead-letter"]).success().json();
    letters.iter().map(|letter| letter["cause"].as_str().unwrap().into()).collect()
}

/// `ACME/out` in one form, with `onError: deadLetter`. `code` is as for [`Form::install`].
fn deriving(project: Project, form: Form, code: [&str; 3]) -> Project {
    let using = form.install(&project, "CREATE TABLE state (k PRIMARY KEY, value);", code[0], code[1], code[2]);
    let derive = format!("derive: {{{using}, onError: deadLetter, shards: {{count: 2}}}}");
    project.with("flow.yaml", &format!("collections: {{ACME/in: {{}}, ACME/out: {{{derive}}}}}"))
}

#[test]
fn a_compacted_source_with_gaps_is_read_to_its_end() {
    let project = Project::kafka().with("flow.yaml", &sql("", "", &[COPY]));
    let topic = project.name("ACME.in");
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    kafka::create_topic(&topic, 1, &eager);
    let records = (0..).zip("abbbbbcccc".chars()).map(|(n, key)| Record::of(&json!({"n": n})).key(key.to_string()));
    kafka::produce(&topic, records.map(|record| record.at(1_000_000)));
    // Only a closed segment is compacted. A tombstone closes it, and gives no output.
    kafka::produce(&topic, [Record::tombstone("d")]);
    eventually_eq(|| kafka::read_committed(&topic).iter().map(|it| it.offset).collect::<Vec<_>>(), [0, 5, 9, 10]);
    project.catch_up();
    assert_eq!(output(&project), [0, 5, 9]);
    assert_eq!(status(&project, "ACME/out")["lag"], 0);
}

#[test]
fn a_big_integer_keeps_its_digits_through_shuffles_restored_state_and_every_destination() {
    for (form, repartition) in [(Form::Sql, true), (Form::PythonFunction, false), (Form::TypeScriptFunction, true)] {
        let (project, database) = (Project::kafka(), postgres::database());
        let using = form.install(
            &project,
            "CREATE TABLE state (k PRIMARY KEY, value);",
            "INSERT OR IGNORE INTO state VALUES ($k, $n); SELECT k, value AS first FROM state WHERE k = $k AND $n = 0;",
            "if doc['n']: put(doc['n'])\nelse: yield {'k': doc['k'], 'first': get()}",
            "if (doc.n) put(doc.n); return doc.n ? [] : [{ k: doc.k, first: get() }];",
        );
        let using = using.replace("key: [/k]", &format!("key: [/k], repartition: {repartition}"));
        let (url, from) = (&database.url, "source: ACME/out");
        let catalog = format!(
            "collections:
  ACME/in: {{}}
  ACME/topic: {{key: [/k]}}
  ACME/out:
    key: [/k]
    schema: {{type: object, required: [k], properties: {{k: {{type: integer}}, first: {{type: integer}}}}}}
    derive: {{{using}, shards: {{count: 2}}}}
materializations:
  ACME/kafka: {{endpoint: {{kafka: {{}}}}, bindings: [{{{from}, resource: {{topic: ACME.topic}}}}]}}
  ACME/postgres: {{endpoint: {{postgres: {{url: '{url}'}}}}, bindings: [{{{from}, resource: {{table: t}}}}]}}
  ACME/sqlite: {{endpoint: {{sqlite: {{path: out.db}}}}, bindings: [{{{from}, resource: {{table: t}}}}]}}
  ACME/file: {{endpoint: {{file: {{directory: files}}}}, bindings: [{{{from}, resource: {{path: t}}}}]}}
"
        );
        project.write("flow.yaml", &catalog);
        // As floats, all four of these numbers would be equal.
        project.ingest("ACME/in", &[BIG, BIG + 1].map(|k| json!({"k": k, "n": k + 2})));
        project.catch_up();
        std::fs::remove_dir_all(project.path(".derivant/state")).unwrap();
        project.ingest("ACME/in", &[BIG, BIG + 1].map(|k| json!({"k": k, "n": 0})));
        project.catch_up();

        let pairs = |docs: &[Value]| sorted(column(docs, "k").into_iter().zip(column(docs, "first")).collect());
        let (topic, lines) = (kafka::read_committed(&project.name("ACME.topic")), project.read_file("files/t.jsonl"));
        let sqlite = rusqlite::Connection::open(project.path("out.db")).unwrap();
        let query = "SELECT json_group_array(json_object('k', k, 'first', first)) FROM t";
        let rows: String = sqlite.query_row(query, [], |row| row.get(0)).unwrap();
        let destinations: [Vec<Value>; 4] = [
            topic.iter().map(Record::json).collect(),
            database.rows("SELECT k, first FROM t"),
            serde_json::from_str(&rows).unwrap(),
            lines.lines().map(|line| line.parse().unwrap()).collect(),
        ];
        assert_eq!(destinations.map(|docs| pairs(&docs)), [[(BIG, BIG + 2), (BIG + 1, BIG + 3)]; 4], "{form:?}");
        let keys = sorted(topic.into_iter().map(|record| record.key.unwrap()).collect());
        assert_eq!(keys, [BIG, BIG + 1].map(|k| k.to_string().into_bytes()));
    }
}

#[test]
fn nan_and_infinity_from_a_lambda_get_the_policy() {
    let code = [
        // SQLite has no NaN: what would be one is null.
        "SELECT CASE $n WHEN 0 THEN 0 WHEN 1 THEN 9e999 WHEN 2 THEN -9e999 ELSE 1e308 * 10 END AS n;",
        "yield {'n': [0, float('inf'), float('-inf'), float('nan')][doc['n']]}",
        "return [{ n: [0, Infinity, -Infinity, NaN][doc.n] }];",
    ];
    for form in FORMS {
        let project = deriving(Project::embedded(), form, code);
        project.ingest("ACME/in", &[1, 2, 0, 3].map(|n| json!({"k": "a", "n": n})));
        project.catch_up();
        assert_eq!(project.read("ACME/out"), [json!({"n": 0})], "{form:?}");
        assert_eq!(dead_letter_causes(&project).len(), 3, "{form:?}");
    }
}

#[test]
fn python_and_typescript_keep_large_state_and_are_refused_a_large_output() {
    let code = [
        "",
        "if doc['n'] == 1: put('x' * 5_000_000)\nelse: yield {'n': get() if doc['n'] == 2 else len(get())}",
        "if (doc.n === 1) put('x'.repeat(5_000_000));
         return doc.n === 1 ? [] : [{ n: doc.n === 2 ? get() : get().length }];",
    ];
    for form in [Form::PythonFunction, Form::TypeScriptFunction] {
        let project = deriving(Project::kafka(), form, code);
        for numbers in [&[1, 2][..], &[3]] {
            project.ingest("ACME/in", &numbers.iter().map(|n| json!({"k": "a", "n": n})).collect::<Vec<_>>());
            project.catch_up();
            std::fs::remove_dir_all(project.path(".derivant/state")).unwrap();
        }
        assert_eq!(output(&project), [5_000_000]);
        assert!(matches!(&dead_letter_causes(&project)[..], [cause] if cause.contains("too large")));
    }
}

#[test]
fn limits_on_depth_and_outputs_are_named() {
    let lambda = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n != $n) SELECT n FROM up;";
    let catalog = sql("", "onError: deadLetter", &[&format!("name: t, source: ACME/in, lambda: '{lambda}'")]);
    let (project, nested) =
        (Project::kafka().with("flow.yaml", &catalog), |depth| "[".repeat(depth) + &"]".repeat(depth));
    let values =
        [(1, 127), (1, 128), (1, 400_000), (0, 1)].map(|(n, depth)| format!(r#"{{"n":{n},"a":{}}}"#, nested(depth)));
    kafka::create_topic(&project.name("ACME.in"), 1, &[]);
    kafka::produce(&project.name("ACME.in"), values.map(Record::new));
    project.catch_up();
    assert_eq!(output(&project), [1]);
    let causes = dead_letter_causes(&project);
    let named =
        causes.iter().zip(["128", "128", "more than 1000000 documents"]).filter(|(cause, it)| cause.contains(it));
    assert_eq!(named.count(), 3, "{causes:?}");
}

#[test]
fn limits_on_size_and_expansion_are_named() {
    let project = Project::embedded().with("flow.yaml", "collections: {ACME/in: {}}");
    let huge = format!("{{\"a\":\"{}\"}}\n", "x".repeat(64 << 20));
    project.run_with_input(&["ingest", "ACME/in"], huge).exits(1).says("64 MiB");

    let levels = |level: &dyn Fn(usize) -> String| (1..40).map(level).collect::<Vec<_>>().join(", ");
    let aliases = levels(&|at| format!("&a{at} [*a{0}, *a{0}]", at - 1));
    let references =
        levels(&|at| format!("d{at}: {{properties: {{a: &r{at} {{$ref: '#/$defs/d{}'}}, b: *r{at}}}}}", at - 1));
    for (schema, limit) in [
        (format!("{{examples: [&a0 text, {aliases}]}}"), "64 MiB"),
        (format!("{{type: object, $ref: '#/$defs/d39', $defs: {{d0: {{}}, {references}}}}}"), "100000"),
        (format!("{{examples: {}{}}}", "[".repeat(101), "]".repeat(101)), "100 "),
    ] {
        project.write("flow.yaml", &format!("collections:\n  ACME/in:\n    schema: {schema}\n"));
        project.run(&["check"]).exits(1).says(limit);
    }
}

#[test]
fn a_run_works_over_scram_and_tls_and_names_a_wrong_password_or_a_missing_acl() {
    let broker = kafka::secure();
    let transform = "name: t, source: ACME/in, shuffle: {key: [/n], repartition: true}, lambda: 'SELECT $n;'";
    let project = Project::on_brokers(&broker.secure_address).with("flow.yaml", &sql("", "", &[transform]));
    let log_in = |user, password| {
        let properties =
            broker.login(user, password).into_iter().map(|(name, value)| format!("{name:?} = {value:?}\n"));
        project.write("derivant.toml", &format!("[kafka]\n{}", properties.collect::<String>()));
    };
    log_in("admin", "admin-secret");
    project.ingest("ACME/in", &numbers(0..100));
    project.catch_up();
    assert_eq!(output(&project), Vec::from_iter(0..100));
    for (user, password, cause) in [("admin", "wrong-secret", "sasl.password"), ("guest", "guest-secret", "ACL")] {
        log_in(user, password);
        assert!(!project.worker(&[]).wait().exits(1).says(cause).stderr.contains(password));
    }
}

#[test]
fn a_repartition_topic_is_trimmed_behind_its_readers() {
    let catalog = sql("", "", &[&format!("{COPY}, shuffle: {{key: [/n], repartition: true}}")]);
    let project = Project::kafka().with("flow.yaml", &catalog);
    let topic = project.name("ACME.ACME.out.copy.repartition");
    for round in 1..=2 {
        project.ingest("ACME/in", &numbers(round * 100 - 100..round * 100));
        project.catch_up();
        assert_eq!(output(&project), Vec::from_iter(0..round * 100));
        assert_eq!((kafka::partitions(&topic), kafka::read_committed(&topic).len()), (4, 0));
    }
}

#[test]
fn a_worker_waits_for_its_brokers_and_sigterm_ends_it_without_them() {
    let mut broker = kafka::Broker::start();
    let project = Project::on_brokers(&broker.address).with("flow.yaml", &sql("", "", &[COPY]));
    project.ingest("ACME/in", &numbers([1]));
    // The broker must have written the commit's marker, or this would test its own recovery.
    eventually_eq(|| project.read("ACME/in"), numbers([1]));
    broker.kill();
    project.run(&["run", "--until-caught-up"]).exits(1).says("cannot connect");
    let mut worker = project.worker(&[]);
    worker.wait_for("trying again");
    broker.restart();
    eventually_eq(|| output(&project), [1]);
    broker.signal(Signal::STOP);
    assert!(worker.stop().status.is_some());
}

#[test]
fn sigterm_ends_a_worker_whose_lambda_never_returns() {
    let code = ["", "print('stuck', flush=True)\n__import__('time').sleep(3000)\nyield doc", ""];
    let project = deriving(Project::embedded(), Form::PythonFunction, code);
    project.ingest("ACME/in", &[json!({"k": "a"})]);
    let mut worker = project.worker(&["--lambda-timeout", "1h"]);
    worker.wait_for("stuck");
    worker.stop().exits(1).says("could not stop cleanly");
}

#[test]
fn a_key_written_by_a_later_owner_does_not_stop_a_fenced_shard() {
    let database = postgres::database();
    let catalog = format!(
        "{}\nmaterializations: {{ACME/out: {{endpoint: {{postgres: {{url: '{}'}}}}, \
         bindings: [{{source: ACME/rows, resource: {{table: t}}}}]}}}}",
        crate::materialize_sql::rows_with("n: {type: integer}"),
        database.url
    );
    let project = Project::embedded().with("flow.yaml", &catalog);
    project.ingest("ACME/rows", &[json!({"id": 1, "n": 1})]);
    let _worker = project.worker(&[]);
    let is_stored = |row| eventually("a row", || database.try_sql("SELECT id, n FROM t").ok().filter(|it| it == row));
    is_stored("1|1");
    database.sql("UPDATE derivant_checkpoints SET fence = 'other'; UPDATE t SET id = 2");
    project.ingest("ACME/rows", &[json!({"id": 2, "n": 2})]);
    is_stored("2|2");
}
