//! Inferred schemas, as `generate`, `fields` and `preview` show them.

use crate::harness::{Project, eventually_eq};
use serde_json::json;

const CATALOG: &str = "
collections:
  ACME/in: {}
  ACME/copy:
    reset: 0
    key: [/id]
    writeSchema: {type: object, required: [id], properties: {id: {type: integer}}}
    readSchema: {allOf: [{$ref: 'flow://write-schema'}, {$ref: 'flow://inferred-schema'}]}
    derive: {using: {sqlite: {}}, transforms: [{name: copy, source: ACME/in, lambda: SELECT JSON($flow_document)}]}
  ACME/both:
    derive:
      using: {typescript: {module: both.ts}}
      transforms: [{name: raw, source: ACME/in}, {name: copied, source: ACME/copy}]
materializations:
  ACME/table:
    endpoint: {sqlite: {path: out.db}}
    bindings: [{source: ACME/copy, resource: {table: copy}}]
";

fn with_catalog(project: Project) -> Project {
    project.with("flow.yaml", CATALOG).with("both.ts", "export function raw() {}\nexport function copied() {}\n")
}

/// How many of the two sources' generated types have this property.
fn declarations(project: &Project, property: &str) -> usize {
    project.run(&["generate"]).success();
    project.read_file("flow_generated/typescript/ACME/both.ts").matches(property).count()
}

fn has_field(project: &Project, field: &str) -> bool {
    let rows = project.run(&["fields", "ACME/table"]).success().json();
    rows.iter().any(|row| row["field"] == field && row["outcome"] == "included")
}

#[test]
fn a_topic_that_no_task_has_read_is_sampled() {
    for project in [Project::embedded(), Project::kafka()].map(with_catalog) {
        assert_eq!(declarations(&project, "zip"), 0);
        project.ingest("ACME/in", &[json!({"id": 1, "zip": "02134"})]);
        assert_eq!(declarations(&project, "zip?: string"), 1);
        let schema = project.run(&["preview", "--infer-schema", "--collection", "ACME/in"]).success().json().remove(0);
        assert_eq!(schema["required"], json!(["id", "zip"]));
    }
}

#[test]
fn a_schema_is_stored_widens_while_readers_run_and_is_discarded_by_a_reset() {
    for project in [Project::embedded(), Project::kafka()].map(with_catalog) {
        project.ingest("ACME/in", &[json!({"id": 1, "early": true})]);
        let worker = project.worker(&[]);
        eventually_eq(|| has_field(&project, "early"), true);
        project.ingest("ACME/in", &[json!({"id": 2, "late": 1.5})]);
        eventually_eq(|| declarations(&project, "late?: number"), 2);
        assert!(has_field(&project, "late"));
        worker.stop().success();

        // Only the stored schema still knows of a field this far back.
        project.ingest("ACME/in", &(3..5000).map(|id| json!({"id": id})).collect::<Vec<_>>());
        project.catch_up();
        assert_eq!(declarations(&project, "early?: boolean"), 2);

        project.write("flow.yaml", &CATALOG.replace("reset: 0", "reset: 1").replace("JSON($flow_document)", "$id"));
        project.catch_up();
        assert_eq!((declarations(&project, "early?: boolean"), has_field(&project, "early")), (1, false));
    }
}
