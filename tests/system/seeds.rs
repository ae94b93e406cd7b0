//! The patterns and traps that Estuary's guides describe, in its grammar. Renamed transforms and changed keys are in
//! `changes`, and the tables that deletes reach are in `materialize_sql`.

use crate::harness::Project;
use serde_json::json;

const MEMBERS: &str = "
collections:
  club/members:
    key: [/id]
    schema:
      type: object
      required: [id]
      properties:
        id: {type: string}
        plan: {type: string}
        fee: {type: string, format: number}
        zip: {type: string}
        visits: {type: integer}
        home: {type: object, properties: {town: {type: string}}}
        _meta: {type: object, properties: {op: {type: string}}}
";

const INFERRED: &str = "writeSchema: {type: object, required: [id], properties: {id: {type: string}}}
    readSchema: {allOf: [{$ref: 'flow://write-schema'}, {$ref: 'flow://inferred-schema'}]}";

/// `club/view` is made by `lambda`, and a test expects these documents of those.
fn view(schema: &str, lambda: &str, ingested: &str, expected: &str) -> Project {
    let catalog = format!(
        "{MEMBERS}  club/view:
    key: [/id]
    {schema}
    derive:
      using: {{sqlite: {{}}}}
      transforms: [{{name: members, source: club/members, shuffle: any, lambda: view.sql}}]
tests:
  club/tests/view:
    - ingest: {{collection: club/members, documents: {ingested}}}
    - verify: {{collection: club/view, documents: {expected}}}
"
    );
    Project::embedded().with("flow.yaml", &catalog).with("view.sql", lambda)
}

#[test]
fn a_cleansing_filter_needs_only_its_key_declared() {
    let lambda =
        "SELECT $id, upper($home$town) AS town, iif($visits > 9, 'regular', 'new') AS kind WHERE $plan = 'paid'";
    let ingested = "[{id: a, plan: paid, visits: 12, home: {town: Ely}}, {id: b, plan: free}]";
    view(INFERRED, lambda, ingested, "[{id: a, town: ELY, kind: regular}]").run(&["test"]).success();
}

#[test]
fn a_filter_on_a_business_field_drops_deletes_unless_it_exempts_them() {
    let ingested = "[{id: a, plan: paid, _meta: {op: c}}, {id: b, _meta: {op: d}}]";
    let filtered = |filter: &str, expected| {
        view(INFERRED, &format!("SELECT $id, $_meta WHERE {filter};"), ingested, expected).run(&["test"]).success()
    };
    filtered("$plan = 'paid'", "[{id: a}]").says("warning");
    let kept = filtered("$_meta$op = 'd' OR ($plan = 'paid')", "[{id: a}, {id: b, _meta: {op: d}}]");
    let dropped = filtered("$_meta$op != 'd' AND $plan = 'paid'", "[{id: a}]");
    assert!(!kept.stderr.contains("warning") && !dropped.stderr.contains("warning"));
}

fn deleting_if(condition: &str) -> String {
    format!(
        "schema:
      type: object
      required: [id]
      properties: {{id: {{type: string}}}}
      if: {condition}
      then: {{reduce: {{strategy: merge, delete: true}}}}
      else: {{reduce: {{strategy: merge}}}}"
    )
}

#[test]
fn the_double_delete_removes_keys_whether_or_not_they_were_seen() {
    let pinned = "{required: [_meta], properties: {_meta: {required: [op], properties: {op: {const: d}}}}}";
    let delete = "SELECT $id, $_meta WHERE $_meta$op = 'd';\n";
    let lambda = format!("-- Live rows.\nSELECT $id, JSON($flow_document) WHERE $_meta$op != 'd';\n{delete}{delete}");
    let changes = [("kept", "c"), ("seen", "c"), ("seen", "d"), ("unseen", "d")];
    let changes = changes.map(|(id, op)| json!({"id": id, "plan": "paid", "_meta": {"op": op}}));
    let expected = "[{id: kept, plan: paid}, {id: seen, _meta: {op: d}}, {id: unseen, _meta: {op: d}}]";
    let project = view(&deleting_if(pinned), &lambda, &json!(changes).to_string(), expected);
    project.run(&["test"]).success();
    project.ingest("club/members", &changes);
    project.catch_up();
    assert_eq!(project.read_reduced("club/view"), changes[..1]);
}

#[test]
fn a_delete_condition_without_required_is_warned_of() {
    let loose = deleting_if("{properties: {_meta: {properties: {op: {const: d}}}}}");
    view(&loose, "SELECT $id;", "[]", "[]").run(&["check"]).success().says("warning").says("required");
}

#[test]
fn strings_bind_by_their_format_and_missing_fields_as_null() {
    let lambda = "SELECT $id, typeof($fee) AS fee, typeof($zip) AS zip,
        $plan != 'paid' AS bare, COALESCE($plan, '') != 'paid' AS coalesced;";
    let expected = "[{fee: real, zip: text, bare: null, coalesced: 1}]";
    view(INFERRED, lambda, "[{id: a, fee: '49.98', zip: '02134'}]", expected).run(&["test"]).success();
}

#[test]
fn an_ingest_is_one_transaction_and_anchors_share_it() {
    let catalog = "
collections:
  club/visits:
    key: [/id]
    schema:
      type: object
      reduce: {strategy: merge}
      properties: {id: {type: string}, n: {type: integer, reduce: {strategy: sum}}}
  club/seen:
    derive: {using: {sqlite: {}}, transforms: [{name: visits, source: club/visits, shuffle: any, lambda: SELECT $n;}]}
tests:
  club/tests/once:
    - ingest: &visits {collection: club/visits, documents: [{id: a, n: 1}, {id: a, n: 2}]}
    - verify: {collection: club/seen, documents: [{n: 3}]}
  club/tests/twice:
    description: The second step is a transaction of its own.
    steps:
      - ingest: *visits
      - ingest: *visits
      - verify: {collection: club/seen, documents: [{n: 3}, {n: 3}]}
      - verify: {collection: club/visits, documents: [{n: 6}]}
";
    Project::embedded().with("flow.yaml", catalog).run(&["test"]).success().says("2 passed");
}

const STUBBED: &str = "  club/status:
    schema:
      type: object
      properties:
        id: {type: string}
      required: [id]
    key: [/id]
    derive:
      using: USING
      transforms:
        - name: members
          source: club/members
          shuffle: any
";

#[test]
fn generate_stubs_what_is_missing_and_leaves_what_is_written() {
    let languages = [
        (
            "{sqlite: {migrations: [status.migration.0.sql]}}",
            "          lambda: status.lambda.members.sql\n",
            ("status.lambda.members.sql", "SELECT $id;"),
        ),
        ("{typescript: {module: status.ts}}", "", ("status.ts", "export const members = ({ id }) => ({ id });")),
        ("{python: {module: status.py}}", "", ("status.py", "def members(doc):\n    return {'id': doc['id']}\n")),
    ];
    for (using, lambda, (file, code)) in languages {
        let catalog = format!("{MEMBERS}{}{lambda}", STUBBED.replace("USING", using));
        let project = Project::embedded().with("flow.yaml", &catalog);
        project.run(&["check"]).exits(1).says("generate");
        project.run(&["generate", "--source", "flow.yaml"]).success().says(file);
        project.run(&["check"]).success();
        crate::examples::check_types(project.dir());
        project.write(file, code);
        project.run(&["generate"]).success();
        project.ingest("club/members", &[json!({"id": "a", "plan": "paid"})]);
        assert_eq!(project.run(&["preview", "--source", "flow.yaml"]).success().json(), [json!({"id": "a"})]);
    }
}

#[test]
fn slips_of_indentation_in_a_stub_are_pointed_at() {
    let sound = format!("{MEMBERS}{}          lambda: SELECT $id;\n", STUBBED.replace("USING", "{sqlite: {}}"));
    for (line, slipped, place) in [
        ("      required: [id]\n    key", "        required: [id]\n    key", "flow.yaml:21"),
        ("          source:", "        source:", "flow.yaml:27"),
    ] {
        Project::embedded().with("flow.yaml", &sound.replace(line, slipped)).run(&["check"]).exits(1).says(place);
    }
}

#[test]
fn state_under_shuffle_any_still_counts_right() {
    let catalog = format!(
        "{MEMBERS}  club/count:
    derive:
      using: {{sqlite: {{migrations: ['CREATE TABLE seen (id);']}}}}
      transforms:
        - name: members
          source: club/members
          shuffle: any
          lambda: INSERT INTO seen VALUES ($id); SELECT count(*) AS n FROM seen;
"
    );
    let project = Project::embedded().with("flow.yaml", &catalog);
    project.ingest("club/members", &(0..20).map(|id| json!({"id": id.to_string()})).collect::<Vec<_>>());
    project.catch_up().says("runs as one shard");
    assert!(project.read("club/count").contains(&json!({"n": 20})));
}

#[test]
fn a_projection_renames_a_nested_field_with_no_derivation() {
    let catalog = format!(
        "{MEMBERS}    projections: {{town: /home/town}}
materializations:
  club/tables:
    endpoint: {{sqlite: {{path: club.db}}}}
    bindings: [{{source: club/members, resource: {{table: members}}, fields: {{recommended: 1, exclude: [zip]}}}}]
"
    );
    let project = Project::embedded().with("flow.yaml", &catalog);
    project.ingest("club/members", &[json!({"id": "a", "zip": "02134", "home": {"town": "Ely"}})]);
    project.catch_up();
    let database = rusqlite::Connection::open(project.path("club.db")).unwrap();
    let select = |column: &str| database.query_row(&format!("SELECT {column} FROM members"), [], |row| row.get(0)).ok();
    assert_eq!((select("town"), select("zip")), (Some("Ely".to_owned()), None));
}
