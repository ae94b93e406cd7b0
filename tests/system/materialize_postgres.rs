//! What is particular to PostgreSQL: its types, its connections, and crashes on either side of them.

use crate::harness::postgres::{self, PASSWORD, Postgres};
use crate::harness::{Project, Signal, eventually, eventually_eq, kafka};
use crate::materialize::{SPEND, Sql, catalog, random_spending, spend, totals};
use crate::materialize_sql::rows_with;
use serde_json::json;
use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

const TO_TABLE: &str = "source: ACME/spend, resource: {table: t}";

#[test]
fn sums_with_deletes_survive_kills_of_the_worker_and_the_database() {
    let mut server = Postgres::start();
    let sql = Sql::postgres(server.database());
    sql.define(SPEND, "hardDelete: true", TO_TABLE);
    let (mut random, mut model) = (fastrand::Rng::with_seed(4), BTreeMap::new());
    sql.feed("ACME/spend", &random_spending(&mut random, 100, &mut model));
    let progress = || sql.rows("SELECT checkpoint FROM derivant_checkpoints ORDER BY shard");
    let mut worker = sql.project.worker(&[]);
    for _ in 0..10 {
        let before = progress();
        sql.project.ingest("ACME/spend", &random_spending(&mut random, 5000, &mut model));
        if random.bool() {
            eventually("a commit", || (progress() != before).then_some(()));
        }
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        if random.bool() {
            server.kill();
            server.restart();
        } else {
            worker.kill();
            worker = sql.project.worker(&[]);
        }
    }
    eventually_eq(|| totals(&sql.rows("SELECT id, total FROM t")), model.clone());
    worker.stop().success();
    sql.project.catch_up();
    assert_eq!(totals(&sql.rows("SELECT id, total FROM t")), model);
}

#[test]
fn a_frozen_worker_that_wakes_after_a_takeover_counts_nothing_twice() {
    let database = postgres::database();
    let text = catalog(SPEND, &format!("{{postgres: {{url: '{}', hardDelete: true}}}}", database.url), TO_TABLE);
    let project = Project::kafka().with("flow.yaml", &text);
    let table = || database.try_rows("SELECT id, total FROM t").map(|rows| totals(&rows)).unwrap_or_default();
    let (mut random, mut model) = (fastrand::Rng::with_seed(5), BTreeMap::new());
    project.ingest("ACME/spend", &random_spending(&mut random, 20_000, &mut model));
    let old = project.worker(&["--data-dir", "old", "--member-id", "same"]);
    eventually("a first commit", || (!table().is_empty()).then_some(()));
    old.signal(Signal::STOP);

    project.ingest("ACME/spend", &random_spending(&mut random, 2000, &mut model));
    let _new = project.worker(&["--data-dir", "new", "--member-id", "same"]);
    eventually_eq(table, model.clone());
    old.signal(Signal::CONT);
    project.ingest("ACME/spend", &random_spending(&mut random, 2000, &mut model));
    eventually_eq(table, model.clone());
    old.stop();
    assert_eq!(table(), model);
}

#[test]
fn a_tombstone_may_lack_required_fields_and_an_excluded_one_may_be_required() {
    let database = postgres::database();
    let sql = Sql { project: Project::kafka().env("URL", &database.url), postgres: Some(database) };
    let collections = SPEND.replace("required: [id]", "required: [id, total, email]");
    sql.define(&collections, "", &format!("{TO_TABLE}, fields: {{recommended: true, exclude: [email]}}"));
    for _ in 0..2 {
        sql.feed("ACME/spend", &[json!({"id": "a", "total": 1, "email": "x"})]);
    }
    let not_null =
        || sql.rows("SELECT attnotnull FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'total'");
    assert_eq!(not_null(), [json!({"attnotnull": true})]);
    kafka::produce(&sql.project.name("ACME.spend"), [kafka::Record::tombstone("b")]);
    sql.project.catch_up();
    assert_eq!(sql.texts("total"), ["2", "NULL"]);
}

#[test]
fn each_type_gets_its_column() {
    let string = |format: &str| format!("{{type: string, format: {format}}}");
    let cases = [
        ("{type: boolean}".into(), json!(true), "boolean", "true"),
        ("{type: number}".into(), json!(0.1), "double precision", "0.1"),
        ("{type: [string, integer]}".into(), json!("x"), "json", "\"x\""),
        ("{type: array}".into(), json!([1]), "json", "[1]"),
        (string("integer"), json!("-123456789012345678901234567890"), "numeric", "-123456789012345678901234567890"),
        (string("number"), json!("0.000120"), "numeric", "0.000120"),
        (string("number"), json!("1.5e10"), "numeric", "15000000000"),
        (string("date"), json!("1999-12-31"), "date", "1999-12-31"),
        (
            string("date-time"),
            json!("2024-02-29T12:00:00.5+02:00"),
            "timestamp with time zone",
            "2024-02-29 10:00:00.5+00",
        ),
        (string("date-time"), json!("9999-12-31T23:59:59Z"), "timestamp with time zone", "9999-12-31 23:59:59+00"),
        (string("time"), json!("23:59:01Z"), "time without time zone", "23:59:01"),
        (string("duration"), json!("P1Y2M3DT4H5M6S"), "interval", "1 year 2 mons 3 days 04:05:06"),
        (string("ipv4"), json!("10.0.0.1"), "cidr", "10.0.0.1/32"),
        (string("ipv6"), json!("::1"), "cidr", "::1/128"),
        (string("macaddr"), json!("08:00:2b:01:02:03"), "macaddr", "08:00:2b:01:02:03"),
        (string("macaddr8"), json!("08:00:2b:01:02:03:04:05"), "macaddr8", "08:00:2b:01:02:03:04:05"),
        ("{type: integer}".into(), json!(7), "text", "7"),
        ("{type: object}".into(), json!({"a": 1}), "jsonb", "{\"a\": 1}"),
        ("{type: string}".into(), json!("abc"), "character varying", "abc"),
    ];
    let properties: Vec<_> = cases.iter().enumerate().map(|(index, case)| format!("c{index}: {}", case.0)).collect();
    let mut document = json!({"id": 1});
    cases.iter().enumerate().for_each(|(index, case)| document[format!("c{index}")] = case.1.clone());
    let sql = Sql::postgres(postgres::database());
    let database = sql.postgres.as_ref().unwrap();
    database.sql(&format!("ALTER DATABASE {} SET timezone = 'UTC'", database.name));
    let require = "{c16: {castToString: true}, c17: {DDL: JSONB}, c18: {DDL: 'VARCHAR(5) NOT NULL'}}";
    let binding = format!("source: ACME/rows, fields: {{recommended: true, require: {require}}}");
    sql.define(&rows_with(&properties.join(", ")), "", &binding);
    for _insert_then_update in 0..2 {
        sql.feed("ACME/rows", std::slice::from_ref(&document));
        for (index, (.., kind, text)) in cases.iter().enumerate() {
            assert_eq!(
                database.sql(&format!("SELECT pg_typeof(c{index}), c{index}::text FROM t")),
                format!("{kind}|{text}")
            );
        }
    }
}

#[test]
fn two_spellings_of_one_instant_never_share_a_row() {
    let schema = "{type: object, required: [id], properties: {id: {type: string, format: date-time}}}";
    let sql = Sql::postgres(postgres::database());
    sql.define(&format!("collections: {{ACME/rows: {{key: [/id], schema: {schema}}}}}"), "", "source: ACME/rows");
    for n in [1, 2] {
        sql.feed("ACME/rows", &[json!({"id": "2024-01-01T01:00:00+01:00", "n": n})]);
    }
    sql.project.ingest("ACME/rows", &[json!({"id": "2024-01-01T00:00:00Z", "n": 3})]);
    sql.project.run(&["run", "--until-caught-up"]).exits(1).says("castToString");
    assert_eq!(sql.texts("flow_document ->> 'n'"), ["2"]);
}

#[test]
fn estuarys_connector_form_works_for_a_role_with_a_schema_of_its_own() {
    let database = postgres::database();
    let role = &database.name;
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'p@ss/word'; CREATE SCHEMA shop AUTHORIZATION {role}"));
    let address = format!("127.0.0.1:{}", database.port);
    let config = json!({"address": address, "database": role, "user": role, "password": "p@ss/word", "schema": "shop"});
    let endpoint = json!({"connector": {"image": "ghcr.io/estuary/materialize-postgres:dev", "config": config}});
    let project = Project::embedded().with("flow.yaml", &catalog(SPEND, &endpoint.to_string(), TO_TABLE));
    for _ in 0..2 {
        project.ingest("ACME/spend", &[spend("a", 2)]);
        project.catch_up();
    }
    assert_eq!(database.rows("SELECT id, total FROM shop.t"), [spend("a", 4)]);
}

#[test]
fn no_message_shows_a_password() {
    let database = postgres::database();
    for (password, cause) in [("wrong-secret", "authentication failed"), ("wrong@secret", "percent-encoded")] {
        let endpoint = format!("{{postgres: {{url: '{}'}}}}", database.url.replace(PASSWORD, password));
        let project = Project::embedded().with("flow.yaml", &catalog(SPEND, &endpoint, TO_TABLE));
        project.ingest("ACME/spend", &[spend("a", 1)]);
        let output = project.run(&["run", "--until-caught-up"]).exits(1).says(cause);
        assert!(!output.stderr.contains("secret") && !project.run(&["status"]).stdout.contains("secret"));
    }
}

#[test]
fn sslmode_is_honoured() {
    let mut server = Postgres::start();
    let database = server.database();
    let project = Project::embedded();
    let run = |host: &str, query: &str| {
        let url = database.url.replace("127.0.0.1", host);
        project.write("flow.yaml", &catalog(SPEND, &format!("{{postgres: {{url: '{url}?{query}'}}}}"), TO_TABLE));
        project.ingest("ACME/spend", &[spend("a", 1)]);
        project.run(&["run", "--until-caught-up"])
    };
    run("127.0.0.1", "sslmode=require").exits(1).says("does not support TLS");

    let data = std::path::PathBuf::from(database.sql("SHOW data_directory"));
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout server.key -out server.crt";
    assert!(Command::new("openssl").args(request.split(' ')).current_dir(&data).output().unwrap().status.success());
    let owner = std::os::unix::fs::MetadataExt::uid(&data.metadata().unwrap());
    std::os::unix::fs::chown(data.join("server.key"), Some(owner), None).unwrap();
    std::fs::copy(data.join("server.crt"), project.path("root.pem")).unwrap();
    std::fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256").unwrap();
    database.sql("ALTER SYSTEM SET ssl = on");
    server.restart();

    run("127.0.0.1", "sslmode=disable").exits(1).says("no encryption");
    run("localhost", "sslmode=verify-full").exits(1).says("certificate");
    run("127.0.0.1", "sslmode=verify-full&sslrootcert=root.pem").exits(1).says("certificate");
    run("127.0.0.1", "sslmode=require").success();
    run("127.0.0.1", "sslmode=verify-ca&sslrootcert=root.pem").success();
    run("localhost", "sslmode=verify-full&sslrootcert=root.pem").success();
    assert_eq!(database.rows("SELECT id, total FROM t"), [spend("a", 7)]);
}
