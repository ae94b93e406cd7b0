//! The class form, and the generated types.

use super::*;
use crate::harness::kafka::{self, Record};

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
