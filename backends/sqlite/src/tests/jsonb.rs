//! Binding JSONB in place of text must change no result.

use super::*;
use fastrand::Rng;

fn random_tree(rng: &mut Rng, depth: u32) -> Tree {
    let text = |rng: &mut Rng| -> String {
        let (alphabet, longest) = (['a', 'b', 'a', 'b', 'a', '"', '\n', '\u{1}', 'é'], [3, 14, 300][rng.usize(..3)]);
        let letters = if rng.bool() { 5 } else { alphabet.len() };
        (0..rng.usize(..longest)).map(|_| alphabet[rng.usize(..letters)]).collect()
    };
    match rng.u32(..if depth == 0 { 5 } else { 9 }) {
        0 => Tree::Null,
        1 => rng.bool().into(),
        2 => (rng.i64(..) >> rng.u32(..64)).into(),
        3 => ((rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30))).into(),
        4 => text(rng).into(),
        5 | 6 => (0..rng.usize(..4)).map(|_| random_tree(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..6)).map(|_| (text(rng), random_tree(rng, depth - 1))).collect(),
    }
}

#[test]
fn our_bytes_are_those_of_sqlite() {
    let (mut rng, connection) = (Rng::with_seed(1), rusqlite::Connection::open_in_memory().unwrap());
    for tree in (0..1000).map(|_| random_tree(&mut rng, 3)).chain([json!([["a".repeat(70_000)]])]) {
        let text = tree.to_string();
        for doc in [Doc::from(&tree), Doc::parse(text.as_bytes()).unwrap()] {
            let (mut ours, mut sorted) = (Vec::new(), Vec::new());
            crate::jsonb::write(doc.root(), &mut ours);
            doc.root().write_sorted(&mut sorted);
            let theirs = connection.query_row("SELECT jsonb(?1)", [str::from_utf8(&sorted).unwrap()], |row| row.get(0));
            assert_eq!(Ok(ours), theirs, "{text}");
        }
    }
}

#[test]
fn readers_give_what_they_give_for_text() {
    let lambda = "SELECT key, value, type, atom, id, parent, fullkey FROM json_tree($v);
        SELECT key, hex(value) AS bytes FROM jsonb_each($v, '$');
        SELECT $v -> 'a' AS a, $v ->> 0 AS b, json_extract($v, '$.b', '$[1]') AS c, json_type($v) AS d,
            json_array_length($v) AS e";
    let (mut binary, mut text) = (sql(lambda).start(), sql(&lambda.replace("$v", "($v || '')")).start());
    let mut rng = Rng::with_seed(2);
    for tree in (0..300).map(|_| random_tree(&mut rng, 3)).filter(|tree| tree.is_array() || tree.is_object()) {
        let doc = json!({"v": tree}).to_string();
        assert_eq!(binary.run(0, &doc), text.run(0, &doc));
    }
}

#[test]
fn any_other_use_sees_text() {
    let gives = |lambda: &str, wanted: &str| sql(lambda).gives(r#"{"v":[7]}"#, &[wanted]);
    gives("SELECT typeof($v) AS t FROM json_each($v)", r#"{"t":"text"}"#);
    gives("SELECT 1 FROM json_each($v) WHERE 0; SELECT typeof($v) AS t", r#"{"t":"text"}"#);
    gives("SELECT typeof(each.\"json\") AS t FROM json_each($v) AS each", r#"{"t":"text"}"#);
    gives("SELECT ' ' || $v ->> 0 AS n", r#"{"n":7}"#);
    gives("SELECT json_extract($v || '', '$[0]') AS n", r#"{"n":7}"#);
}
