//! Shuffle lambdas.

use super::*;

fn shuffled(lambda: &str, types: Tree) -> Catalog {
    Catalog { shuffle: Some((lambda.into(), types)), ..sql("SELECT 1 AS n").migration("CREATE TABLE t (n)") }
}

fn keys(catalog: Catalog, docs: &[&str]) -> Vec<String> {
    let (mut shuffler, mut keys) = (catalog.program().shuffler(0).unwrap(), Vec::new());
    let mut add =
        |key: Result<derivant_doc::Value<'_>, String>| keys.push(key.map_or_else(|cause| cause, |key| key.to_string()));
    with_inputs(0, docs, |inputs| shuffler.keys(inputs, &mut add)).unwrap();
    keys
}

#[test]
fn columns_are_the_parts_of_the_key() {
    let catalog = shuffled(
        "SELECT lower($name), $n > 1, round($n), date($at)",
        json!(["string", "boolean", "integer", "string"]),
    );
    let docs = [r#"{"name":"[1]","n":2.2,"at":"2024-01-02T03:04:05Z"}"#, r#"{"name":"Ab"}"#];
    assert_eq!(keys(catalog, &docs), [r#"["[1]",true,2,"2024-01-02"]"#, r#"["ab",null,null,null]"#]);
}

#[test]
fn a_record_with_no_one_key_fails_alone() {
    let catalog = shuffled("SELECT value FROM json_each($list)", json!(["integer"]));
    let docs = [r#"{"list":[]}"#, r#"{"list":[1,2]}"#, r#"{"list":["a"]}"#, r#"{"list":"{"}"#, r#"{"list":[3]}"#];
    let causes = ["no row", "more than one row", "the shuffle key wants integer", "malformed JSON", "[3]"];
    let found = keys(catalog, &docs);
    assert!(found.len() == 5 && found.iter().zip(causes).all(|(found, cause)| found.ends_with(cause)), "{found:#?}");
}

#[test]
fn it_sees_no_tables_clock_or_randomness() {
    for (lambda, wanted) in [
        ("SELECT n FROM t", "sees only its record"),
        ("SELECT random()", "cannot use `random`"),
        ("SELECT CURRENT_DATE", "cannot use `current_date`"),
        ("SELECT date('now')", "reads the clock"),
        ("SELECT unixepoch()", "reads the clock"),
        ("SELECT date($at, 'localtime')", "time zone"),
        ("SELECT 1, 2", "selects 2 columns, but the shuffle key has 1"),
        ("SELECT 1; SELECT 2", "must be one `SELECT`"),
    ] {
        shuffled(lambda, json!(["string"])).refuses(wanted);
    }
    let found = keys(shuffled("SELECT date($at)", json!(["string"])), &[r#"{"at":"now"}"#, r#"{"at":"2024-01-02"}"#]);
    assert_eq!(found, ["/p/shuffle.sql:1: the shuffle lambda failed: it read the clock", r#"["2024-01-02"]"#]);
}
