//! The live catalog: publishing, pulling, drafts, and workers that follow it.

use crate::harness::kafka::{self, Record, Writer};
use crate::harness::{Project, eventually, eventually_eq};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering};

const ANVILS: &str = "
collections:
  ACME/resources/anvils:
    schema: anvil.schema.yaml
    key: [/id]
";

const SCHEMA: &str = "
type: object
required: [id]
properties:
  id: {type: integer}
  weight: {type: integer}
";

const HEAVY: &str = "
collections:
  ACME/heavy:
    key: [/id]
    derive:
      using: {sqlite: {}}
      transforms: [{name: all, source: ACME/resources/anvils, lambda: heavy.sql}]
tests:
  ACME/only-heavy:
    - ingest: {collection: ACME/resources/anvils, documents: [{id: 1, weight: 5}, {id: 2, weight: 500}]}
    - verify: {collection: ACME/heavy, documents: [{id: 2}]}
";

impl Project {
    #[track_caller]
    pub fn publish(&self, source: &str) -> crate::harness::Output {
        self.run(&["catalog", "publish", "--auto-approve", "--source", source])
    }

    /// One column of `catalog list`.
    fn listed(&self, column: &str, args: &[&str]) -> Vec<Value> {
        self.run(&[&["catalog", "list"], args].concat())
            .success()
            .json()
            .iter()
            .map(|row| row[column].clone())
            .collect()
    }
}

/// With the anvils live and no `flow.yaml`.
fn with_anvils(project: Project) -> Project {
    let project = project.with("anvils.yaml", ANVILS).with("anvil.schema.yaml", SCHEMA);
    project.publish("anvils.yaml").success().says("create  collection ACME/resources/anvils");
    ["anvils.yaml", "anvil.schema.yaml"].iter().for_each(|path| std::fs::remove_file(project.path(path)).unwrap());
    project.ingest("ACME/resources/anvils", &[json!({"id": 1, "weight": 5}), json!({"id": 2, "weight": 500})]);
    project
}

#[test]
fn a_derivation_is_made_locally_from_a_pulled_source() {
    for project in [Project::embedded(), Project::kafka()].map(with_anvils) {
        let mut worker = project.worker(&["--published"]);
        worker.wait_for("running publication 1");
        assert_eq!(project.listed("name", &["--collections", "--prefix", "ACME/"]), ["ACME/resources/anvils"]);
        assert!(project.listed("name", &["--collections=false"]).is_empty());
        project.run(&["catalog", "pull-specs", "--name", "ACME/resources/anvils"]).success();
        let added = "  ACME/resources/anvil-status:
    schema: {type: object, required: [id], properties: {id: {type: integer}, heavy: {type: boolean}}}
    key: [/id]
    derive:
      using: {sqlite: {}}
      transforms:
        - {name: anvils, source: ACME/resources/anvils, shuffle: any, lambda: anvil-status.lambda.anvils.sql}
";
        project.write("ACME/resources/flow.yaml", &(project.read_file("ACME/resources/flow.yaml") + added));
        let lambda = "ACME/resources/anvil-status.lambda.anvils.sql";
        project.run(&["generate", "--source", "flow.yaml"]).success().says(lambda);
        project.write(lambda, "SELECT $id, $weight > 100 AS heavy;");
        let expected = [json!({"id": 1, "heavy": false}), json!({"id": 2, "heavy": true})];
        let mut previewed = project.run(&["preview", "--source", "flow.yaml"]).success().json();
        previewed.sort_by_key(|doc| doc["id"].as_i64());
        assert_eq!(previewed, expected);

        project.run(&["catalog", "publish"]).exits(2).says("--auto-approve");
        let published = project.publish("flow.yaml").success().says("start   task ACME/resources/anvil-status");
        assert!(!published.says("reads `ACME/resources/anvils` from the start").stderr.contains("update"));
        eventually_eq(|| project.read_reduced("ACME/resources/anvil-status"), expected);
        project.publish("flow.yaml").success().says("nothing to publish");
        assert_eq!(project.listed("publication", &[]), [2, 1]);
        worker.stop().success();
    }
}

#[test]
fn what_would_break_the_live_catalog_changes_nothing() {
    let project = with_anvils(Project::embedded()).with("heavy.yaml", HEAVY);
    project.write("heavy.sql", "SELECT $id WHERE $weight > 100;");
    project.run(&["catalog", "test", "--source", "heavy.yaml"]).success().says("1 passed");
    project.publish("heavy.yaml").success().says("ok      ACME/only-heavy");
    project.run(&["run", "--published", "--until-caught-up"]).success();
    assert_eq!(project.read("ACME/heavy"), [json!({"id": 2})]);
    assert_eq!(project.run(&["status"]).success().json()[0]["lag"], 0);

    let untested = HEAVY.split("tests:").next().unwrap();
    let postgres = "materializations: {ACME/db: {endpoint: {postgres: {url: 'postgresql://me:hunter2@localhost/db'}},
  bindings: [{source: ACME/heavy, resource: {table: heavy}}]}}";
    let refusals = [
        (untested.replace("heavy.sql", "'SELECT $id;'"), "FAILED  ACME/only-heavy"),
        (untested.replace("lambda:", "shuffle: {key: [/id]}, lambda:"), "was any and is now key [/id]"),
        ("collections: {ACME/resources/anvils: {delete: true}}".into(), "which is not a collection"),
        (ANVILS.replace("anvil.schema.yaml", &SCHEMA.replace("weight", "mass").replace('\n', "\n      ")), "$weight"),
        (postgres.into(), "secrets are never published"),
    ];
    for (catalog, cause) in refusals {
        project.write("change.yaml", &catalog);
        assert!(!project.publish("change.yaml").exits(1).says(cause).stderr.contains("hunter2"));
        assert_eq!(project.listed("publication", &[]), [2, 1, 2]);
    }
    project.write("change.yaml", &untested.replace("lambda:", "backfill: 1, lambda:"));
    let dry_run = ["catalog", "publish", "--dry-run", "--source", "change.yaml"];
    project.run(&dry_run).success().says("backfill: `ACME/heavy` reads `ACME/resources/anvils` again");
    project.write("change.yaml", &untested.replace("key:", "reset: 1\n    key:"));
    project.run(&dry_run).success().says("backfill: `ACME/heavy` is reset");
    assert_eq!(project.listed("publication", &[]), [2, 1, 2]);

    project.write("change.yaml", &postgres.replace("hunter2", "${PASSWORD}"));
    project.publish("change.yaml").success();
    assert!(project.listed("model", &["--materializations", "--models"])[0].to_string().contains("${PASSWORD}"));
}

#[test]
fn of_concurrent_publications_each_is_whole_or_refused() {
    for project in [Project::embedded(), Project::kafka()] {
        let names = ["a", "b", "c"];
        let publishers = names.map(|name| {
            project.write(&format!("{name}.yaml"), &format!("collections: {{ACME/{name}1: {{}}, ACME/{name}2: {{}}}}"));
            project.spawn(&["catalog", "publish", "--auto-approve", "--source", &format!("{name}.yaml")], "")
        });
        let mut expected = Vec::new();
        for (name, publisher) in names.into_iter().zip(publishers) {
            match publisher.wait() {
                output if output.status == Some(0) => expected.extend([1, 2].map(|it| format!("ACME/{name}{it}"))),
                output => _ = output.says("in the meantime, so nothing was published"),
            }
        }
        assert_eq!(project.listed("name", &[]), expected);
        let latest = project.listed("publication", &[]).iter().filter_map(Value::as_u64).max();
        assert_eq!(latest, Some(expected.len() as u64 / 2));
    }
}

#[test]
fn modules_travel_with_their_imports_however_large() {
    let catalog = "
collections:
  ACME/py: {derive: {using: {python: {module: code/main.py}}, transforms: [{name: t, source: ACME/resources/anvils}]}}
  ACME/ts: {derive: {using: {typescript: {module: code/main.ts}}, transforms: [{name: t, source: ACME/py}]}}
";
    let project = with_anvils(Project::kafka()).with("modules.yaml", catalog);
    project.write("code/main.py", "import units\ndef t(doc):\n    return {'grams': doc['weight'] * units.KILO}");
    project.write("code/units.py", "KILO = 1000");
    project.write(
        "code/main.ts",
        "import text from '../big.js';\nexport const t = (doc) => ({n: doc.grams + text.length});",
    );
    project.write("big.js", &format!("export default '{}';", "\"é".repeat(700_000)));
    project.publish("modules.yaml").success();
    std::fs::remove_dir_all(project.path("code")).and_then(|()| std::fs::remove_file(project.path("big.js"))).unwrap();
    project.run(&["run", "--published", "--until-caught-up"]).success();
    let mut sums: Vec<_> = project.read("ACME/ts").iter().map(|doc| doc["n"].as_i64().unwrap()).collect();
    sums.sort();
    assert_eq!(sums, [1_405_000, 1_900_000]);

    project.run(&["catalog", "pull-specs", "--prefix", "ACME/"]).success();
    assert!(project.read_file("ACME/py.inferred.schema.yaml").contains("grams"));
    project.publish("flow.yaml").success().says("nothing to publish");
}

#[test]
fn a_file_reads_live_collections_and_runs_no_published_code() {
    let project = with_anvils(Project::embedded()).with("heavy.yaml", HEAVY);
    project.write("heavy.sql", "SELECT $id WHERE $weight > 100;");
    project.publish("heavy.yaml").success();
    let copy = "{derive: {using: {sqlite: {}}, transforms: [{name: t, source: SOURCE, lambda: 'SELECT $id;'}]}}";
    project
        .write("own.yaml", &format!("collections: {{ACME/own: {}}}", copy.replace("SOURCE", "ACME/resources/anvil")));
    project.run(&["check", "--source", "own.yaml"]).exits(1).says("did you mean `ACME/resources/anvils`?");
    project.write("own.yaml", &project.read_file("own.yaml").replace("anvil", "anvils"));
    project.run(&["run", "--until-caught-up", "--source", "own.yaml"]).success();
    assert_eq!(project.run(&["read", "ACME/own", "--source", "own.yaml"]).success().json().len(), 2);
    assert!(project.read("ACME/heavy").is_empty());
    project.run(&["run", "--until-caught-up"]).exits(1).says("cannot read the catalog");
}

#[test]
fn drafts_are_kept_until_published_or_deleted() {
    let project = with_anvils(Project::embedded()).with("heavy.yaml", HEAVY).with("heavy.sql", "SELECT $id;");
    let draft = |args: &[&str]| project.run(&[&["draft"], args].concat());
    draft(&["publish"]).exits(1).says("no draft is selected");
    let first = draft(&["create"]).success().json()[0]["id"].as_str().unwrap().to_owned();
    draft(&["author", "--source", "heavy.yaml"]).success();
    draft(&["create"]).success();
    assert_eq!(draft(&["list"]).success().json().len(), 2);
    draft(&["delete"]).success();
    draft(&["select", "--id", "nothing"]).exits(1).says("there is no draft");
    draft(&["select", "--id", &first]).success();
    let described = draft(&["describe"]).success().json();
    assert_eq!(described[0], json!({"name": "ACME/heavy", "type": "collection", "change": "create"}));
    draft(&["publish"]).exits(1).says("FAILED  ACME/only-heavy");

    draft(&["develop"]).success();
    project.write("ACME/heavy.sql", "SELECT $id WHERE $weight > 100;");
    draft(&["author"]).success();
    draft(&["test"]).success();
    assert_eq!(project.listed("name", &[]).len(), 1);
    draft(&["publish"]).success().says("publication 2 is live");
    assert_eq!((project.listed("name", &[]).len(), draft(&["list"]).success().json().len()), (3, 0));
}

#[test]
fn a_worker_follows_captures_and_outlasts_a_publication_that_it_cannot_start() {
    let project = Project::embedded();
    let mut worker = project.worker(&["--published"]);
    let url = worker.url();
    let post = |path: &str| ureq::post(format!("{url}/capture/{path}")).send("{\"n\": 1}").is_ok();
    let publish = |endpoint: &str, path: &str| {
        let catalog = format!(
            "collections: {{ACME/in: {{}}}}
captures: {{ACME/hook: {{endpoint: {{http: {endpoint}}},
  bindings: [{{resource: {{path: {path}}}, target: ACME/in}}]}}}}"
        );
        project.write("hook.yaml", &catalog);
        project.publish("hook.yaml").success();
    };
    publish("{}", "one");
    worker.wait_for("running publication 1");
    assert!(post("one"));
    publish("{token: '${NOT_SET_ANYWHERE}'}", "two");
    assert!(worker.wait_for("publication 2 cannot start here").contains("NOT_SET_ANYWHERE"));
    assert!(post("one") && !post("two"));
    publish("{}", "two");
    worker.wait_for("running publication 3");
    assert!(!post("one") && post("two"));
    project.write("hook.yaml", "captures: {ACME/hook: {delete: true}}");
    project.publish("hook.yaml").success().says("stop    task ACME/hook");
    worker.wait_for("running publication 4; stopped ACME/hook");
    assert!(!post("two"));
    assert_eq!(project.read("ACME/in").len(), 3);
}

const COUNTED: &str = "
collections:
  ACME/in: {}
  ACME/counted:
    derive:
      using: {sqlite: {migrations: ['CREATE TABLE counts (k INTEGER PRIMARY KEY, n INTEGER);']}}
      transforms:
        - name: count
          source: ACME/in
          shuffle: {key: [/k]}
          lambda: |
            INSERT INTO counts VALUES ($k, 1) ON CONFLICT DO UPDATE SET n = n + 1;
            SELECT $id, n, 1 AS version FROM counts WHERE k = $k;
  ACME/downstream:
    derive: {using: {sqlite: {}}, transforms: [{name: copy, source: ACME/counted, lambda: 'SELECT $id;'}]}
";

#[test]
fn two_busy_workers_take_up_a_changed_lambda_exactly_once() {
    const KEYS: i64 = 50;
    let project = Project::kafka().with("counted.yaml", COUNTED);
    let topic = |name| project.name(&format!("ACME.{name}"));
    let read = |name| kafka::read_committed(&topic(name)).iter().map(Record::json).collect::<Vec<_>>();
    kafka::create_topic(&topic("in"), 4, &[]);
    project.publish("counted.yaml").success();
    let mut workers = ["a", "b"].map(|dir| project.worker(&["--published", "--data-dir", dir, "--token", "t"]));
    for url in workers.each_mut().map(|worker| worker.url()) {
        let held =
            || crate::console::api(&url, "overview")["tasks"].as_array().unwrap().iter().all(|it| it["held"] == 2);
        eventually("the shards to be shared out", || held().then_some(()));
    }

    let is_done = AtomicBool::new(false);
    let sent = std::thread::scope(|scope| {
        let producer = scope.spawn(|| {
            let (writer, started, mut id) = (Writer::new(&[]), std::time::Instant::now(), 0);
            while !is_done.load(Ordering::Relaxed) && started.elapsed() < crate::harness::PATIENCE {
                let record = |id: i64| Record::of(&json!({"id": id, "k": id % KEYS})).partition((id % KEYS % 4) as i32);
                writer.send(&topic("in"), (id..id + KEYS).map(record));
                id += KEYS;
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            id
        });
        let has_version = |version: i64| read("counted").iter().any(|doc| doc["version"] == version).then_some(());
        eventually("the first lambda", || has_version(1));
        project.write("counted.yaml", &COUNTED.replace("1 AS version", "2 AS version"));
        let published = project.publish("counted.yaml").success().says("restart task ACME/counted");
        assert!(!published.stderr.contains("downstream") && !published.stderr.contains("backfill"));
        for worker in &mut workers {
            assert_eq!(worker.wait_for("running publication 2"), "; started ACME/counted");
        }
        eventually("the second lambda", || has_version(2));
        is_done.store(true, Ordering::Relaxed);
        producer.join().unwrap()
    });

    eventually("everything to pass through", || (read("downstream").len() as i64 >= sent).then_some(()));
    for name in ["counted", "downstream"] {
        let mut ids: Vec<_> = read(name).iter().map(|doc| doc["id"].as_i64().unwrap()).collect();
        ids.sort();
        assert!(ids.into_iter().eq(0..sent), "{name} lost or doubled a document");
    }
    assert!(read("counted").iter().all(|doc| doc["n"] == doc["id"].as_i64().unwrap() / KEYS + 1), "state was lost");
    workers.into_iter().for_each(|worker| _ = worker.stop().success());
}
