use super::*;
use derivant_doc::Doc;
use serde_json::{Value as Tree, json};

#[test]
fn awkward_values_pass_through_unchanged() {
    let docs = [
        r#"{"k":"a","big":228930314431312345,"huge":-123456789012345678901234567890,"edge":9007199254740991}"#,
        r#"{"k":"a","float":0.1,"tiny":-1e-300,"vast":1e+300,"null":null,"yes":true,"no":false}"#,
        r#"{"k":"é","😀":"日本語 😀 \"quoted\"\n\u0000","":[[],{},[{"a":[1,"x"]}]]}"#,
        r#"{"k":"a","__proto__":{"polluted":true},"constructor":1,"toJSON":2,"next":3,"hasOwnProperty":4}"#,
    ];
    assert_eq!(Project::of_body("return doc").shard().run(&docs), docs);
    let through_state = Project::of_body("ctx.state.set('v', doc); return ctx.state.get('v')");
    assert_eq!(through_state.shard().run(&docs), docs);
}

#[test]
fn documents_are_plain_objects() {
    let body = "doc.added = 1; delete doc.gone;
        return {plain: Object.getPrototypeOf(doc) === Object.prototype, polluted: doc.polluted, keys: Object.keys(doc),
            types: [typeof doc.safe, typeof doc.big], next: doc.big + 1n, list: Array.isArray(doc.list)}";
    let doc = r#"{"__proto__":{"polluted":1},"gone":1,"safe":9007199254740991,"big":9007199254740992,"list":[]}"#;
    let wanted = json!({"plain": true, "keys": ["__proto__", "safe", "big", "list", "added"],
        "types": ["number", "bigint"], "next": 9007199254740993u64, "list": true});
    assert_eq!(Project::of_body(body).shard().run(&[doc]), [wanted.to_string()]);
}

#[test]
fn outputs_are_what_json_stringify_would_write() {
    let body = r"class Point { x = 1; get y() { return 2 } }
        return {gone: undefined, f() {}, holes: [undefined, , -0], at: new Date(0), point: new Point(),
            bare: Object.create(null), heir: Object.create({inherited: 1}), end: 'é'}";
    let output = Project::of_body(body).shard().run(&["{}"]).remove(0);
    assert_has(
        &output,
        &[r#"{"holes":[null,null,0],"at":"1970-01-01T00:00:00.000Z","point":{"x":1},"bare":{},"heir":{},"#],
    );
    assert_has(&output, &[r#""end":"é"}"#]);
}

#[test]
fn long_decimals_are_numbers_that_keep_their_digits() {
    let doc = r#"{"k":"a","price":1234567890123456.78,"twin":[1234567890123456.79],"wei":1.000000000000000001,"one":1,"zero":-0.0}"#;
    for body in ["return doc", "return {...doc}", "ctx.state.set('v', doc); return ctx.state.get('v')"] {
        assert_eq!(Project::of_body(body).shard().run(&[doc, r#"{"k":"a","wei":1}"#]), [doc, r#"{"k":"a","wei":1}"#]);
    }
    let run = |body, doc| {
        let mut shard = Project::of_body(body).shard();
        shard.process(&[doc]).map(|_| shard.take().remove(0))
    };
    let renamed =
        run("return {amount: doc.p, half: doc.p / 2, type: typeof doc.p}", r#"{"p":0.500000000000000000001}"#);
    assert_eq!(renamed.unwrap(), r#"{"amount":0.500000000000000000001,"half":0.25,"type":"number"}"#);
    assert_has(&run("return {amount: doc.price}", doc).unwrap_err(), &["record 0", "/amount may or may not", "/price"]);
    let count = run("return {count: doc.wei ? 1 : 0}", doc);
    assert_has(&count.unwrap_err(), &["record 0", "/count may or may not", "/wei"]);
    assert_eq!(run("return {count: doc.k ? 1 : 0}", doc).unwrap(), r#"{"count":1}"#);
    assert_has(&run("return doc", r#"{"vast":1e400}"#).unwrap_err(), &["record 0", "/vast of the output is Infinity"]);
}

fn random(rng: &mut fastrand::Rng, depth: u32) -> Tree {
    let text = |rng: &mut fastrand::Rng| -> String {
        (0..rng.usize(0..20)).map(|_| ['a', 'b', '"', 'é', '日', '😀'][rng.usize(0..6)]).collect()
    };
    match rng.u32(0..if depth == 0 { 5 } else { 8 }) {
        0 => Tree::Null,
        1 => rng.bool().into(),
        2 => (rng.i64(..) >> rng.u32(0..64)).into(),
        3 => (f64::from(rng.i32(..)) + 0.25).into(),
        4 => text(rng).into(),
        5 => (0..rng.usize(0..5)).map(|_| random(rng, depth - 1)).collect(),
        _ => (0..rng.usize(0..6)).map(|_| (text(rng), random(rng, depth - 1))).collect(),
    }
}

/// With more names and shapes than either side remembers, over several crossings.
#[test]
fn random_documents_pass_through_unchanged() {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut docs: Vec<_> = (0..6000).map(|_| json!({"v": random(&mut rng, 4)}).to_string()).collect();
    docs.push((0..500).map(|index| (format!("p{index}"), index)).collect::<Tree>().to_string());
    let outputs = Project::of_body("return doc").shard().run(&docs.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(outputs.len(), docs.len());
    for (output, doc) in outputs.iter().zip(&docs) {
        assert_eq!(Doc::parse(output.as_bytes()), Doc::parse(doc.as_bytes()));
    }
}

#[test]
fn the_deepest_document_passes() {
    let inner = derivant_doc::MAX_DEPTH - 1;
    let doc = format!(r#"{{"a":{}{}}}"#, "[".repeat(inner), "]".repeat(inner));
    assert_eq!(Project::of_body("return doc").shard().run(&[&doc]), [doc.as_str()]);
    assert_has(&Project::of_body("return {doc}").shard().process(&[&doc]).unwrap_err(), &["record 0", "128 deep"]);
}
