//! Records that got `onError: deadLetter`: the original key and value, with headers that say where it was and why.

use crate::{Outbox, Site, scan};
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use derivant_log::{NewRecord, Record};
use serde_json::{Value as Tree, json};
use std::ops::ControlFlow;

const HEADER_PREFIX: &str = "derivant.";
const LONGEST_CAUSE: usize = 4096;

pub fn dead_letter_topic(task: &str) -> String {
    format!("{}.dead-letter", derivant_catalog::topic_name(task))
}

pub struct DeadLetter<'a> {
    pub transform: &'a str,
    /// For a capture, the file.
    pub topic: &'a str,
    pub partition: u32,
    pub offset: i64,
    pub cause: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Outbox {
    /// Only for a task whose `onError` is `deadLetter`.
    pub fn dead_letter(&mut self, letter: &DeadLetter<'_>) {
        let cause = &letter.cause[..letter.cause.floor_char_boundary(LONGEST_CAUSE)];
        let (partition, offset) = (letter.partition.to_string(), letter.offset.to_string());
        let headers = [
            ("transform", letter.transform),
            ("topic", letter.topic),
            ("partition", &partition),
            ("offset", &offset),
            ("cause", cause),
        ];
        let sizes = [letter.key, letter.value].map(|part| part.map_or(0, <[u8]>::len));
        let header_sizes = headers.iter().map(|(name, value)| HEADER_PREFIX.len() + name.len() + value.len() + 8);
        let fits = header_sizes.chain(sizes).sum::<usize>() <= self.max_dead_letter_bytes;
        let (key, value) = if fits { (letter.key, letter.value) } else { (None, None) };
        self.dead_letters.push(NewRecord { key, value, ..NewRecord::default() });
        for (name, value) in headers.into_iter().chain((!fits).then_some(("omitted", "too large"))) {
            self.dead_letters.push_header(format!("{HEADER_PREFIX}{name}").as_bytes(), Some(value.as_bytes()));
        }
    }
}

/// Hands over a task's dead letters, or those among the `last` offsets, as JSON objects.
pub fn read_dead_letters(
    site: &Site,
    task: &str,
    last: Option<i64>,
    mut each: impl FnMut(Tree) -> Result<()>,
) -> Result<()> {
    let topic = dead_letter_topic(task);
    let bounds = site.log.describe(&topic)?.map(|_| site.log.bounds(&topic)).transpose()?.unwrap_or_default();
    let ranges =
        bounds.iter().map(|at| last.map_or(at.start, |last| at.start.max(at.stable_end - last))..at.stable_end);
    scan(&*site.log, &topic, &(0..).zip(ranges).collect::<Vec<_>>(), |_, records| {
        records.iter().try_for_each(|record| each(describe(record))).map(ControlFlow::Continue)
    })
}

/// `value` is the original as text. Where that is not UTF-8, `valueBase64` has its exact bytes.
fn describe(record: Record<'_>) -> Tree {
    let mut letter = json!({});
    for (name, value) in record.headers() {
        let (name, value) = (String::from_utf8_lossy(name), String::from_utf8_lossy(value.unwrap_or_default()));
        match name.strip_prefix(HEADER_PREFIX) {
            Some(name @ ("partition" | "offset")) => letter[name] = json!(value.parse::<i64>().ok()),
            Some(name) => letter[name] = json!(value),
            None => {}
        }
    }
    letter["value"] = json!(record.value().map(String::from_utf8_lossy));
    if let Some(binary) = record.value().filter(|bytes| str::from_utf8(bytes).is_err()) {
        letter["valueBase64"] = json!(BASE64_STANDARD.encode(binary));
    }
    letter
}
