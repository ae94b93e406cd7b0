//! Wide documents, of which a task parses only the properties that it needs.

use crate::confluent::Registry;
use crate::harness::Project;
use crate::harness::kafka::{self, Record};
use serde_json::{Value, json};

const EVENTS: i64 = 60_000;
const PYTHON: &str =
    "def pick(doc):\n    if doc['n'] % 1000 == 0:\n        return {'n': doc['n'], 'city': doc['home']['city']}\n";
const TYPESCRIPT: &str = "export const pick = (doc) => doc.n % 1000 ? undefined : { n: doc.n, city: doc.home.city };\n";

const WITH_NO_SCHEMA: &str = "
collections:
  ACME/in: {}
  ACME/out: TASK
";

fn derivation(using: &str, more: &str) -> String {
    format!("{{derive: {{using: {using}, transforms: [{{name: pick, source: ACME/in, {more}}}]}}}}")
}

fn wide(n: i64) -> Value {
    let mut doc = json!({"n": n, "user": n % 7, "at": 5000, "home": {"city": format!("c{n}")}});
    for field in 0..20 {
        doc[format!("unread{field}")] = json!(field);
    }
    if n > EVENTS - 5000 {
        doc["recent"] = json!(true);
    }
    doc
}

fn sorted(mut docs: Vec<Value>) -> Vec<Value> {
    docs.sort_by_key(|doc| doc["n"].as_i64());
    docs
}

#[test]
fn a_backlog_gives_the_same_results_and_the_same_inferred_schema() {
    let sql = "SELECT $n AS n, $home$city AS city WHERE $n % 1000 = 0";
    let tasks = [
        derivation("{sqlite: {}}", &format!("shuffle: {{key: [/user]}}, lambda: '{sql}'")),
        derivation("{python: {module: pick.py}}", "shuffle: any"),
        derivation("{typescript: {module: pick.ts}}", "shuffle: any"),
        r#"{view: 'SELECT n, home ->> ''city'' AS city FROM "ACME/in" WHERE n % 1000 = 0'}"#.into(),
    ];
    let events: Vec<_> = (1..=EVENTS).map(wide).collect();
    let expected: Vec<_> = (1000..=EVENTS).step_by(1000).map(|n| json!({"n": n, "city": format!("c{n}")})).collect();
    for task in &tasks {
        let project = Project::embedded().with("pick.py", PYTHON).with("pick.ts", TYPESCRIPT);
        project.write("flow.yaml", &WITH_NO_SCHEMA.replace("TASK", task));
        project.ingest("ACME/in", &events);
        project.catch_up();
        assert_eq!(sorted(project.read("ACME/out")), expected, "{task}");

        project.write("flow.yaml", &WITH_NO_SCHEMA.replace("TASK", &tasks[2]));
        project.run(&["generate"]).success();
        let types = project.read_file("flow_generated/typescript/ACME/out.ts");
        assert!(types.contains("unread19") && types.contains("recent"), "{task}\n{types}");
    }
}

#[test]
fn a_shuffle_key_and_a_time_that_no_lambda_reads_are_kept() {
    let module = "export function pick(doc, ctx) {
        const count = (ctx.state.get('count') ?? 0) + 1;
        ctx.state.set('count', count);
        if (count === 8500 || doc.n === 60000) return { n: doc.n === 60000 ? ctx.time : 0 };
    }";
    let task = derivation("{typescript: {module: pick.ts}}", "shuffle: {key: [/user]}");
    let catalog = WITH_NO_SCHEMA.replace("{}", "{eventTime: {field: /at}}").replace("TASK", &task);
    let project = Project::embedded().with("flow.yaml", &catalog).with("pick.ts", module);
    project.ingest("ACME/in", &(1..=EVENTS).map(wide).collect::<Vec<_>>());
    project.catch_up();
    let mut expected = vec![json!({"n": 0}); 7];
    expected.push(json!({"n": 5000}));
    assert_eq!(sorted(project.read("ACME/out")), expected);
}

#[test]
fn properties_that_only_the_catalog_names_still_count() {
    let catalog = "
collections:
  ACME/in:
    schema:
      type: object
      required: [region, user]
      properties:
        n: {type: integer}
        at: {type: integer}
        user: {type: integer}
        region: {type: string}
        age: {type: integer, minimum: 0}
    projections: {region: {location: /region, partition: true}}
    eventTime: {field: /at}
  ACME/out:
    derive:
      using: {sqlite: {migrations: ['CREATE TABLE seen (n INTEGER PRIMARY KEY)']}}
      onError: deadLetter
      transforms:
        - name: pick
          source: {name: ACME/in, partitions: {include: {region: [eu]}}}
          shuffle: {key: [/user]}
          lambda: INSERT INTO seen VALUES ($n); SELECT $n AS n, $_time AS time, count(*) AS earlier FROM seen WHERE n < $n
";
    let project = Project::kafka().with("flow.yaml", catalog);
    let event = |n: i64, region, age| json!({"n": n, "user": 1, "region": region, "age": age, "at": n * 1000, "x": 1});
    let docs = [event(1, "eu", 1), event(2, "us", 1), event(3, "eu", -1), event(4, "eu", 1)];
    let malformed = Record::new(r#"{"n": 5, "user": 1, "region": "eu", "at": 5000, "x": tru}"#);
    kafka::create_topic(&project.name("ACME.in"), 1, &[]);
    kafka::produce(&project.name("ACME.in"), docs.iter().map(Record::of).chain([malformed]));
    project.catch_up();
    let expected = [json!({"n": 1, "time": 1000, "earlier": 0}), json!({"n": 4, "time": 4000, "earlier": 1})];
    assert_eq!(sorted(project.read("ACME/out")), expected);
    assert_eq!(project.run(&["read", "ACME/out", "--dead-letter"]).json().len(), 2);
}

#[test]
fn a_document_that_waits_in_the_state_is_whole_for_a_later_lambda() {
    let catalog = "
collections:
  ACME/in:
    topic: {format: avro}
    key: [/id]
    schema: {type: object, required: [id], properties: {id: {type: integer}}}
    eventTime: {lateness: 1h}
  ACME/out:
    derive:
      using: {typescript: {module: pick.ts}}
      transforms: [{name: pick, source: ACME/in, shuffle: any, readDelay: 1h}]
";
    let registry = Registry::start();
    let project = Project::kafka().with("flow.yaml", catalog).env("DERIVANT_SCHEMA_REGISTRY", &registry.url());
    project.write("pick.ts", "export const pick = (doc) => ({ id: doc.id });");
    kafka::create_topic(&project.name("ACME.in"), 1, &[]);
    kafka::produce(&project.name("ACME.in"), registry.serialize("avro"));
    project.catch_up();
    assert!(project.read("ACME/out").is_empty());

    project.write("pick.ts", "export const pick = (doc) => doc.customer;");
    project.run(&["run", "--until-caught-up", "--drain"]).success();
    assert_eq!(project.read("ACME/out"), [json!({"name": "Zoë"})]);
}
