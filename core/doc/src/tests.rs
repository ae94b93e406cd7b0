//! The tape against `serde_json`, on seeded random documents and their mutations.

use crate::*;
use fastrand::Rng;
use serde_json::{Value as Tree, json};

fn random_text(rng: &mut Rng) -> String {
    let longest = if rng.bool() { 3 } else { 40 };
    let alphabet = ['a', 'b', 'c', 'a', 'b', ' ', '"', '\\', '\n', '\u{1}', 'é', '😀'];
    (0..rng.usize(..longest)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

fn random_tree(rng: &mut Rng, depth: u32) -> Tree {
    match rng.u32(..if depth == 0 { 6 } else { 9 }) {
        0 => Tree::Null,
        1 => rng.bool().into(),
        2 => (rng.i64(..) >> rng.u32(..64)).into(),
        3 => rng.u64(..).into(),
        4 => ((rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30))).into(),
        5 => random_text(rng).into(),
        6 => (0..rng.usize(..4)).map(|_| random_tree(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..6)).map(|_| (random_text(rng), random_tree(rng, depth - 1))).collect(),
    }
}

fn doc(json: &str) -> Doc {
    Doc::parse(json.as_bytes()).unwrap()
}

#[test]
fn parsing_copying_and_writing_keep_the_document() {
    let (mut rng, mut tape) = (Rng::with_seed(1), Tape::default());
    for _ in 0..3000 {
        let tree = random_tree(&mut rng, 3);
        let text = if rng.bool() { tree.to_string() } else { format!("{tree:#}") };
        let id = tape.parse(text.as_bytes()).unwrap();
        assert_eq!(tape.get(id).to_tree(), tree);
        assert_eq!(Doc::from(tape.get(id)).root().to_string(), tree.to_string());
        assert_eq!(Doc::from(&tree).root(), tape.get(id));
    }
}

#[test]
fn damaged_text_is_judged_as_serde_json_judges_it() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut text = random_tree(&mut rng, 2).to_string().into_bytes();
        let at = rng.usize(..text.len());
        match rng.u32(..3) {
            0 => text.truncate(at),
            1 => _ = text.remove(at),
            _ => text[at] = *rng.choice(b"\"\\{}[],:.eE-+0u \0\xff").unwrap(),
        }
        let (ours, theirs) = (Doc::parse(&text), serde_json::from_slice::<Tree>(&text));
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn escapes_and_wide_numbers_are_exact() {
    assert_eq!(doc(r#""\ud83d\ude00\u00e9\/""#).root().as_str(), Some("😀é/"));
    let numbers = "[228930314431312345,-9223372036854775808,123456789012345678901234567890,1.5]";
    assert_eq!(doc(numbers).root().to_string(), numbers);
    for bad in [r#""\ud83d""#, "1e999", r#"{"a": NaN}"#, "", "01"] {
        assert!(Doc::parse(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn the_last_of_repeated_names_wins() {
    assert_eq!(doc(r#"[{"a":[1,2],"b":2,"\u0061":{"c":3}},4]"#).root().to_string(), r#"[{"a":{"c":3},"b":2},4]"#);
    let many: Vec<String> = (0..100).map(|n| format!(r#""k{}":{n}"#, n % 50)).collect();
    let wide = doc(&format!("{{{}}}", many.join(",")));
    assert_eq!((wide.root().len(), wide.root().get("k7").unwrap().as_i64()), (50, Some(57)));
}

#[test]
fn depth_is_limited() {
    let nested = |depth| Doc::parse(("[".repeat(depth) + &"]".repeat(depth)).as_bytes());
    assert!(nested(MAX_DEPTH).is_ok());
    assert!(nested(MAX_DEPTH + 1).unwrap_err().to_string().contains("nested more than 128"));
}

#[test]
fn values_are_ordered() {
    let ascending = doc(
        r#"[null, false, true, -9223372036854775809, -9223372036854775808, -1.5, 1, 9007199254740992.0,
        9007199254740993, 18446744073709551614, 18446744073709551615, "", "a", [], [1], [1, 0], {}, {"b": 9, "a": 1}, {"a": 2}]"#,
    );
    for (i, left) in ascending.root().items().enumerate() {
        for (j, right) in ascending.root().items().enumerate() {
            assert_eq!(left.cmp(&right), i.cmp(&j), "{left} against {right}");
        }
    }
    assert_eq!(doc(r#"{"a":1,"b":2}"#), doc(r#"{"b":2.0,"a":1}"#));
}

#[test]
fn record_keys_match_java() {
    let bytes = |pointers: &[&str]| {
        let default = Some(Doc::from(&json!(7)));
        let parts = pointers.iter().map(|text| Extractor { pointer: text.parse().unwrap(), default: default.clone() });
        let mut out = Vec::new();
        Key(parts.collect()).write(doc(r#"{"s":"x","n":1.0,"a/b":[null]}"#).root(), &mut out);
        String::from_utf8(out).unwrap()
    };
    assert_eq!([bytes(&["/s"]), bytes(&["/n"]), bytes(&["/s", "/a~1b/0", "/z"])], ["x", "1", r#"["x",null,7]"#]);
    assert_eq!(partition_of(b"354afe16-939a-4ea8-8e17-8bb0840b6886", 10), 4);
}

#[test]
fn ranks_agree_with_key_order() {
    let (mut rng, key) = (Rng::with_seed(1), Key(vec![Extractor { pointer: Pointer::default(), default: None }]));
    let mut docs: Vec<_> = (0..3000).map(|_| Doc::from(&random_tree(&mut rng, 1))).collect();
    docs.extend(["0", "-0.0", "0.0", "-1e-300", "1", "1.0"].map(doc));
    docs.sort_by(|left, right| key.compare(left.root(), right.root()));
    for [left, right] in docs.array_windows().map(|pair| pair.each_ref().map(Doc::root)) {
        let order = key.rank(left).cmp(&key.rank(right));
        assert!(order.is_eq() || (order.is_lt() && left != right), "{left} and {right}");
    }
    assert!(key.rank(doc("1").root()) < key.rank(doc("2").root()));
}
