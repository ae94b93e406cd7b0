//! What PostgreSQL and SQLite have in common.

use crate::materialize::{SPEND, Sql, delete, random_spending, spend, totals};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const FROM_SPEND: &str = "source: ACME/spend";
const FROM_ROWS: &str = "source: ACME/rows";
const SCHEMALESS: &str = "collections: {ACME/rows: {key: [/id]}}";

/// A collection with an integer `id`, and these properties.
pub fn rows_with(properties: &str) -> String {
    let schema = format!("{{type: object, required: [id], properties: {{id: {{type: integer}}, {properties}}}}}");
    format!("collections: {{ACME/rows: {{key: [/id], schema: {schema}}}}}")
}

#[test]
fn sums_and_hard_deletes_equal_a_model_across_runs_and_a_backfill() {
    for sql in Sql::both() {
        let (mut random, mut model) = (fastrand::Rng::with_seed(3), BTreeMap::new());
        for backfill in [0, 0, 1] {
            sql.define(SPEND, "hardDelete: true", &format!("{FROM_SPEND}, backfill: {backfill}"));
            sql.feed("ACME/spend", &random_spending(&mut random, 3000, &mut model));
            assert_eq!(totals(&sql.rows("SELECT id, total FROM t")), model);
        }
    }
}

#[test]
fn a_soft_delete_keeps_the_row_and_ends_its_value() {
    for sql in Sql::both() {
        sql.define(SPEND, "", FROM_SPEND);
        sql.feed("ACME/spend", &[spend("a", 1), spend("b", 2)]);
        sql.feed("ACME/spend", &[delete("a"), delete("a"), delete("b"), delete("unseen")]);
        assert_eq!(sql.texts(r#""_meta/op""#), ["d", "d", "d"]);
        assert_eq!(sql.texts("total"), ["1", "2", "NULL"]);
        sql.feed("ACME/spend", &[spend("b", 5)]);
        assert_eq!(sql.texts(r#""_meta/op""#), ["d", "NULL", "d"]);
        assert_eq!(sql.texts("total"), ["1", "5", "NULL"]);
    }
}

#[test]
fn a_soft_delete_ends_the_value_even_where_its_marker_is_excluded() {
    for sql in Sql::both() {
        sql.define(SPEND, "", &format!("{FROM_SPEND}, fields: {{recommended: true, exclude: [_meta/op]}}"));
        sql.feed("ACME/spend", &[spend("a", 1), delete("a")]);
        sql.feed("ACME/spend", &[spend("a", 5)]);
        assert_eq!(sql.texts("total"), ["5"]);
    }
}

#[test]
fn a_derivations_double_delete_leaves_no_row() {
    let collections = "
collections:
  ACME/rows: {key: [/id]}
  ACME/clean:
    key: [/id]
    writeSchema:
      type: object
      required: [id]
      properties: {id: {type: integer}}
      if: {required: [_meta], properties: {_meta: {required: [op], properties: {op: {const: d}}}}}
      then: {reduce: {strategy: merge, delete: true}}
      else: {reduce: {strategy: merge}}
    readSchema: {allOf: [{$ref: 'flow://write-schema'}, {$ref: 'flow://inferred-schema'}]}
    derive:
      using: {sqlite: {}}
      transforms:
        - name: clean
          source: ACME/rows
          shuffle: any
          lambda: |
            SELECT $id, JSON($flow_document) WHERE $_meta$op != 'd';
            SELECT $id, $_meta WHERE $_meta$op = 'd';
            SELECT $id, $_meta WHERE $_meta$op = 'd';
";
    let change = |id: i64, op: &str| json!({"id": id, "name": format!("n{id}"), "_meta": {"op": op}});
    for sql in Sql::both() {
        sql.define(collections, "hardDelete: true", "source: ACME/clean");
        sql.feed("ACME/rows", &[change(1, "c"), change(2, "c")]);
        sql.feed("ACME/rows", &[change(1, "d"), change(3, "d")]);
        assert_eq!(sql.texts("name"), ["n2"]);
    }
}

#[test]
fn delta_updates_and_keyless_collections_append() {
    for sql in Sql::both() {
        sql.define(SPEND, "", &format!("{FROM_SPEND}, resource: {{table: t, delta_updates: true}}"));
        sql.feed("ACME/spend", &[spend("a", 1), spend("a", 2)]);
        sql.feed("ACME/spend", &[spend("a", 4)]);
        assert_eq!(sql.rows("SELECT total FROM t ORDER BY total"), [json!({"total": 3}), json!({"total": 4})]);

        sql.define("collections: {ACME/events: {}}", "", "source: ACME/events, resource: {table: events}");
        sql.feed("ACME/events", &[json!({"n": 1}), json!({"n": 1})]);
        assert_eq!(sql.rows("SELECT n FROM events"), [json!({"n": 1}), json!({"n": 1})]);
    }
}

#[test]
fn group_by_reduces_by_other_fields() {
    for sql in Sql::both() {
        sql.define(SPEND, "", &format!("{FROM_SPEND}, fields: {{recommended: true, groupBy: [email]}}"));
        let paid = |id: &str, total: i64| json!({"id": id, "email": "x", "total": total});
        sql.feed("ACME/spend", &[paid("a", 1), paid("b", 2)]);
        sql.feed("ACME/spend", &[paid("c", 4)]);
        assert_eq!(sql.rows("SELECT email, total FROM t"), [json!({"email": "x", "total": 7})]);
    }
}

#[test]
fn an_excluded_field_is_in_no_column() {
    for sql in Sql::both() {
        let fields = "fields: {recommended: 1, exclude: [email, address/street, token]}";
        sql.define(SPEND, "", &format!("{FROM_SPEND}, {fields}"));
        let address = json!({"city": "Oslo", "street": "hidden"});
        sql.feed(
            "ACME/spend",
            &[json!({"id": "a", "total": 1, "email": "hidden", "address": address, "token": "hidden"})],
        );
        sql.feed("ACME/spend", &[spend("a", 2)]);
        assert_eq!(sql.columns(), ["address", "flow_document", "flow_published_at", "id", "total"]);
        assert_eq!(sql.texts("address"), [r#"{"city":"Oslo"}"#]);
        assert_eq!(sql.texts("total"), ["3"]);
        assert!(!sql.rows("SELECT * FROM t")[0].to_string().contains("hidden"));
    }
}

#[test]
fn inferred_fields_add_and_widen_columns_on_several_shards() {
    for sql in Sql::both() {
        sql.define(SCHEMALESS, "", FROM_ROWS);
        sql.project.write("flow.yaml", &(sql.project.read_file("flow.yaml") + "    shards: {count: 4}\n"));
        let first =
            (1..=8).map(|id| json!({"id": id, "n": id, "long": 228930314431312345i64, "mixed": "a", "no": null}));
        sql.feed("ACME/rows", &first.collect::<Vec<_>>());
        let own_field = |id: i64| json!({"id": id, format!("own{id}"): id, "nested": {"deep": true}});
        sql.feed("ACME/rows", &(3..=8).map(own_field).collect::<Vec<_>>());
        sql.feed("ACME/rows", &[json!({"id": "x", "n": 0.5, "long": 0.5, "mixed": 1}), json!({"id": "2", "n": 20})]);

        assert_eq!(sql.texts("id"), ["1", "2", "3", "4", "5", "6", "7", "8", "x"]);
        let numbers = sql.rows("SELECT n FROM t WHERE n IS NOT NULL ORDER BY n");
        assert_eq!(numbers.iter().map(|row| row["n"].as_f64().unwrap()).collect::<Vec<_>>(), [0.5, 1.0, 20.0]);
        assert_eq!([&sql.texts("long")[0], &sql.texts("long")[8]], ["228930314431312345", "0.5"]);
        assert_eq!([&sql.texts("mixed")[0], &sql.texts("mixed")[8]], ["\"a\"", "1"]);
        (3..=8).for_each(|id| assert_eq!(sql.texts(&format!("own{id}"))[id - 1], id.to_string()));
        assert!(sql.columns().contains(&"nested/deep".into()) && !sql.columns().contains(&"no".into()));
    }
}

#[test]
fn a_written_schema_widens_its_table_and_an_incompatible_one_stops() {
    for sql in Sql::both() {
        sql.define(&rows_with("n: {type: integer}"), "", FROM_ROWS);
        sql.feed("ACME/rows", &[json!({"id": 1})]);
        sql.define(&rows_with("n: {type: number}, added: {type: string}"), "", FROM_ROWS);
        sql.feed("ACME/rows", &[json!({"id": 1, "n": 1.5, "added": "x"})]);
        assert_eq!([sql.texts("n"), sql.texts("added")], [["1.5"], ["x"]]);

        let clashing = rows_with("n: {type: number}, added: {type: string}, other: {type: boolean}");
        sql.define(&clashing, "", FROM_ROWS);
        sql.project.catch_up();
        let clashing = clashing.replace("boolean", "string");
        sql.define(&clashing, "", FROM_ROWS);
        sql.project.ingest("ACME/rows", &[json!({"id": 2, "other": "y"})]);
        sql.project.run(&["run", "--until-caught-up"]).exits(1).says("`other`").says("`backfill`");
        assert_eq!(sql.texts("id"), ["1"]);

        sql.define(&clashing, "", &format!("{FROM_ROWS}, onIncompatibleSchemaChange: backfill"));
        sql.project.catch_up();
        assert_eq!(sql.texts("other"), ["NULL", "y"]);
    }
}

#[test]
fn a_reset_may_change_the_shard_count() {
    for sql in Sql::both() {
        for (settings, total) in [("shards: {count: 2}", "1"), ("reset: 1\n    shards: {count: 3}", "2")] {
            sql.define(SPEND, "", FROM_SPEND);
            sql.project.write("flow.yaml", &format!("{}    {settings}\n", sql.project.read_file("flow.yaml")));
            sql.feed("ACME/spend", &[spend("a", 1)]);
            assert_eq!(sql.texts("total"), [total]);
        }
    }
}

#[test]
fn a_disabled_binding_waits_for_a_backfill() {
    for sql in Sql::both() {
        sql.define(&rows_with("n: {type: boolean}"), "", FROM_ROWS);
        sql.feed("ACME/rows", &[json!({"id": 1})]);
        let (changed, binding) = (rows_with("n: {type: string}"), "onIncompatibleSchemaChange: disableBinding");
        sql.define(&changed, "", &format!("{FROM_ROWS}, {binding}"));
        sql.project.ingest("ACME/rows", &[json!({"id": 2, "n": "x"})]);
        sql.project.catch_up().says("is disabled");
        assert_eq!(sql.texts("id"), ["1"]);
        sql.define(&changed, "", &format!("{FROM_ROWS}, {binding}, backfill: 1"));
        sql.project.catch_up();
        assert_eq!(sql.texts("n"), ["NULL", "x"]);
    }
}

#[test]
fn a_table_of_someone_elses_is_never_taken_or_dropped() {
    for sql in Sql::both() {
        sql.define(SPEND, "", FROM_SPEND);
        sql.feed("ACME/spend", &[spend("a", 1)]);
        sql.execute("DROP TABLE t");
        sql.project.run(&["run", "--until-caught-up"]).exits(1).says("has been dropped");
        sql.execute("CREATE TABLE t (id TEXT); INSERT INTO t VALUES ('mine')");
        sql.define(SPEND, "", &format!("{FROM_SPEND}, backfill: 1"));
        sql.project.run(&["run", "--until-caught-up"]).exits(1).says("did not create it");
        assert_eq!(sql.texts("id"), ["mine"]);
    }
}

#[test]
fn awkward_names_and_hostile_values_stay_data() {
    let long = "é".repeat(40);
    let names =
        ["select", "a\"b", "it's", "Name", "name", "name_2", "xmin", "", "$1?", &(long.clone() + "1"), &(long + "2")];
    let hostile = "'); DROP TABLE t; --\\.\n\t\\N \"😀\"";
    for sql in Sql::both() {
        sql.define(SCHEMALESS, "", FROM_ROWS);
        let mut wide: Value = names.iter().map(|name| (*name, format!("in {name}"))).collect();
        (wide["id"], wide["a"]) = (json!("a"), json!({"b": "in a/b"}));
        let keys = [hostile, "nul\0", "nul", "nul␀0"].map(|key| json!({"id": key, "select": key}));
        for _ in 0..2 {
            sql.feed("ACME/rows", &[&[wide.clone()], &keys[..]].concat());
        }
        let row = sql.rows("SELECT * FROM t WHERE id = 'a'").remove(0);
        for name in names {
            let cells = row.as_object().unwrap().values().filter(|cell| **cell == format!("in {name}"));
            assert_eq!(cells.count(), 1, "`{name}` in {row}");
        }
        for name in ["select", "a\"b", "it's", "Name", "name_2", "a/b"] {
            assert_eq!(row[name], format!("in {name}"));
        }
        assert_eq!(sql.texts(r#""select""#), [hostile, "in select", "nul", "nul", "nul␀0"]);
        assert!(sql.texts("flow_document").iter().any(|document| document.contains(r"nul\u0000")));
    }
}

#[test]
fn integers_keep_their_digits_and_a_value_too_wide_is_dead_lettered() {
    for sql in Sql::both() {
        sql.define(&rows_with("n: {type: integer}, x: {type: number}"), "", FROM_ROWS);
        sql.project.write("flow.yaml", &(sql.project.read_file("flow.yaml") + "    onError: deadLetter\n"));
        let lines = r#"{"id": 228930314431312345, "n": -9223372036854775808, "x": 0.1}
            {"id": 228930314431312346, "n": 18446744073709551615, "x": 228930314431312345}
            {"id": 3, "n": 100000000000000000000000}"#;
        sql.project.run_with_input(&["ingest", "ACME/rows"], lines).success();
        sql.project.catch_up();
        assert_eq!(sql.texts("id"), ["228930314431312345", "228930314431312346"]);
        assert_eq!(sql.texts("n"), ["-9223372036854775808", "18446744073709551615"]);
        assert_eq!(sql.texts("x"), ["0.1", "228930314431312345"]);
        let letters = sql.project.run(&["read", "ACME/out", "--dead-letter"]).success().json();
        assert!(matches!(&letters[..], [letter] if letter["cause"].as_str().unwrap().contains("`n`")), "{letters:?}");
    }
}
