//! These need `deno` on the path.

use super::*;
use std::process::Command;

const TYPED: &str = r#"
collections:
  shop/raw: {topic: raw}
  shop/orders:
    schema:
      type: object
      required: [id, lines, status]
      properties:
        id: {type: integer, description: "Ends a comment: */"}
        wide: {type: integer, maximum: 9223372036854775807}
        status: {enum: [new, paid, null]}
        lines: {type: array, items: {$ref: '#/$defs/line'}}
        place: {type: array, minItems: 1, maxItems: 2, prefixItems: [{type: number}, {type: [string, "null"]}]}
        tags: {type: object, properties: {n: {type: number}}, additionalProperties: {type: string}}
        odd name: true
      $defs:
        line: {$anchor: Line, type: object, required: [cents], properties: {cents: {type: integer}}}
  shop/out:
    schema: {type: object, required: [id], properties: {id: {type: integer}, total: {type: number}}}
    derive:
      using: {typescript: {module: lambdas/out.ts}}
      shuffleKeyTypes: [integer]
      transforms:
        - {name: from-orders, source: shop/orders, shuffle: {lambda: route}}
        - {name: delete, source: shop/raw, shuffle: any}
"#;

const FUNCTIONS: &str =
    "import { Context, Document, SourceDelete, SourceFromOrders, SourceFromOrdersLine } from 'flow/shop/out.ts';
export function fromOrders(doc: SourceFromOrders, ctx: Context): Document | undefined {
  if (doc._meta?.op === 'd' || doc.status !== 'paid' || doc.wide === 1n || doc.tags?.colour === doc.place?.[1]) return;
  ctx.state.set(ctx.publishedAt, (ctx.state.get('n') ?? 0) + ctx.kafka.offset);
  return { id: doc.id, total: doc.lines.reduce((sum, line: SourceFromOrdersLine) => sum + line.cents, 0) };
}
export const raw = (doc: SourceDelete): Document => ({ id: doc.any.location });";

const CLASS: &str = "import { IDerivation, Document, SourceFromOrders } from 'flow/shop/out.ts';
export class Derivation extends IDerivation {
  constructor(open: { state: { n?: number } }) { super(open) }
  fromOrders(read: { doc: SourceFromOrders }): Document[] { return [{ id: read.doc.id }] }
  delete(): Document[] { return [] }
  async flush(): Promise<Document[]> { return [] }
  startCommit() { return { state: { updated: { n: 1 }, mergePatch: true } } }
}";

fn generated() -> Project {
    let project = Project::new("").with("flow.yaml", TYPED);
    let derivation = project.derivation(&LoadOptions { allow_missing_code: true, ..LoadOptions::default() });
    let files = TypeScript::new(project.limits).generate(project.dir.path(), &[&derivation], &Default::default());
    assert_eq!(files.iter().map(|file| file.overwrite).collect::<Vec<_>>(), [true, false, false]);
    files.iter().fold(project, |project, file| project.with(file.path.to_str().unwrap(), &file.text))
}

fn deno_check(project: &Project, file: &str) -> Result<(), String> {
    let mut deno = Command::new("deno");
    deno.args(["check", "--no-remote", file])
        .current_dir(&project.dir)
        .env("DENO_DIR", project.dir.path().join("cache"));
    let output = deno.env("NO_COLOR", "1").env("DENO_NO_UPDATE_CHECK", "1").output().expect("deno should be installed");
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

#[test]
fn stubs_and_both_forms_pass_deno_check() {
    let project = generated().with("lambdas/functions.ts", FUNCTIONS).with("lambdas/class.ts", CLASS);
    assert_eq!(deno_check(&project, "lambdas"), Ok(()));
    assert_has(&project.shard().process(&["{}"]).unwrap_err(), &["fromOrders is not written yet"]);
}

#[test]
fn misspelt_fields_fail_deno_check() {
    let misspelt = FUNCTIONS.replace("line.cents", "line.cnets").replace("total:", "totl:").replace("'paid'", "'payd'");
    let errors = deno_check(&generated().with("misspelt.ts", &misspelt), "misspelt.ts").unwrap_err();
    assert_has(&errors, &["'cnets' does not exist", "'totl' does not exist", "\"payd\""]);
}

#[test]
fn our_own_typescript_passes_deno_check() {
    assert_eq!(deno_check(&Project::new(""), concat!(env!("CARGO_MANIFEST_DIR"), "/src/guest")), Ok(()));
}
