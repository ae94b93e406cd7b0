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
fn a_filter_keeps_the_wanted_properties_and_refuses_the_same_text() {
    let (mut rng, mut tape) = (Rng::with_seed(7), Tape::default());
    let mut left_out = 0;
    for _ in 0..5000 {
        // Short names repeat, and some are spelled with escapes.
        let names: Vec<_> = (0..8).map(|_| random_text(&mut rng)).collect();
        let spell = |name: &String, rng: &mut Rng| match rng.u32(..4) {
            0 => json!(name).to_string().replace('a', "\\u0061"),
            _ => json!(name).to_string(),
        };
        let properties = names.iter().map(|name| format!("{}:{}", spell(name, &mut rng), random_tree(&mut rng, 2)));
        let mut text = format!("{{{}}}", properties.collect::<Vec<_>>().join(",")).into_bytes();
        if rng.u32(..4) == 0 {
            text.remove(rng.usize(..text.len()));
        }
        let pruned = tape.parse_keeping(&text, &NameFilter::of(&names[..3])).map(|id| tape.get(id));
        let whole = Doc::parse(&text);
        assert_eq!(pruned.as_ref().err(), whole.as_ref().err());
        if let (Ok(pruned), Ok(whole)) = (pruned, whole) {
            names[..3].iter().for_each(|name| assert_eq!(pruned.get(name), whole.root().get(name)));
            left_out += whole.root().len() - pruned.len();
        }
    }
    assert!(left_out > 2000, "{left_out}");
}

#[test]
fn damaged_text_is_judged_as_serde_json_judges_it() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut text = random_tree(&mut rng, 2).to_string().into_bytes();
        let at = rng.usize(..text.len());
        match rng.u32(..3) {
            0 => text.truncate(at),
            1 => drop(text.drain(at..=at)),
            _ => text[at] = *rng.choice(b"\"\\{}[],:.eE-+0u \0\xff").unwrap(),
        }
        let (ours, theirs) = (Doc::parse(&text), serde_json::from_slice::<Tree>(&text));
        // Only the tape takes a number beyond the range of floats.
        if theirs.as_ref().is_err_and(|error| error.to_string().starts_with("number out of range")) {
            continue;
        }
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn escapes_and_wide_numbers_are_exact() {
    assert_eq!(doc(r#""\ud83d\ude00\u00e9\/""#).root().as_str(), Some("😀é/"));
    let numbers = "[228930314431312345,-9223372036854775808,123456789012345678901234567890,1.5]";
    assert_eq!(doc(numbers).root().to_string(), numbers);
    for bad in [r#""\ud83d""#, "1e", r#"{"a": NaN}"#, "", "01"] {
        assert!(Doc::parse(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn the_last_of_repeated_names_wins() {
    assert_eq!(doc(r#"[{"a":[1,2],"b":2,"\u0061":{"c":3}},4]"#).root().to_string(), r#"[{"a":{"c":3},"b":2},4]"#);
    let many: Vec<String> = (0..100).map(|n| format!(r#""k{}":{n}"#, n % 50)).collect();
    let wide = doc(&format!("{{{}}}", many.join(",")));
    assert_eq!((wide.root().len(), wide.root().get("k7").unwrap().as_i64()), (50, Some(57)));

    for count in [2, 7, 8, 80, 255, 256, 1000] {
        let name = |n: usize| format!("the same start {n} and the same end");
        let distinct: String = (0..count).map(|n| format!(r#""{}":{n},"#, name(n))).collect();
        let wide = doc(&format!(r#"{{{distinct}"{}":-1}}"#, name(count / 2)));
        assert_eq!((wide.root().len(), wide.root().get(&name(count / 2)).unwrap().as_i64()), (count, Some(-1)));
    }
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
        r#"[null, false, true, -2e400, -1e400, -9223372036854775809, -9223372036854775808, -1.5, -1e-400, 0, 1e-400,
        0.09999999999999999999, 0.1, 0.10000000000000001, 1, 1234567890123456.78, 1234567890123456.79, 1234567890123456.8,
        9007199254740992.0, 9007199254740992.5, 9007199254740993, 18446744073709551614, 18446744073709551615, 1e400, "", "a", [], [1], [1, 0], {}, {"b": 9, "a": 1}, {"a": 2}]"#,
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
        let parts =
            pointers.iter().map(|text| Extractor { default: default.clone(), ..Extractor::at(text.parse().unwrap()) });
        let mut out = Vec::new();
        Key(parts.collect()).write(doc(r#"{"s":"x","n":1.0,"a/b":[null]}"#).root(), &mut out);
        String::from_utf8(out).unwrap()
    };
    assert_eq!([bytes(&["/s"]), bytes(&["/n"]), bytes(&["/s", "/a~1b/0", "/z"])], ["x", "1", r#"["x",null,7]"#]);
    assert_eq!(partition_of(b"354afe16-939a-4ea8-8e17-8bb0840b6886", 10), 4);
}

#[test]
fn ranks_agree_with_key_order() {
    let (mut rng, key) = (Rng::with_seed(1), Key(vec![Extractor::at(Pointer::default())]));
    let mut docs: Vec<_> = (0..3000).map(|_| Doc::from(&random_tree(&mut rng, 1))).collect();
    docs.extend(["0", "-0.0", "0.0", "-1e-300", "-1e-400", "1", "1.0", "1e400"].map(doc));
    docs.sort_by(|left, right| key.compare(left.root(), right.root()));
    for [left, right] in docs.array_windows().map(|pair| pair.each_ref().map(Doc::root)) {
        let order = key.rank(left).cmp(&key.rank(right));
        assert!(order.is_eq() || (order.is_lt() && key.compare(left, right).is_lt()), "{left} and {right}");
    }
    assert!(key.rank(doc("1").root()) < key.rank(doc("2").root()));
}

#[test]
fn numbers_that_a_float_would_change_keep_their_text() {
    for text in ["1234567890123456.78", "-1e400", "1E-400", "4e-324", "0.10000000000000001", "12.500000000000000000"] {
        let parsed = doc(&format!(r#"{{"n":[{text}]}}"#));
        let copy = Doc::from(parsed.root().get("n").unwrap());
        assert_eq!(copy.root().to_string(), format!("[{text}]"));
        assert_eq!(copy.root().to_raw().get(), format!("[{text}]"));
        assert!(copy.root().has_decimals() && copy.root().tape().has_decimals());
        assert_eq!(doc(text).root().fits_f64(), text.starts_with("12.5"), "{text}");
    }
    for text in ["12.50", "-0.0", "0.000000000000000000", "0e999", "5e-324", "1.7976931348623157E+308", "1e23"] {
        assert!(!doc(text).root().has_decimals(), "{text}");
    }
    let mut rng = Rng::with_seed(3);
    for float in (0..5000).map(|_| f64::from_bits(rng.u64(..))).filter(|float| float.is_finite()) {
        assert!(!doc(&Tree::from(float).to_string()).root().has_decimals(), "{float:e}");
    }
    let mut tape = Tape::default();
    assert!(["\"1\"", "1.", "+1", ""].iter().all(|text| tape.number(text).is_err()) && tape.size() == 0);
}

/// The model is an integer count of billionths.
#[test]
fn numbers_compare_and_divide_exactly_in_any_spelling() {
    let mut rng = Rng::with_seed(4);
    let spell = |rng: &mut Rng, billionths: i128| {
        let (sign, size) = (if billionths < 0 { "-" } else { "" }, billionths.abs());
        let fixed = format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
        match rng.u32(..3) {
            0 => format!("{billionths}e-9"),
            1 => fixed.trim_end_matches('0').trim_end_matches('.').to_owned(),
            _ => fixed,
        }
    };
    for _ in 0..20_000 {
        let left = (rng.i128(..) >> rng.u32(50..128)) * 10i128.pow(rng.u32(..12));
        let right = left + rng.i128(-1..2) * 10i128.pow(rng.u32(..12));
        let divisor = rng.i128(1..30) * 10i128.pow(rng.u32(..12));
        let [left_text, right_text, divisor_text] = [left, right, divisor].map(|number| spell(&mut rng, number));
        assert_eq!(doc(&left_text).root().cmp(&doc(&right_text).root()), left.cmp(&right), "{left_text} {right_text}");
        let written = doc(&left_text).root().to_string();
        let digits = Digits::of(&written);
        assert_eq!(digits, Digits::of(&left_text));
        assert_eq!(digits.to_i128(), (left % 1_000_000_000 == 0).then_some(left / 1_000_000_000));
        assert_eq!(digits.is_multiple_of(Digits::of(&divisor_text)), left % divisor == 0, "{written} {divisor_text}");
    }
}

#[test]
fn the_bytes_of_numeric_keys_are_fixed() {
    let key = Key(vec![Extractor::at(Pointer::default())]);
    let huge = format!("1{}", "0".repeat(400));
    let cases = [
        ("1234567890123456.78", "1234567890123456.8"),
        ("7.000000000000000000", "7"),
        ("-1e-400", "0"),
        ("1e23", "99999999999999991611392"),
        ("123456789012345678901234567890", "123456789012345678901234567890"),
        ("10.0e399", "1e400"),
        (&huge, "1e400"),
    ];
    for (number, expected) in cases {
        let mut bytes = Vec::new();
        key.write(doc(number).root(), &mut bytes);
        assert_eq!(String::from_utf8(bytes).unwrap(), expected);
        assert!(key.compare(doc(number).root(), doc(expected).root()).is_eq(), "{number}");
    }
}

#[test]
fn a_key_set_numbers_keys_as_a_list_would() {
    let (mut rng, mut keys, mut list) = (Rng::with_seed(5), KeySet::default(), Vec::<String>::new());
    for round in 0..2000 {
        let key = random_text(&mut rng);
        let known = list.iter().position(|other| *other == key);
        assert_eq!(keys.find(key.as_bytes()), known);
        assert_eq!(keys.insert(key.as_bytes()), (known.unwrap_or(list.len()), known.is_none()));
        list.extend(known.is_none().then_some(key));
        if round % 500 == 499 {
            assert!(keys.iter().eq(list.iter().map(String::as_bytes)));
            keys.clear();
            list.clear();
        }
    }
}
