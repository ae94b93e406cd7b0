use super::*;
use serde_json::json;

#[test]
fn a_function_gives_none_one_or_many() {
    let body = "return [undefined, null, {one: 1}, [{a: 1}, {b: 2}], [],
        (function* () { const doc = {n: 1}; yield doc; doc.n++; yield doc })()][doc.n]";
    let mut shard = Project::of_body(body).shard();
    let docs = [0, 1, 2, 3, 4, 5].map(|n| json!({"n": n}).to_string());
    shard.process(&docs.each_ref().map(String::as_str)).unwrap();
    assert_eq!(shard.outputs.iter().map(|(input, _)| input).collect::<Vec<_>>(), [2, 3, 3, 5, 5]);
    assert_eq!(shard.take(), [r#"{"one":1}"#, r#"{"a":1}"#, r#"{"b":2}"#, r#"{"n":1}"#, r#"{"n":2}"#]);
}

#[test]
fn a_function_cannot_tell_that_it_gets_only_the_properties_that_it_names() {
    let docs = [r#"{"a": {"x": [1]}, "b": 1234567890123456.78, "c": 3}"#, r#"{"b": null, "c": 3}"#, "{}"];
    let outputs = |module: &str| {
        let mut shard = Project::new(module).shard();
        shard.process(&docs).unwrap();
        shard.take()
    };
    let named = "({ a, b = 'none' }: any) => ({ a, b })";
    let expected = [r#"{"a":{"x":[1]},"b":1234567890123456.78}"#, r#"{"b":null}"#, r#"{"b":"none"}"#];
    assert_eq!(outputs(&format!("export const fromOrders = {named}")), expected);
    assert_eq!(outputs(&format!("export const fromOrders = (doc: any) => ({named})(doc)")), expected);

    let replaced = "export let fromOrders = (doc: any) => doc.a; fromOrders = (doc: any) => ({ c: doc.c })";
    assert_eq!(outputs(replaced), [r#"{"c":3}"#, r#"{"c":3}"#, "{}"]);
}

#[test]
fn full_outputs_end_a_call_early() {
    let mut shard = Project::of_body("return {text: 'x'.repeat(1 << 20)}").shard();
    let taken = shard.process(&["{}"; 50]).unwrap();
    assert!(taken < 10);
    assert_eq!(shard.take().len(), taken);
}

#[test]
fn only_a_keyed_function_with_a_context_is_stateful() {
    let is_stateful = |project: Project| project.prepare().unwrap().is_stateful(0);
    let plain = || Project::new("export const fromOrders = (doc: unknown) => doc");
    assert!(!is_stateful(plain()));
    assert!(is_stateful(Project::of_body("")));
    assert!(is_stateful(Project::new("export const fromOrders = (...all: unknown[]) => all[0]")));
    assert!(!is_stateful(Project::of_body("").shuffled("any")));
    let mut shard = plain().shard();
    assert!(shard.instance.store().is_none() && shard.instance.undo().is_none());
}

const COUNT: &str = "const n = (ctx.state.get('n') ?? 0) + 1;
    ctx.state.set('n', n);
    if (doc.fail) throw new Error('no');
    return {k: doc.k, n}";

#[test]
fn state_is_by_key_and_outlives_the_shard() {
    let project = Project::of_body(COUNT);
    let spec = ShardSpec { count: 1, dir: Some(project.dir.path().into()), ..ShardSpec::default() };
    let outputs = project.shard_with(&spec).run(&[r#"{"k":"a"}"#, r#"{"k":"b"}"#, r#"{"k":"a"}"#]);
    assert_eq!(outputs, [r#"{"k":"a","n":1}"#, r#"{"k":"b","n":1}"#, r#"{"k":"a","n":2}"#]);
    assert_eq!(project.shard_with(&spec).run(&[r#"{"k":"a"}"#]), [r#"{"k":"a","n":3}"#]);
}

#[test]
fn undo_takes_back_state() {
    let mut shard = Project::of_body(COUNT).shard();
    shard.process(&[r#"{"k":"a"}"#]).unwrap();
    shard.instance.undo().unwrap().mark(&mut shard.outputs).unwrap();
    shard.process(&[r#"{"k":"a","fail":true}"#]).unwrap_err();
    shard.instance.undo().unwrap().revert().unwrap();
    assert_eq!(shard.run(&[r#"{"k":"a"}"#]), [r#"{"k":"a","n":1}"#, r#"{"k":"a","n":2}"#]);
}

#[test]
fn state_scans_deletes_and_holds_large_values_between_yields() {
    let module = "export function* fromOrders(doc: any, {state}: any) {
        yield {first: 'é'};
        for (const name of ['b/2', 'a', 'b/é', 'b/1']) state.set(name, {name});
        state.delete('b/2');
        state.set('large', Array(100000).fill('fifty bytes or so, many times over, make megabytes'));
        state.set('null', null);
        yield {found: state.scan('b/'), all: state.scan().length, large: state.get('large').length, doc,
            null: state.get('null'), absent: state.get('b/2')};
    }";
    let outputs = Project::new(module).shard().run(&[r#"{"k":"a"}"#, r#"{"k":"b"}"#]);
    let found = json!([["b/1", {"name": "b/1"}], ["b/é", {"name": "b/é"}]]);
    let wanted = json!({"found": found, "all": 5, "large": 100000, "doc": {"k": "b"}, "null": null});
    assert_eq!(outputs[2..], [r#"{"first":"é"}"#, &wanted.to_string()]);
}

#[test]
fn state_needs_a_shuffle_key() {
    let error = Project::of_body(COUNT).shuffled("any").shard().process(&["{}"]).unwrap_err();
    assert_has(&error, &["record 0", "`shuffle: any`", "main.ts:2"]);
}

#[test]
fn the_context_describes_the_record() {
    let outputs = Project::of_body("return {at: ctx.publishedAt, ...ctx.kafka}").shard().run(&["{}", "{}"]);
    let wanted = json!({"at": "2023-11-14T22:13:20.123Z", "topic": "orders", "partition": 3, "offset": 101,
        "key": "key", "headers": {"trace": "abc"}});
    assert_eq!(outputs[1], wanted.to_string());
}

#[test]
fn a_shuffle_lambda_sees_only_its_record() {
    let module = "export function fromOrders() {}
        export const route = (doc: any, ctx: any) => [
            () => 'a', () => [1, new Date(0)], () => Math.random(), () => new Date(), () => {}, () => ctx.state.get(''),
            () => 'last',
        ][doc.n]()";
    let mut shuffler = Project::new(module).shuffled("{lambda: route}").prepare().unwrap().shuffler(0).unwrap();
    let (docs, mut keys) = ([0, 1, 2, 3, 4, 5, 6].map(|n| json!({"n": n}).to_string()), Vec::new());
    with_inputs(&docs.each_ref().map(String::as_str), |inputs| {
        shuffler.keys(inputs, &mut |key| keys.push(key.map_or_else(|cause| cause, |parts| parts.to_string()))).unwrap();
    });
    let wanted = [r#"["a"]"#, r#"[1,"1970-01-01T00:00:00.000Z"]"#, "random", "clock", "no key", "no ctx.state", "last"];
    assert_eq!(keys.len(), wanted.len());
    keys.iter().zip(wanted).for_each(|(key, wanted)| assert_has(key, &[wanted]));
}

#[test]
fn engines_share_a_thread_in_any_order() {
    let project = Project::new("let n = 0; export const fromOrders = () => ({n: ++n})");
    let (mut first, mut second) = (project.shard(), project.shard());
    assert_eq!(first.run(&["{}", "{}"]), [r#"{"n":1}"#, r#"{"n":2}"#]);
    drop(first);
    assert_eq!(second.run(&["{}"]), [r#"{"n":1}"#]);
}
