//! Small catalogs, and ways to look at their output, that several modules of tests use.

use crate::harness::Project;
use serde_json::Value;

pub fn both_logs() -> [Project; 2] {
    [Project::embedded(), Project::kafka()]
}

/// `ACME/out`, derived in SQL from `ACME/in`, which has no schema. `rest` is more of `ACME/out`, in flow style.
pub fn sql(rest: &str, derive: &str, transforms: &[&str]) -> String {
    let transforms: Vec<_> = transforms.iter().map(|transform| format!("{{{transform}}}")).collect();
    let using = if derive.contains("using:") { "" } else { "using: {sqlite: {}}," };
    let derive = format!("derive: {{{using} transforms: [{}], {derive}}}", transforms.join(", "));
    format!("collections:\n  ACME/in: {{}}\n  ACME/out: {{{derive}, {rest}}}\n")
}

pub const COPY: &str = "name: copy, source: ACME/in, lambda: 'SELECT $n;'";

/// A key `k` and a sum `n`.
pub const SUMS: &str = "key: [/k], schema: {type: object, reduce: {strategy: merge}, required: [k], \
    properties: {k: {type: string}, n: {type: integer, reduce: {strategy: sum}}}}";

pub fn column(docs: &[Value], name: &str) -> Vec<i64> {
    docs.iter().map(|doc| doc[name].as_i64().unwrap_or_else(|| panic!("no `{name}` in {doc}"))).collect()
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

/// `{"n": ...}` for each.
pub fn numbers(range: impl IntoIterator<Item = i64>) -> Vec<Value> {
    range.into_iter().map(|n| serde_json::json!({"n": n})).collect()
}

/// The sorted `n` of `ACME/out`.
pub fn output(project: &Project) -> Vec<i64> {
    sorted(column(&project.read("ACME/out"), "n"))
}

pub fn status(project: &Project, task: &str) -> Value {
    project.run(&["status"]).success().json().into_iter().find(|row| row["task"] == task).unwrap()
}
