//! What holds for every endpoint, and the `kafka` and `file` endpoints.

use crate::harness::{Project, eventually, kafka, postgres};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

/// A sum per customer, in one partition so that deletes have a place in the order.
pub const SPEND: &str = "
collections:
  ACME/spend:
    topic: {name: ACME.spend, partitions: 1}
    key: [/id]
    schema:
      type: object
      reduce: {strategy: merge}
      required: [id]
      properties:
        id: {type: string}
        total: {type: integer, reduce: {strategy: sum}}
        email: {type: string}
        address: {type: object, properties: {city: {type: string}, street: {type: string}}}
";

/// `collections`, and a materialization `ACME/out` with one binding.
pub fn catalog(collections: &str, endpoint: &str, binding: &str) -> String {
    format!("{collections}\nmaterializations:\n  ACME/out:\n    endpoint: {endpoint}\n    bindings: [{{{binding}}}]\n")
}

pub fn spend(id: &str, total: i64) -> Value {
    json!({"id": id, "total": total})
}

pub fn delete(id: &str) -> Value {
    json!({"id": id, "_meta": {"op": "d"}})
}

/// Random sums and deletes, which are applied to `model` too.
pub fn random_spending(random: &mut fastrand::Rng, count: usize, model: &mut BTreeMap<String, i64>) -> Vec<Value> {
    let document = |_| {
        let (id, total) = (format!("c{}", random.u32(..300)), random.i64(-50..100));
        if random.u32(..40) == 0 {
            model.remove(&id);
            return delete(&id);
        }
        *model.entry(id.clone()).or_default() += total;
        spend(&id, total)
    };
    (0..count).map(document).collect()
}

pub fn totals(rows: &[Value]) -> BTreeMap<String, i64> {
    rows.iter().map(|row| (row["id"].as_str().unwrap().into(), row["total"].as_i64().unwrap())).collect()
}

/// A project whose materialization writes to one of the two databases.
pub struct Sql {
    pub project: Project,
    pub postgres: Option<postgres::Database>,
}

impl Sql {
    pub fn postgres(database: postgres::Database) -> Self {
        Self { project: Project::embedded().env("URL", &database.url), postgres: Some(database) }
    }

    pub fn both() -> [Self; 2] {
        [Self { project: Project::embedded(), postgres: None }, Self::postgres(postgres::database())]
    }

    /// Writes the catalog. `options` are the endpoint's, and `binding` is what its table `t` has besides a resource.
    pub fn define(&self, collections: &str, options: &str, binding: &str) {
        let endpoint = match self.postgres {
            Some(_) => format!("{{postgres: {{url: '${{URL}}', {options}}}}}"),
            None => format!("{{sqlite: {{path: out.db, {options}}}}}"),
        };
        let resource = if binding.contains("resource:") { "" } else { "resource: {table: t}, " };
        self.project.write("flow.yaml", &catalog(collections, &endpoint, &format!("{resource}{binding}")));
    }

    pub fn feed(&self, collection: &str, documents: &[Value]) {
        self.project.ingest(collection, documents);
        self.project.catch_up();
    }

    fn sqlite(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.project.path("out.db")).unwrap()
    }

    pub fn execute(&self, sql: &str) {
        match &self.postgres {
            Some(database) => drop(database.sql(sql)),
            None => self.sqlite().execute_batch(sql).unwrap(),
        }
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Value> {
        use rusqlite::types::ValueRef;
        if let Some(database) = &self.postgres {
            return database.rows(query);
        }
        let connection = self.sqlite();
        let mut statement = connection.prepare(query).unwrap();
        let names: Vec<String> = statement.column_names().map(Into::into).collect();
        let rows = statement.query_map([], |row| {
            let cell = |index: usize| match row.get_ref_unwrap(index) {
                ValueRef::Integer(number) => json!(number),
                ValueRef::Real(number) => json!(number),
                ValueRef::Text(text) => json!(str::from_utf8(text).unwrap()),
                _ => Value::Null,
            };
            Ok(Value::Object(names.iter().cloned().zip((0..).map(cell)).collect()))
        });
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// One expression over table `t` as text, in the order of `id`.
    #[track_caller]
    pub fn texts(&self, expression: &str) -> Vec<String> {
        let rows = self.rows(&format!("SELECT CAST({expression} AS TEXT) AS shown FROM t ORDER BY id"));
        rows.iter().map(|row| row["shown"].as_str().unwrap_or("NULL").into()).collect()
    }

    /// The columns of table `t`, which must have a row, in name order.
    pub fn columns(&self) -> Vec<String> {
        let mut names: Vec<_> = self.rows("SELECT * FROM t LIMIT 1")[0].as_object().unwrap().keys().cloned().collect();
        names.sort();
        names
    }
}

/// The last record of each key of `ACME.totals`, where a tombstone is null.
fn latest(project: &Project) -> BTreeMap<String, Value> {
    let records = kafka::read_committed(&project.name("ACME.totals"));
    records.iter().map(|record| (String::from_utf8(record.key.clone().unwrap()).unwrap(), record.json())).collect()
}

fn lines(project: &Project) -> Vec<Value> {
    project.read_file("out/spend.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const TO_TOPIC: &str = "source: ACME/spend, resource: {topic: ACME.totals}";
const TO_FILE: &str = "source: ACME/spend, resource: {path: spend}";
const FILE: &str = "{file: {directory: out}}";

#[test]
fn a_topic_gets_running_totals_and_tombstones_whatever_becomes_of_the_data_folder() {
    let project = Project::kafka().with("flow.yaml", &catalog(SPEND, "{kafka: {}}", TO_TOPIC));
    project.ingest("ACME/spend", &[spend("a", 1), spend("b", 2), spend("a", 3), spend("c", 4)]);
    project.catch_up();
    std::fs::remove_dir_all(project.path(".derivant")).unwrap();
    project.ingest("ACME/spend", &[spend("a", 10), delete("b"), delete("c"), spend("c", 7)]);
    project.catch_up();
    let expected = [("a".into(), spend("a", 14)), ("b".into(), Value::Null), ("c".into(), spend("c", 7))];
    assert_eq!(latest(&project), BTreeMap::from(expected));
}

#[test]
fn totals_on_the_embedded_log_equal_a_model_and_a_backfill_counts_nothing_twice() {
    let collections = format!("{SPEND}  ACME/totals: {{key: [/id]}}");
    let project = Project::embedded().with("flow.yaml", &catalog(&collections, "{kafka: {}}", TO_TOPIC));
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    for backfill in [0, 0, 1, 1] {
        project.write("flow.yaml", &catalog(&collections, "{kafka: {}}", &format!("{TO_TOPIC}, backfill: {backfill}")));
        project.ingest("ACME/spend", &random_spending(&mut random, 2000, &mut model));
        project.catch_up();
        assert_eq!(totals(&project.read_reduced("ACME/totals")), model);
        assert_eq!(totals(&project.read_reduced("ACME/spend")), model);
    }
}

#[test]
fn a_failing_reduction_is_its_records_fault_and_has_no_effect() {
    let text = catalog(&format!("{SPEND}  ACME/totals: {{key: [/id]}}"), "{kafka: {}}", TO_TOPIC);
    let project = Project::embedded().with("flow.yaml", &text);
    let overflowing = json!({"id": "a", "email": "lost", "total": i64::MIN});
    project.ingest("ACME/spend", &[spend("a", -1), overflowing, spend("a", 5)]);
    project.run(&["run", "--until-caught-up"]).exits(1).says("offset 1");
    assert_eq!(project.read_reduced("ACME/totals"), [spend("a", -1)]);

    project.write("flow.yaml", &format!("{text}    onError: deadLetter\n"));
    project.catch_up();
    assert_eq!(project.read_reduced("ACME/totals"), [spend("a", 4)]);
    assert_eq!(project.run(&["read", "ACME/out", "--dead-letter"]).success().json().len(), 1);
}

#[test]
fn the_record_that_makes_a_total_invalid_is_named() {
    let collections = SPEND.replace("integer,", "integer, maximum: 10,") + "  ACME/totals: {key: [/id]}";
    let project = Project::embedded().with("flow.yaml", &catalog(&collections, "{kafka: {}}", TO_TOPIC));
    project.ingest("ACME/spend", &[spend("a", 4), spend("a", 5), spend("a", 6), spend("a", 1)]);
    project.run(&["run", "--until-caught-up"]).exits(1).says("offset 2").says("once reduced, /total");
    assert_eq!(project.read_reduced("ACME/totals"), [spend("a", 9)]);
}

#[test]
fn a_reset_of_the_source_rebuilds_the_totals() {
    let collections = |reset: u32, factor: u32| {
        let lambda = format!("'SELECT $id, $total * {factor} AS total;'");
        let transform = format!("{{name: scale, source: ACME/raw, shuffle: any, lambda: {lambda}}}");
        let derive = format!("    derive: {{using: {{sqlite: {{}}}}, transforms: [{transform}]}}");
        format!("{SPEND}    reset: {reset}\n{derive}\n  ACME/raw: {{}}\n  ACME/totals: {{key: [/id]}}")
    };
    let project = Project::embedded().with("flow.yaml", &catalog(&collections(0, 1), "{kafka: {}}", TO_TOPIC));
    project.ingest("ACME/raw", &[spend("a", 1), spend("a", 2)]);
    project.catch_up();
    assert_eq!(project.read("ACME/totals").last(), Some(&spend("a", 3)));
    project.write("flow.yaml", &catalog(&collections(1, 10), "{kafka: {}}", TO_TOPIC));
    project.catch_up();
    assert_eq!(project.read_reduced("ACME/totals"), [spend("a", 30)]);
}

#[test]
fn records_keep_their_shape_and_lose_what_is_excluded() {
    let fields = "fields: {recommended: true, exclude: [email, address/street, total]}";
    let address = json!({"city": "Oslo", "street": "hidden"});
    let document = json!({"id": "a", "total": 1, "email": "hidden", "address": address, "undeclared": "hidden"});
    let collections = format!("{SPEND}  ACME/totals: {{key: [/id]}}");
    for (endpoint, binding) in [("{kafka: {}}", TO_TOPIC), (FILE, TO_FILE)] {
        let text = catalog(&collections, endpoint, &format!("{binding}, {fields}"));
        let project = Project::embedded().with("flow.yaml", &text);
        project.ingest("ACME/spend", std::slice::from_ref(&document));
        project.catch_up();
        let written = if endpoint == FILE { lines(&project) } else { project.read("ACME/totals") };
        assert_eq!(written, [json!({"id": "a", "address": {"city": "Oslo"}})]);
    }
}

#[test]
fn a_file_has_each_document_once_despite_kills() {
    let project = Project::embedded().with("flow.yaml", &catalog(SPEND, FILE, TO_FILE));
    let (mut random, mut expected) = (fastrand::Rng::with_seed(2), Vec::new());
    for _ in 0..6 {
        let documents = random_spending(&mut random, 5000, &mut BTreeMap::new());
        project.ingest("ACME/spend", &documents);
        expected.extend(documents);
        let size = || project.path("out/spend.jsonl").metadata().map_or(0, |file| file.len());
        let (before, worker) = (size(), project.worker(&[]));
        eventually("the file to grow", || (size() > before).then_some(()));
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        worker.kill();
    }
    project.catch_up();
    assert!(lines(&project) == expected);

    project.write("flow.yaml", &catalog(SPEND, FILE, &format!("{TO_FILE}, backfill: 1")));
    project.catch_up();
    assert!(lines(&project) == expected);
}

#[test]
fn someone_elses_file_is_left_alone() {
    let project = Project::embedded().with("flow.yaml", &catalog(SPEND, FILE, TO_FILE)).with("out/spend.jsonl", "mine");
    project.ingest("ACME/spend", &[spend("a", 1)]);
    project.run(&["run", "--until-caught-up"]).exits(1).says("did not create it");
    assert_eq!(project.read_file("out/spend.jsonl"), "mine");
}

#[test]
fn fields_explains_a_conflict_that_check_refuses() {
    let binding = "source: ACME/spend, resource: {table: t}, fields: {recommended: 1, exclude: [total, email]}";
    let project = Project::embedded().with("flow.yaml", &catalog(SPEND, "{sqlite: {path: out.db}}", binding));
    let rows = project.run(&["fields", "ACME/out"]).success().json();
    let outcome = |field: &str| rows.iter().find(|row| row["field"] == field).unwrap()["outcome"].clone();
    let outcomes = ["id", "address", "address/city", "email", "total"].map(outcome);
    assert_eq!(outcomes, ["included", "included", "excluded", "excluded", "conflict"]);
    assert!(rows.iter().all(|row| row["binding"] == "t" && row["reason"].is_string()));
    project.run(&["check"]).exits(1).says("reduction (`sum`) needs it").says("flow.yaml:");
}
