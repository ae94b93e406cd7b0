//! The `file` capture.

use crate::harness::{Project, eventually, eventually_eq};
use serde_json::json;
use std::io::Write;

const CATALOG: &str = r#"
collections:
  ACME/events:
    schema:
      type: object
      required: [n]
      properties: {n: {type: integer}, note: {type: string}}
captures:
  ACME/inbox:
    endpoint: {file: {directory: inbox}}
    onError: stop
    bindings: [{resource: {glob: "*"}, target: ACME/events}]
"#;

fn append(project: &Project, name: &str, text: &str) {
    let file = std::fs::File::options().create(true).append(true).open(project.path("inbox").join(name));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

fn numbers(project: &Project) -> Vec<i64> {
    project.read("ACME/events").iter().map(|doc| doc["n"].as_i64().unwrap()).collect()
}

#[test]
fn growing_files_are_read_once_and_a_half_written_line_waits() {
    let project = Project::embedded().with("flow.yaml", CATALOG).with("inbox/.hidden", "{\"n\": 9}\n");
    append(&project, "a.csv", "N;Note\n1;x\n2");
    append(&project, "b.jsonl", "{\"n\": 3}\n{\"n\": 4");
    project.catch_up();
    assert_eq!(numbers(&project), [1, 3]);
    append(&project, "a.csv", "0;007\n");
    project.catch_up();
    assert_eq!(project.read("ACME/events")[2..], [json!({"n": 20, "note": "007"})]);

    let _worker = project.worker(&[]);
    append(&project, "b.jsonl", "0}\n");
    eventually_eq(|| numbers(&project), [1, 3, 20, 40]);
}

#[test]
fn kills_and_lost_data_folders_neither_lose_nor_repeat_a_line() {
    let project = Project::kafka().with("flow.yaml", CATALOG).with("inbox/a.jsonl", "");
    let text: String = (0..3000).map(|n| format!("{{\"n\": {n}}}\n")).collect();
    let (mut random, member) = (fastrand::Rng::with_seed(1), ["--member-id", "one"]);
    for (round, piece) in text.as_bytes().chunks(text.len() / 3 + 1).enumerate() {
        let (worker, before) = (project.worker(&member), numbers(&project).len());
        let (first, second) = str::from_utf8(piece).unwrap().split_at(random.usize(100..piece.len()));
        append(&project, "a.jsonl", first);
        eventually("a commit", || (numbers(&project).len() > before).then_some(()));
        append(&project, "a.jsonl", second);
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..300)));
        worker.kill();
        if round == 1 {
            std::fs::remove_dir_all(project.path(".derivant")).unwrap();
        }
    }
    project.run(&[&["run", "--until-caught-up"][..], &member].concat()).success();
    assert_eq!(numbers(&project), Vec::from_iter(0..3000));
}

#[test]
fn a_bad_line_stops_the_capture_after_what_precedes_it_until_it_is_mended() {
    let lines = "{\"n\": 1}\n{\"n\": \"two\"}\n{\"n\": 3}\n";
    let project = Project::embedded().with("flow.yaml", CATALOG).with("inbox/a.jsonl", lines);
    for _ in 0..2 {
        project.run(&["run", "--until-caught-up"]).exits(1).says("a.jsonl, line 2: /n is \"two\"");
        assert_eq!(numbers(&project), [1]);
    }
    project.write("inbox/a.jsonl", &lines.replace("\"two\"", "2"));
    project.catch_up();
    assert_eq!(numbers(&project), [1, 2, 3]);
}

#[test]
fn bad_lines_are_dead_lettered_once() {
    let project = Project::embedded().with("flow.yaml", &CATALOG.replace("stop", "deadLetter"));
    project.write("inbox/a.jsonl", "{\"n\": 1}\n{\"n\":\n{}\n{\"n\": 2}\n");
    project.write("inbox/b.csv", "n,note\nthree,x\n4,y\n");
    project.catch_up();
    project.catch_up();
    assert_eq!(numbers(&project), [1, 2, 4]);
    let letters = project.run(&["read", "ACME/inbox", "--dead-letter"]).success().json();
    let places: Vec<_> = letters.iter().map(|letter| json!([letter["topic"], letter["offset"]])).collect();
    assert_eq!(places, [json!(["a.jsonl", 2]), json!(["a.jsonl", 3]), json!(["b.csv", 2])]);
    assert_eq!(letters[2]["value"], "three,x");
}

#[test]
fn a_rotated_file_keeps_its_place_and_a_replaced_one_is_noticed() {
    let project = Project::embedded().with("flow.yaml", CATALOG).with("inbox/log", "{\"n\": 1}\n");
    project.catch_up();
    append(&project, "log", "{\"n\": 2}\n");
    std::fs::rename(project.path("inbox/log"), project.path("inbox/a-log")).unwrap();
    append(&project, "log", "{\"n\": 3}\n");
    project.catch_up();
    assert_eq!(numbers(&project), [1, 2, 3]);

    for replacement in ["", "{\"n\": 4}\n{\"n\": 5}\n"] {
        project.write("inbox/log", replacement);
        project.run(&["run", "--until-caught-up"]).exits(1).says("cut short or replaced");
    }
    std::fs::rename(project.path("inbox/log"), project.path("inbox/new")).unwrap();
    project.catch_up();
    assert_eq!(numbers(&project), [1, 2, 3, 4, 5]);

    std::fs::remove_file(project.path("inbox/new")).unwrap();
    project.write("inbox/alike", "{\"n\": 4}\n{\"n\": 5}\n");
    project.catch_up();
    assert_eq!(numbers(&project), [1, 2, 3, 4, 5, 4, 5]);
}
