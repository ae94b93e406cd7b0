//! A fixture lets `preview` run a derivation with no broker. It holds documents for the sources, in transactions.
//!
//! ```text
//! ["shop/orders", {"id": 1}]
//! {"commit": true}
//! ```
//!
//! The older form is one array of transactions, each an array of such pairs.

use derivant_doc::{Doc, Kind, MAX_BYTES, Value};
use derivant_error::{Context, Result, ensure};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

/// Documents, each after its collection's name.
pub(crate) type Transaction = Vec<(String, Doc)>;

pub(crate) struct Fixture<'a> {
    text: Box<dyn BufRead + 'a>,
    /// The number of the line last read.
    line: usize,
    /// The last line ended in a carriage return, so a line feed that follows ends no other line.
    after_return: bool,
    /// All that is left, in the older form.
    rest: VecDeque<Transaction>,
}

impl<'a> Fixture<'a> {
    /// `bytes` are UTF-8, or UTF-16 with a byte order mark.
    pub fn new(bytes: &'a mut dyn BufRead) -> Self {
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Self { text: Box::new(BufReader::new(text)), line: 0, after_return: false, rest: VecDeque::new() }
    }

    pub fn next(&mut self) -> Result<Option<Transaction>> {
        self.read().with_context(|| format!("line {} of the fixture", self.line))
    }

    fn read(&mut self) -> Result<Option<Transaction>> {
        let mut transaction = Transaction::new();
        while self.rest.is_empty() {
            let Some(line) = self.read_line()? else {
                return Ok(Some(transaction).filter(|last| !last.is_empty()));
            };
            let line = line.trim_ascii();
            let is_older_form = line.strip_prefix(b"[").is_some_and(|rest| !rest.trim_ascii().starts_with(b"\""));
            if is_older_form && transaction.is_empty() {
                self.read_older_form(line)?;
            } else if !line.is_empty() {
                let entry = Doc::parse(line)?;
                if entry.root().get("commit").and_then(Value::as_bool) == Some(true) {
                    return Ok(Some(transaction));
                }
                transaction.push(pair(entry.root())?);
            }
        }
        Ok(self.rest.pop_front())
    }

    /// Never reads past the line's end, since the fixture may be typed as the preview runs.
    fn read_line(&mut self) -> Result<Option<Vec<u8>>> {
        self.line += 1;
        if std::mem::take(&mut self.after_return) && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        let mut line = Vec::new();
        // The parser refuses a line that is cut short here.
        while line.len() <= MAX_BYTES {
            let bytes = self.text.fill_buf()?;
            if let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
                line.extend_from_slice(&bytes[..end]);
                self.after_return = bytes[end] == b'\r';
                self.text.consume(end + 1);
                return Ok(Some(line));
            }
            let length = bytes.len();
            if length == 0 {
                break;
            }
            line.extend_from_slice(bytes);
            self.text.consume(length);
        }
        Ok(Some(line).filter(|last| !last.is_empty()))
    }

    fn read_older_form(&mut self, first_line: &[u8]) -> Result<()> {
        let mut text = first_line.to_vec();
        (&mut self.text).take(MAX_BYTES as u64).read_to_end(&mut text)?;
        for pairs in Doc::parse(&text)?.root().items() {
            ensure!(pairs.kind() == Kind::Array, "{EXPECTED}");
            self.rest.push_back(pairs.items().map(pair).collect::<Result<_>>()?);
        }
        Ok(())
    }
}

const EXPECTED: &str = r#"expected ["COLLECTION", {...}] or {"commit": true}"#;

fn pair(entry: Value<'_>) -> Result<(String, Doc)> {
    let mut items = entry.items();
    let pair = items.next().and_then(Value::as_str).zip(items.next());
    let (name, doc) = pair.filter(|(_, doc)| entry.len() == 2 && doc.kind() == Kind::Object).context(EXPECTED)?;
    Ok((name.into(), doc.into()))
}
