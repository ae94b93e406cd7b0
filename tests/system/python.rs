//! Python lambdas: both module forms, their failures, their processes and their environments.
//!
//! These need Python 3.11 or later, `uv` and `npx` on the PATH.

use crate::harness::kafka::{self, Record};
use crate::harness::{Project, Signal, eventually, eventually_eq};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

const BY_USER: &str = "{key: [/user]}";

/// `ACME/out` is derived from `ACME/in` by `transform.py`. Neither has a schema.
fn catalog(shuffle: &str, extra: &str) -> String {
    format!(
        "collections:
  ACME/in: {{topic: {{name: ACME.in, partitions: 1}}}}
  ACME/out:
    derive:
      using: {{python: {{module: transform.py}}}}
      shards: {{count: 1}}
      {extra}
      transforms: [{{name: fromIn, source: ACME/in, shuffle: {shuffle}}}]
"
    )
}

fn project(shuffle: &str, extra: &str, module: &str) -> Project {
    Project::embedded().with("flow.yaml", &catalog(shuffle, extra)).with("transform.py", module)
}

#[track_caller]
fn derive(project: &Project, documents: &[Value]) -> Vec<Value> {
    project.ingest("ACME/in", documents);
    project.catch_up();
    project.read("ACME/out")
}

fn causes(project: &Project) -> Vec<String> {
    let letters = project.run(&["read", "ACME/out", "--dead-letter"]).success().json();
    letters.iter().map(|letter| letter["cause"].as_str().unwrap().to_owned()).collect()
}

fn numbered(count: i64) -> Vec<Value> {
    (0..count).map(|n| json!({"user": "a", "n": n})).collect()
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn documents_pass_through_unchanged() {
    let project = project("any", "", "def from_in(doc):\n    assert type(doc) is dict\n    return doc\n");
    let line = r#"{"i":-9223372036854775808,"big":123456789012345678901234567890,"f":0.1,"s":"é\"😀\u0000","n":null,"a":[true,{"x":[]}],"o":{}}"#;
    // The same names again and again take the fast path; as many names of the same lengths must not.
    let lines = format!("{line}\n").repeat(4) + &line.replace("big", "bag") + "\n";
    project.run_with_input(&["ingest", "ACME/in"], &lines).success();
    project.catch_up();
    assert_eq!(project.run(&["read", "ACME/out"]).success().stdout, lines);
}

#[test]
fn a_function_returns_none_one_or_many() {
    let module = "
import collections, datetime, enum
class Color(enum.Enum):
    RED = 'red'
def from_in(doc, scale=10):
    n = doc['n']
    many = [{'n': n * scale}, collections.OrderedDict(t=(Color.RED, datetime.date(2024, 2, 29)))]
    return [None, {'n': n}, many, ({'i': i} for i in range(2))][n]
";
    let expected = json!([{"n": 1}, {"n": 20}, {"t": ["red", "2024-02-29"]}, {"i": 0}, {"i": 1}]);
    assert_eq!(json!(derive(&project("any", "", module), &numbered(4))), expected);
}

#[test]
fn sending_only_the_properties_that_are_read_changes_nothing() {
    let module = "
kept = []
def from_in(doc):
    kept.append(lambda: doc.get('a'))
    return {'a': [each() for each in kept], 'b': doc.get('b', 'absent'), 'c': 'c' in doc}
";
    let documents = [json!({"a": 1, "b": 1, "c": 1}), json!({"c": 2, "b": null, "a": 2}), json!({"a": 3, "z": 0})];
    let expected = json!([
        {"a": [1], "b": 1, "c": true},
        {"a": [1, 2], "b": null, "c": true},
        {"a": [1, 2, 3], "b": "absent", "c": false},
    ]);
    assert_eq!(json!(derive(&project("any", "", module), &documents)), expected);
}

#[test]
fn state_is_by_key_outlives_a_restart_and_is_undone() {
    let module = "
def from_in(doc, ctx):
    ctx.state.set(f'n/{doc[\"n\"]}', {'offset': ctx.kafka['offset'], 'big': 2**70})
    ctx.state.delete('n/0')
    assert doc['n'] != 2 and ctx.published_at.endswith('Z') and ctx.state.get('none', 7) == 7
    yield {'seen': [[name, value['offset'], value['big'] == 2**70] for name, value in ctx.state.scan('n/')]}
";
    let project = project(BY_USER, "onError: deadLetter", module);
    derive(&project, &numbered(3));
    let later = derive(&project, &[json!({"user": "b", "n": 5}), json!({"user": "a", "n": 4})]);
    let seen: Vec<_> = later.iter().map(|doc| doc["seen"].as_array().unwrap()).collect();
    let names: Vec<Vec<_>> = seen.iter().map(|pairs| pairs.iter().map(|pair| &pair[0]).collect()).collect();
    assert_eq!(json!(names), json!([[], ["n/1"], ["n/5"], ["n/1", "n/4"]]));
    assert_eq!(seen[1][0], json!(["n/1", 1, true]));
    assert_eq!(causes(&project), ["transform.py:5: AssertionError"]);
}

#[test]
fn a_shuffle_function_chooses_the_key() {
    let module = "
def parity(doc):
    return 1 // (doc['n'] - 4) and doc['n'] % 2
def from_in(doc, ctx):
    ctx.state.set('sum', ctx.state.get('sum', 0) + doc['n'])
    return {'sum': ctx.state.get('sum')}
";
    let project = project("{lambda: parity}", "shuffleKeyTypes: [integer]\n      onError: deadLetter", module);
    assert_eq!(json!(derive(&project, &numbered(5))), json!([{"sum": 0}, {"sum": 1}, {"sum": 2}, {"sum": 4}]));
    assert!(causes(&project)[0].contains("transform.py:3: ZeroDivisionError"), "{:?}", causes(&project));
}

#[test]
fn bad_output_fails_its_record_at_the_users_line() {
    let module = "import prices
def from_in(doc):
    cycle, wide = [], []
    cycle.append(cycle)
    for _ in range(100):
        wide = [wide, wide, 'x' * 100_000]
    n = doc['n']
    if n == 7:
        prices.look_up()
    if n == 8:
        raise SystemExit(0)
    yield [{'a': [float('nan')]}, {'c': cycle}, {1: 2}, {'s': {1}}, {'u': '\\ud800'}, 5, {'w': wide}, 0, 0, {}][n]
";
    let project = project("any", "onError: deadLetter", module).with("prices.py", "def look_up():\n    {}['tea']\n");
    assert_eq!(derive(&project, &numbered(10)), [json!({})]);
    let expected = [
        "transform.py:12: ValueError: /a/0 in the document is NaN, which is not a JSON number",
        "in the document contains itself, or is nested more than 128 deep",
        "the document has a key of type `int`",
        "/s in the document is of type `set`",
        "/u in the document has a lone surrogate",
        "a document must be a dict, not `int`",
        "takes it past 256 MiB",
        "prices.py:2: KeyError: 'tea'",
        "transform.py:11: SystemExit",
    ];
    let causes = causes(&project);
    assert_eq!(causes.len(), expected.len());
    causes.iter().zip(expected).for_each(|(cause, expected)| assert!(cause.contains(expected), "{cause}"));
}

#[test]
fn check_shows_what_is_wrong_with_a_module() {
    let g2 = "from ACME.out import ConnectorState\nclass Derivation:\n    def flush(self, patches, flushed): ...\n";
    for (module, place, message) in [
        ("def from_in(doc):\n    return {\n", "transform.py:2", "SyntaxError"),
        ("\nimport no_such_package\n", "transform.py:2", "`dependencies`"),
        ("def fromin(doc): ...\n", "flow.yaml:8", "did you mean to name `fromin`"),
        ("def from_in(): ...\n", "transform.py:1", "wrong parameters"),
        ("async def from_in(doc): ...\n", "transform.py:1", "is async"),
        ("def from_in(doc, ctx):\n    ctx.state.get('a')\n", "transform.py:2", "`shuffle: any`"),
        ("class Derivation: ...\n", "flow.yaml:8", "no method `from_in`"),
        (g2, "transform.py:3", "G2"),
    ] {
        project("any", "", module).run(&["check"]).exits(1).says(place).says(message);
    }
}

#[test]
fn an_inline_module_fails_at_its_line_of_the_catalog() {
    let using = "using:\n        python:\n          module: |\n            def from_in(doc):\n              1 / 0";
    let catalog = catalog("any", "").replace("using: {python: {module: transform.py}}", using);
    let project = Project::embedded().with("flow.yaml", &catalog);
    project.ingest("ACME/in", &numbered(1));
    project.run(&["run", "--until-caught-up"]).exits(1).says("flow.yaml:9: ZeroDivisionError");
}

#[test]
fn derivations_share_no_modules_and_leave_no_files() {
    let project =
        Project::embedded().with("flow.yaml", "import: [a/flow.yaml, b/flow.yaml]\ncollections: {ACME/in: {}}");
    for name in ["a", "b"] {
        let derive =
            "{using: {python: {module: transform.py}}, transforms: [{name: t, source: ACME/in, shuffle: any}]}";
        project.write(&format!("{name}/flow.yaml"), &format!("collections: {{queue/{name}: {{derive: {derive}}}}}"));
        project.write(&format!("{name}/names.py"), &format!("NAME = '{name}'"));
        let imports = format!("from queue.{name} import Document\nimport names\nfrom .names import NAME\n");
        let function = "def t(doc) -> Document:\n    print('hello', NAME)\n    return {'name': names.NAME}\n";
        project.write(&format!("{name}/transform.py"), &(imports + function));
    }
    project.ingest("ACME/in", &numbered(1));
    assert_eq!(project.catch_up().says("hello a").says("hello b").stdout, "");
    assert_eq!([project.read("queue/a"), project.read("queue/b")], [[json!({"name": "a"})], [json!({"name": "b"})]]);
    assert_eq!(std::fs::read_dir(project.path("a")).unwrap().count(), 3);
}

const TYPED: &str = "
collections:
  ACME/orders:
    key: [/id]
    topic: {name: ACME.orders, partitions: 1}
    schema:
      type: object
      description: An \"order\"
      required: [id, cents]
      properties:
        id: {type: integer}
        cents: {type: number, description: \"What it\\ncost\"}
        class: {enum: [gold, 2, null]}
        str: {type: string}
        list: {type: array, items: {type: string}}
        json: {type: boolean}
        ship-to: {type: object, required: [zip], properties: {zip: {type: string}}, additionalProperties: false}
        lines: {type: array, items: {type: object, properties: {sku: {type: string}}}}
        at: {type: array, prefixItems: [{type: number}, {type: number}], minItems: 2, maxItems: 2}
        tags: {type: object, additionalProperties: {type: integer}}
        _meta: {type: object, properties: {op: {type: string}}}
  ACME/big-orders:
    schema:
      type: object
      required: [id]
      properties:
        id: {type: integer}
        zip: {type: string}
        note: {type: [string, 'null']}
        count: {type: integer}
        _meta: {type: object, properties: {op: {type: string}}}
    derive:
      using: {python: {module: transform.py}}
      shards: {count: 1}
      onError: deadLetter
      transforms: [{name: fromOrders, source: ACME/orders, shuffle: {key: [/id]}}]
";

const CLASS: &str = r#"import asyncio
from collections.abc import AsyncIterator

from ACME.big_orders import Document, IDerivation, Request, Response


class Derivation(IDerivation):
    def __init__(self, open: Request.Open) -> None:
        self.count: int = open.state.get("count", 0)
        self.tasks: list[asyncio.Task[int]] = []

    async def from_orders(self, read: Request.ReadFromOrders) -> AsyncIterator[Document]:
        order = read.doc
        self.count += 1
        async with asyncio.timeout(60):
            await asyncio.sleep(0.001)
        if order.cents < 0:
            raise ValueError("a refund")
        if order.class_ == "gold":
            self.tasks.append(asyncio.create_task(asyncio.sleep(0.01, -order.id)))
        yield Document(id=order.id, count=self.count, zip=order.ship_to.zip if order.ship_to else None)

    async def flush(self) -> AsyncIterator[Document]:
        while self.tasks:
            yield Document(id=await self.tasks.pop(), note="late", _meta=Document.Meta(op="c"))

    def start_commit(self, start_commit: Request.StartCommit) -> Response.StartedCommit:
        state = Response.StartedCommit.State(updated={"count": self.count}, merge_patch=True)
        return Response.StartedCommit(state=state)
"#;

const FUNCTION: &str = r#"from ACME.big_orders import Context, Document, SourceFromOrders


def from_orders(order: SourceFromOrders, ctx: Context) -> Document | None:
    ctx.state.set("cents", order["cents"])
    if "ship-to" in order:
        return {"id": order["id"], "zip": order["ship-to"]["zip"], "count": ctx.kafka["offset"]}
"#;

#[test]
fn a_class_waits_flushes_keeps_state_and_is_rebuilt() {
    let project = Project::embedded().with("flow.yaml", TYPED).with("transform.py", CLASS);
    project.ingest("ACME/orders", &[json!({"id": 1, "cents": 5, "class": "gold", "ship-to": {"zip": "02134"}})]);
    project.catch_up();
    project.ingest("ACME/orders", &[json!({"id": 2, "cents": -1}), json!({"id": 3, "cents": 1.5})]);
    project.catch_up();
    let expected = json!([
        {"id": 1, "count": 1, "zip": "02134", "note": null},
        {"id": -1, "note": "late", "_meta": {"op": "c"}},
        {"id": 3, "count": 2, "note": null},
    ]);
    assert_eq!(json!(project.read("ACME/big-orders")), expected);
    let letters = project.run(&["read", "ACME/big-orders", "--dead-letter"]).success().json();
    assert_eq!(letters[0]["cause"], "transform.py:18: ValueError: a refund");
}

#[test]
fn a_class_is_given_a_delete_that_lacks_required_fields() {
    // The first is sent only the fields that it reads, and the second the whole document.
    for order in ["read.doc", "[read.doc][0]"] {
        let module = format!(
            "from ACME.big_orders import *
def by_id(order):
    return [order.id]
class Derivation(IDerivation):
    async def from_orders(self, read):
        order = {order}
        if order.m_meta and order.m_meta.op == 'd':
            yield Document(id=order.id, note='deleted')
        else:
            yield Document(id=order.id, count=order.cents, zip=order.ship_to.zip)
"
        );
        let catalog = TYPED
            .replace("{key: [/id]}", "{lambda: by_id}")
            .replace("onError: deadLetter", "shuffleKeyTypes: [integer]");
        let project = Project::kafka().with("flow.yaml", &catalog).with("transform.py", &module);
        let (topic, order) = (project.name("ACME.orders"), json!({"id": 7, "cents": 5, "ship-to": {"zip": "02134"}}));
        kafka::create_topic(&topic, 1, &[]);
        kafka::produce(&topic, [Record::of(&order).key("7"), Record::tombstone("7")]);
        project.catch_up();
        let expected = json!([{"id": 7, "count": 5, "zip": "02134", "note": null}, {"id": 7, "note": "deleted"}]);
        assert_eq!(json!(project.read("ACME/big-orders")), expected);
    }
}

#[test]
fn a_class_reads_any_property_of_a_source_with_no_schema() {
    let module = "from ACME.out import *
class Derivation(IDerivation):
    async def from_in(self, read):
        yield Document(city=read.doc.ship_to[0].city, op=read.doc.m_meta.op, missing=read.doc.missing)
        yield read.doc
";
    let doc = json!({"ship-to": [{"city": "Oslo"}], "_meta": {"op": "c"}});
    let expected = [json!({"city": "Oslo", "op": "c", "missing": null}), doc.clone()];
    assert_eq!(derive(&project("any", "", module), &[doc]), expected);
}

#[test]
fn generated_types_pass_pyright_and_catch_a_misspelt_field() {
    let project = Project::embedded().with("flow.yaml", TYPED);
    let python = project.path(".venv/bin/python");
    succeed(Command::new("uv").args(["venv", "--python", "python3"]).current_dir(project.dir()));
    succeed(Command::new("uv").args(["pip", "install", "pydantic", "--python"]).arg(&python));
    let pyright = || {
        project.run(&["generate"]).success();
        project.run(&["check"]).success();
        let mut command = Command::new("npx");
        command.args(["--yes", "pyright@1", "--pythonpath"]).arg(&python).current_dir(project.dir());
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    let report = pyright();
    assert!(report.contains("0 errors, 0 warnings"), "of the stub: {report}");
    for module in [CLASS, FUNCTION] {
        project.write("transform.py", module);
        project.write("misspelt.py", &module.replace("order.cents", "order.cnets").replace("[\"cents", "[\"cnets"));
        let report = pyright();
        let errors: Vec<_> =
            report.lines().filter(|line| line.contains(" - error") || line.contains(" - warn")).collect();
        assert!(errors.iter().all(|error| error.contains("misspelt.py")), "{report}");
        assert!(!errors.is_empty() && report.contains("cnets"), "{report}");
    }
}

#[test]
fn a_record_that_always_crashes_python_gets_the_error_policy() {
    let module = "import ctypes
def from_in(doc):
    if doc['n'] == 2:
        ctypes.string_at(0)
    return {'n': doc['n']}
";
    let project = project("any", "onError: deadLetter", module);
    assert_eq!(json!(derive(&project, &numbered(4))), json!([{"n": 0}, {"n": 1}, {"n": 3}]));
    let cause = &causes(&project)[0];
    assert!(cause.starts_with("transform.py:4: ") && cause.contains("SIGSEGV"), "{cause}");
}

#[test]
fn a_child_is_restarted_ignores_ctrl_c_and_dies_with_its_worker() {
    let module = "import os, sys
def from_in(doc, ctx):
    if doc.get('hang'):
        print('hanging')
        sum(range(10**18))
    ctx.state.set('count', ctx.state.get('count', 0) + 1)
    return {'count': ctx.state.get('count'), 'pid': os.getpid()}
";
    let project = project(BY_USER, "", module);
    let child_after = |count: usize| {
        project.ingest("ACME/in", &numbered(1));
        let last = eventually("an output", || project.read("ACME/out").get(count - 1).cloned());
        assert_eq!(last["count"], count);
        Pid::from_raw(last["pid"].as_i64().unwrap() as i32).unwrap()
    };
    let mut worker = project.worker(&[]);
    worker.url();
    let first = child_after(1);
    kill_process(first, Signal::INT).unwrap();
    assert_eq!(child_after(2), first);
    kill_process(first, Signal::KILL).unwrap();
    let second = child_after(3);
    assert_ne!(second, first);

    project.ingest("ACME/in", &[json!({"user": "a", "hang": true})]);
    worker.wait_for("hanging");
    worker.kill();
    // A zombie has no command line.
    eventually_eq(|| std::fs::read(format!("/proc/{}/cmdline", second.as_raw_pid())).unwrap_or_default(), b"");
}

#[test]
fn an_endless_call_in_c_stops_its_shard() {
    let project = project("any", "onError: deadLetter", "def from_in(doc):\n    sum(range(10**18))\n");
    project.ingest("ACME/in", &numbered(1));
    let output = project.run(&["run", "--until-caught-up"]).exits(1);
    output.says("transform.py:2: transform `fromIn` ran past the time limit");
}

#[test]
fn dependencies_are_installed_once_by_workers_that_race() {
    let cache = tempfile::tempdir().unwrap();
    let with_numpy = || {
        let module = "import numpy\ndef from_in(doc):\n    return {'v': numpy.arange(2), 'mean': numpy.mean([1, 2])}\n";
        let catalog = catalog("any", "").replace("transform.py", "transform.py, dependencies: {numpy: '>=1.26'}");
        let project = Project::embedded().env("XDG_CACHE_HOME", cache.path().to_str().unwrap()).env("VIRTUAL_ENV", "");
        project.with("flow.yaml", &catalog).with("transform.py", module)
    };
    let projects = [with_numpy(), with_numpy()];
    for check in projects.each_ref().map(|project| project.spawn(&["check"], "")) {
        check.wait().success();
    }
    let installed = std::fs::read_dir(cache.path().join("derivant/python-v1")).unwrap();
    assert_eq!(installed.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 1);
    let [project, _] = projects;
    let project = project.env("UV_OFFLINE", "1").env("UV_NO_CACHE", "1");
    assert_eq!(derive(&project, &numbered(1)), [json!({"v": [0, 1], "mean": 1.5})]);
}

#[test]
fn an_active_virtualenv_is_honoured() {
    let module = "import sys, idna\ndef from_in(doc):\n    return {'prefix': sys.prefix, 'idna': idna.__file__}\n";
    let project = project("any", "", module);
    project.write("flow.yaml", &catalog("any", "").replace("transform.py", "transform.py, dependencies: {idna: '*'}"));
    let virtualenv = project.path("env");
    succeed(Command::new("uv").args(["venv", "--python", "python3"]).arg(&virtualenv));
    succeed(Command::new("uv").args(["pip", "install", "idna", "--python"]).arg(&virtualenv));
    // With nothing on the PATH, so no uv.
    let project = project.env("VIRTUAL_ENV", virtualenv.to_str().unwrap()).env("PATH", "");
    let doc = &derive(&project, &numbered(1))[0];
    assert_eq!(Path::new(doc["prefix"].as_str().unwrap()), virtualenv);
    assert!(Path::new(doc["idna"].as_str().unwrap()).starts_with(&virtualenv), "{doc}");
}

#[test]
fn only_a_catalog_with_python_needs_python() {
    let project = project("any", "", "def from_in(doc): ...\n").env("PATH", "").env("VIRTUAL_ENV", "");
    project.run(&["check"]).exits(1).says("needs Python").says("3.11 or later");
    project.write("flow.yaml", "collections: {ACME/in: {}}");
    project.run(&["check"]).success();
    let libraries = Command::new("ldd").arg(env!("CARGO_BIN_EXE_derivant")).output().unwrap().stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    assert!(libraries.contains("libc.so") && !libraries.contains("python"), "{libraries}");
}
