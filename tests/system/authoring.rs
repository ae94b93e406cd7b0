//! `derivant test`, `init`, `schema` and `completions`, and how mistakes in code are shown.

use crate::harness::Project;

/// `out` is derived from `in` by `derive`. Neither has a schema.
pub fn catalog(key: &str, derive: &str, tests: &str) -> String {
    format!("collections:\n  in: {{key: [/id]}}\n  out:\n    {key}\n    derive: {derive}\ntests:\n  {tests}\n")
}

pub fn sql(transforms: &str) -> String {
    let counts = "CREATE TABLE counts (name PRIMARY KEY, n)";
    format!("{{using: {{sqlite: {{migrations: ['{counts}']}}}}, transforms: [{transforms}]}}")
}

pub fn module(language: &str, file: &str) -> String {
    let transform = "{name: each, source: in, shuffle: {key: [/id]}}";
    format!("{{using: {{{language}: {{module: {file}}}}}, transforms: [{transform}]}}")
}

fn steps(ingested: &str, expected: &str) -> String {
    format!(
        "t:\n    - ingest: {{collection: in, documents: {ingested}}}\n    \
         - verify: {{collection: out, documents: {expected}}}"
    )
}

fn project(key: &str, derive: &str, tests: &str) -> Project {
    Project::embedded().with("flow.yaml", &catalog(key, derive, tests))
}

const COUNT: &str = "INSERT INTO counts VALUES ($name, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING $id, n";

#[test]
fn a_failure_is_a_diff_at_its_step() {
    let copy = sql("{name: copy, source: in, lambda: 'SELECT $id, $tags'}");
    let tests = steps("[{id: 1}, {id: 2, tags: {a: [1, 2]}}, {id: 4}]", "[{id: 2, tags: {a: [1, 3]}}, {id: 3}]");
    let project = project("key: [/id]", &copy, &tests);
    let output = project.run(&["test"]).exits(1);
    insta::assert_snapshot!(output.stderr);
    assert_eq!((&*output.stdout, project.path(".derivant").exists()), ("", false));
}

#[test]
fn a_failing_lambda_shows_its_line_and_its_document() {
    let tests = steps("[{id: 1, n: 1}, {id: 2}]", "[{id: 1}]");
    let code = "def each(doc):\n    return {'id': doc['id'], 'n': doc['n']}\n";
    let project = project("", &module("python", "m.py"), &tests).with("m.py", code);
    let output = project.run(&["test"]).exits(1).says("flow.yaml:8").says("m.py:2: KeyError: 'n'");
    output.says(r#"document: {"id":2}"#);
    let lenient = project.read_file("flow.yaml").replace("{using:", "{onError: deadLetter, using:");
    project.write("flow.yaml", &lenient);
    project.run(&["test"]).success();
    project.write("flow.yaml", &lenient.replace("[{id: 1}]", "[{id: 1}, {id: 2}]"));
    project.run(&["test"]).exits(1).says("note: `out` dead-lettered 1 document");
}

#[test]
fn documents_are_ingested_in_key_order_and_may_come_from_files() {
    let count = sql(&format!("{{name: count, source: in, shuffle: {{key: [/name]}}, lambda: '{COUNT}'}}"));
    let project = project("key: [/id]", &count, &steps("in.json", "[{id: 2, n: 1}, {id: 9, n: 2}, {id: 10, n: 3}]"));
    let documents = r#"[{"id": 10, "name": "a"}, {"id": 2, "name": "a"}, {"id": 9, "name": "a"}]"#;
    project.with("in.json", documents).run(&["test"]).success();
}

#[test]
fn a_wrong_shuffle_shows_unless_there_is_one_shard() {
    let ingested: Vec<_> = (1..=9).map(|id| format!("{{id: {id}, name: a}}")).collect();
    let expected: Vec<_> = (1..=9).map(|n| format!("{{n: {n}}}")).collect();
    let tests = steps(&format!("[{}]", ingested.join(", ")), &format!("[{}]", expected.join(", ")));
    for (shuffle, status) in [("{key: [/name]}", 0), ("{key: [/id]}", 1), ("any", 0)] {
        let count = sql(&format!("{{name: count, source: in, shuffle: {shuffle}, lambda: '{COUNT}'}}"));
        project("key: [/id]", &count, &tests).run(&["test"]).exits(status);
    }
}

#[test]
fn order_across_shards_and_steps_is_the_same_on_every_run() {
    let documents: Vec<_> = (0..3000).map(|id| format!(r#"{{"id": {id}}}"#)).collect();
    let catalog = format!(
        "collections:
  in: {{key: [/id]}}
  spread: {{derive: {spread}}}
  out:
    key: [/name]
    derive: {fold}
tests:
  {tests}",
        spread = sql("{name: a, source: in, shuffle: {key: [/id]}, lambda: SELECT $id},
            {name: b, source: in, shuffle: {key: [/id]}, readDelay: 1s, lambda: SELECT -$id AS id}"),
        fold = sql("{name: fold, source: spread, lambda: 'INSERT INTO counts VALUES (0, 0) ON CONFLICT DO UPDATE
            SET n = (n * 31 + $id) % 1000003 RETURNING name, n'}"),
        tests = steps("in.json", "[{n: none}]"),
    );
    let project =
        Project::embedded().with("flow.yaml", &catalog).with("in.json", &format!("[{}]", documents.join(",")));
    let runs: Vec<_> = (0..5).map(|_| project.run(&["test"]).exits(1).says("/n is").stderr).collect();
    assert!(runs.iter().all(|run| *run == runs[0]), "{runs:#?}");
}

#[test]
fn a_verify_expires_only_the_delays_upstream_of_it() {
    let catalog = "
collections:
  in: {key: [/id]}
  prompt:
    derive: {using: {sqlite: {}}, transforms: [{name: now, source: in, lambda: SELECT $id}]}
  window:
    key: [/id]
    derive:
      using: {sqlite: {migrations: ['CREATE TABLE open (id)']}}
      shards: {count: 1}
      transforms:
        - {name: enter, source: in, lambda: 'INSERT INTO open VALUES ($id); SELECT $id, count(*) AS open FROM open'}
        - {name: leave, source: in, readDelay: 30d, lambda: DELETE FROM open WHERE id = $id}
  after:
    key: [/id]
    derive: {using: {sqlite: {}}, transforms: [{name: copy, source: window, lambda: 'SELECT $id, $open'}]}
tests:
  t:
    - ingest: {collection: in, documents: [{id: 1}]}
    - verify: {collection: prompt, documents: [{id: 1}]}
    - ingest: {collection: in, documents: [{id: 2}]}
    - verify: {collection: after, documents: [{id: 1, open: 1}, {id: 2, open: 2}]}
    - ingest: {collection: in, documents: [{id: 3}]}
    - verify: {collection: window, documents: [{open: 1}, {open: 2}, {id: 3, open: 1}]}
";
    Project::embedded().with("flow.yaml", catalog).run(&["test"]).success();
}

#[test]
fn a_cycle_passes_if_it_settles_and_fails_if_it_never_does() {
    let cycle = |settings: &str| {
        let derive = sql(&format!("{{name: a, source: in, lambda: SELECT $id}}, {{name: b, source: out, {settings}}}"));
        project("key: [/id]", &derive, &steps("[{id: 2}]", "[{id: 0}, {id: 1}, {id: 2}]")).run(&["test"])
    };
    cycle("readDelay: 1h, lambda: SELECT $id - 1 AS id WHERE $id > 0").success();
    let endless = [
        "lambda: SELECT $id + 1 AS id",
        "readDelay: 1h, lambda: SELECT $id",
        "lambda: 'SELECT $id * 2 AS id, hex(zeroblob(20000)) AS pad; SELECT $id * 2 + 1 AS id, $pad'",
    ];
    for settings in endless {
        cycle(settings).exits(1).says("a cycle never settles").says("written to `out`");
    }
}

#[test]
fn each_test_has_fresh_state_and_a_class_is_reset() {
    let python = "from out import Document, IDerivation
class Derivation(IDerivation):
    n = 0
    async def each(self, read):
        self.n += 1
        yield Document(n=self.n)
    async def reset(self):
        if self.n > 1: raise ValueError('left over')
";
    let typescript = "import { IDerivation } from 'flow/out.ts';
export class Derivation extends IDerivation {
  n = 0;
  each() { return [{ n: ++this.n }]; }
  async reset() { if (this.n > 1) throw new Error('left over'); }
}";
    let once = "{ingest: {collection: in, documents: [{id: 1}]}}";
    let verify = "{verify: {collection: out, documents: [{n: 1}]}}";
    let tests = format!("once: [{once}, {verify}]\n  once-more: [{once}, {verify}]\n  twice: [{once}, {once}]");
    for (language, file, code) in [("python", "m.py", python), ("typescript", "m.ts", typescript)] {
        let project = project("", &module(language, file), &tests).with(file, code);
        project.run(&["test"]).exits(1).says("could not be reset").says("left over").says("2 passed, 1 failed");
    }
}

#[test]
fn tests_are_chosen_by_name() {
    let step = "[{verify: {collection: in, documents: []}}]";
    let tests = format!("a/one: {step}\n  a/one-more: {step}\n  b/two: {step}");
    let project = project("", &sql("{name: copy, source: in, lambda: SELECT $id}"), &tests);
    for (name, summary) in [("a/one", "1 passed"), ("a/", "2 passed"), ("two", "1 passed")] {
        project.run(&["test", name]).success().says(summary);
    }
    project.run(&["test", "b/twp"]).exits(1).says("did you mean `b/two`?");
}

#[test]
fn formats_connectors_and_brokers_are_left_aside() {
    let catalog = "
collections:
  in:
    topic: {format: avro, start: latest}
    schema: {type: object, properties: {region: {type: string}, card: {type: string, redact: {strategy: block}}}}
    projections: {region: {location: /region, partition: true}}
  out:
    derive:
      using: {sqlite: {}}
      transforms:
        - {name: copy, source: in, shuffle: {key: [/region], repartition: true}, lambda: 'SELECT $region, $card'}
captures:
  source:
    endpoint: {connector: {image: example/source, config: {}}}
    bindings: [{resource: {}, target: in}]
materializations:
  table:
    endpoint: {postgres: {url: '${NOT_SET}'}}
    bindings: [{source: out, resource: {table: out}}]
tests:
  t:
    - ingest: {collection: in, documents: [{region: us, card: '4111'}, {region: eu}]}
    - verify: {collection: out, documents: [{region: eu}, {region: us, card: null}]}
    - verify: {collection: {name: in, partitions: {include: {region: [eu]}}}, documents: [{region: eu}]}
";
    let project = Project::embedded().with("flow.yaml", &catalog.replace("{format: avro, ", "{"));
    let broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    project.run(&["test", "--brokers", &broker.local_addr().unwrap().to_string()]).success();
    broker.set_nonblocking(true).unwrap();
    assert!(broker.accept().is_err());
    let (before, after) = (catalog.split_once("captures:").unwrap().0, catalog.split_once("tests:").unwrap().1);
    project.with("flow.yaml", &format!("{before}tests:{after}")).run(&["test"]).success();
}

#[test]
fn init_makes_a_working_project_and_never_overwrites() {
    for (language, file) in [("sql", "spend.sql"), ("python", "spend.py"), ("typescript", "spend.ts")] {
        let project = Project::embedded().with("shop/.gitignore", "mine\n").env("DERIVANT_SOURCE", "shop/flow.yaml");
        project.run(&["init", "shop", "--language", language]).success();
        assert_eq!(project.run(&["test"]).success().stderr, "ok      shop/tests/spend\n1 passed\n");
        project.run(&["ingest", "shop/orders", "shop/orders.jsonl"]).success();
        project.catch_up();
        assert_eq!(project.read_reduced("shop/spend").len(), 3);
        crate::examples::check_types(&project.path("shop"));

        let edited = project.read_file(&format!("shop/{file}")).replace('1', "2");
        project.write(&format!("shop/{file}"), &edited);
        project.run(&["init", "shop", "--language", language]).exits(1).says("exists already");
        project.run(&["test"]).exits(1).says("/orders is 4, but 2 was expected");
        assert_eq!(project.read_file("shop/.gitignore"), "mine\n");
    }
    let project = Project::embedded().with("spend.sql", "mine");
    project.run(&["init"]).exits(1).says("spend.sql exists already");
    assert!(!project.path("flow.yaml").exists());
}

#[test]
fn schema_and_completions_need_no_catalog() {
    let project = Project::embedded();
    let schema: serde_json::Value = serde_json::from_str(&project.run(&["schema"]).success().stdout).unwrap();
    assert!(schema["properties"]["collections"].is_object());
    for shell in ["bash", "zsh", "fish"] {
        assert!(project.run(&["completions", shell]).success().stdout.contains("infer-schema"));
    }
    project.run(&["completions", "cmd"]).exits(2);
}

#[test]
fn mistakes_in_code_show_their_place_cause_and_hint() {
    let mistakes = [
        ("a.sql", "SELECT $id\nFORM counts;"),
        ("b.sql", "SELECT $custmer;"),
        ("c.sql", "SELECT $id, n FROM count;"),
        ("d.py", "def each(doc)\n    return doc\n"),
        ("e.py", "import jsno\n\ndef each(doc):\n    return doc\n"),
        ("f.py", "def eahc(doc):\n    return doc\n"),
        ("g.ts", "export function each(doc {\n  return doc;\n}\n"),
        ("h.ts", "import { x } from './missing.ts';\nexport const each = () => x;\n"),
        ("i.ts", "export function eahc(doc: unknown) {\n  return doc;\n}\n"),
    ];
    let project = Project::embedded();
    let mut catalog =
        "collections:\n  in: {schema: {type: object, properties: {id: {type: integer}, customer: {}}}}\n".to_owned();
    for (file, code) in mistakes {
        project.write(file, code);
        let derive = match &file[2..] {
            "sql" => sql(&format!("{{name: each, source: in, lambda: {file}}}")),
            "py" => module("python", file),
            _ => module("typescript", file),
        };
        catalog += &format!("  {}:\n    derive: {derive}\n", &file[..1]);
    }
    let project = project.with("flow.yaml", &catalog);
    let shown = project.run(&["check"]).exits(1).stderr;
    insta::assert_snapshot!(shown.replace(&project.dir().display().to_string(), "."));
}
