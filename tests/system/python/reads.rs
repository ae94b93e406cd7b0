//! A function is sent only the parts of a document that it reads, and cannot tell.

use super::*;

const FUNCTIONS: [&str; 12] = [
    "return [{'v': line['p']['name'], 'w': line.get('q', 0)} for line in doc['lines']]",
    "for line in doc['lines']:\n  p = line['p']\n  yield {'v': p['name'], 'has': 'size' in p}",
    "for line in doc['lines']:\n  line['p']['name']\nyield {'last': line}",
    "lines = doc['lines']\nreturn {'n': len(lines), 'v': [line['p']['name'] for line in lines], 'first': lines[0]}",
    "return {'names': [name for name in doc['o']], 'a': doc['o']['a']}",
    "return {'a': doc['o']['a'], 'all': [*doc['o'].values()]}",
    "return {'names': [name for name in doc]}",
    "doc = doc['o']\nreturn {'a': doc['a'], 'b': doc.get('b')}",
    "items = doc['lines']\nitems += [1]\nreturn {'v': [1 for item in doc['lines']]}",
    "def last():\n  return line\nfor line in doc['lines']:\n  line['p']['name']\nreturn last()",
    "return {'v': 'x' in doc['tags'], 'w': [letter for letter in doc['text']], 'none': doc['o'].get('z', {}).get('y')}",
    "node, names = doc['tree'], []\nwhile 'next' in node:\n  names += [node['n']]\n  node = node['next']\nreturn {'v': names}",
];

#[test]
fn results_are_those_of_the_whole_document() {
    let tree = (0..40).fold(json!({}), |next, n| json!({"n": n, "other": 1, "next": next}));
    let lines = json!([{"p": {"name": "a", "size": 1}, "q": [2], "x": 1}, {"p": {"name": {"deep": 1}}, "y": 2}]);
    let doc = json!({"lines": lines, "o": {"b": {"c": 1}, "a": 2}, "tags": ["x", {}], "text": "ab", "tree": tree});
    let (mut module, mut collections) = (String::new(), json!({"ACME/in": {}}));
    for form in ["narrow", "whole"] {
        let mut transforms = Vec::new();
        for (index, body) in FUNCTIONS.iter().enumerate() {
            // Naming `locals` makes the analysis give up.
            let body = if form == "whole" { format!("locals\n{body}") } else { body.to_string() };
            module += &format!("def {form}_{index}(doc):\n {}\n", body.replace('\n', "\n "));
            transforms.push(json!({"name": format!("{form}_{index}"), "source": "ACME/in", "shuffle": "any"}));
        }
        let derive = json!({"using": {"python": {"module": "transform.py"}}, "transforms": transforms});
        collections[format!("ACME/{form}")] = json!({"derive": derive});
    }
    let project = project("any", "", &module).with("flow.yaml", &json!({"collections": collections}).to_string());
    project.ingest("ACME/in", &[doc]);
    project.catch_up();
    let [narrow, whole] = ["ACME/narrow", "ACME/whole"]
        .map(|name| project.read(name).iter().map(Value::to_string).collect::<std::collections::BTreeSet<_>>());
    assert_eq!(narrow, whole);
    assert_eq!(whole.len(), FUNCTIONS.len() + 2);
}

#[test]
fn what_is_not_read_is_not_sent() {
    let module = "import sys
def peek():
    return sys._getframe(1).f_locals['doc']
def from_in(doc):
    for line in doc['lines']:
        line['p']['name']
    return peek()
";
    let doc = json!({"id": 1, "lines": [{"p": {"name": "a", "size": 1}, "x": 1}]});
    assert_eq!(derive(&project("any", "", module), &[doc]), [json!({"lines": [{"p": {"name": "a"}}]})]);
}
