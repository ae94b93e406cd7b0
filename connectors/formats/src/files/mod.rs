//! Users' files as documents: JSON lines, a JSON array, JSON values in a row, or CSV, read in bounded memory.

mod cells;
mod csv;
mod dates;
mod dialect;
mod fields;
mod input;
mod json;
mod numbers;
mod rows;
#[cfg(test)]
mod tests;

pub use dates::DateOrder;
pub use fields::Fields;
pub use numbers::DecimalMark;

use self::csv::Csv;
use derivant_doc::{Id, Tape};
use dialect::Dialect;
use input::Input;
use json::JsonLayout;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

const NOT_UTF8: &str = "the text is not UTF-8. Save the file as UTF-8 (in Excel, \"CSV UTF-8\")";

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ReadError {
    pub line: u64,
    pub cause: String,
    /// Only one document is bad, and reading can go on after it.
    pub skippable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Csv,
}

impl Syntax {
    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" | "tsv" => Some(Self::Csv),
            _ => None,
        }
    }

    fn of_text(text: &[u8]) -> Self {
        // A broken first line does not make JSON lines a table.
        let has_object = text.split(|&byte| byte == b'\n').take(5).any(|line| line.starts_with(b"{\""));
        if has_object || matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) { Self::Json } else { Self::Csv }
    }
}

/// What is `None` is worked out from the start of the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub syntax: Option<Syntax>,
    pub delimiter: Option<u8>,
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
}

/// A place between two documents, with all that is needed to read on from it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    offset: u64,
    lines: u64,
    json: Option<JsonLayout>,
    csv: Option<Dialect>,
}

impl Position {
    /// Bytes of text before it.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

enum Layout {
    Unknown,
    Json(JsonLayout),
    Csv(Box<Csv>),
}

pub struct Documents<'a> {
    input: Input<'a>,
    layout: Layout,
    fields: Arc<Fields>,
    options: Options,
}

impl<'a> Documents<'a> {
    /// Reads a whole file.
    pub fn new(bytes: impl Read + Send + 'a, fields: Arc<Fields>, options: Options) -> Self {
        Self { input: Input::new(Box::new(text_of(bytes))), layout: Layout::Unknown, fields, options }
    }

    /// Reads on from `from` in a file that may still be written to. An unfinished last line is left unread.
    pub fn follow(mut file: File, from: &Position, fields: Arc<Fields>, options: Options) -> io::Result<Self> {
        let mut start = Vec::new();
        file.rewind()?;
        (&file).take(3).read_to_end(&mut start)?;
        let text: Box<dyn Read + Send> = if from.offset == 0 || matches!(*start, [0xfe | 0xff, ..]) {
            // Offsets count decoded text, so UTF-16 is decoded from its start.
            file.rewind()?;
            let mut text = text_of(file);
            io::copy(&mut (&mut text).take(from.offset), &mut io::sink())?;
            Box::new(text)
        } else {
            file.seek(SeekFrom::Start(from.offset + if start == "\u{feff}".as_bytes() { 3 } else { 0 }))?;
            Box::new(file)
        };
        let mut input = Input::new(text);
        (input.growing, input.offset, input.line) = (true, from.offset, from.lines + 1);
        let layout = match (&from.json, &from.csv) {
            (Some(json), _) => Layout::Json(json.clone()),
            (_, Some(dialect)) => {
                input.newline = dialect.newline;
                Layout::Csv(Csv::new(dialect.clone(), &fields).map_err(io::Error::other)?.into())
            }
            _ => Layout::Unknown,
        };
        Ok(Self { input, layout, fields, options })
    }

    /// Appends the next document. `None` at the end.
    pub fn read(&mut self, tape: &mut Tape) -> Result<Option<Id>, ReadError> {
        if matches!(self.layout, Layout::Unknown) {
            self.layout = self.detect()?;
        }
        match &mut self.layout {
            Layout::Json(json) => json.next(&mut self.input, tape),
            Layout::Csv(csv) => csv.next(&mut self.input, tape),
            Layout::Unknown => Ok(None),
        }
    }

    fn detect(&mut self) -> Result<Layout, ReadError> {
        let input = &mut self.input;
        input.fill()?;
        if input.ended && input.rest().trim_ascii().is_empty() {
            return Ok(Layout::Unknown);
        }
        if matches!(input.rest(), [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..]) {
            return Err(input.unreadable("this is a workbook or a compressed file. Save or unpack it as CSV or JSON"));
        }
        if self.options.syntax.unwrap_or_else(|| Syntax::of_text(input.rest())) == Syntax::Json {
            return Ok(Layout::Json(JsonLayout::default()));
        }
        let Some(dialect) = Dialect::detect(input, &self.fields, &self.options)? else { return Ok(Layout::Unknown) };
        let csv = Csv::new(dialect, &self.fields);
        Ok(Layout::Csv(csv.map_err(|cause| ReadError { skippable: false, ..input.bad_document(cause) })?.into()))
    }

    /// The line on which the last document starts.
    pub fn start_line(&self) -> u64 {
        self.input.taken_line
    }

    /// The text of the last document, even a bad one.
    pub fn raw(&self) -> &[u8] {
        self.input.taken().trim_ascii_end()
    }

    /// Whether text is left unread at the end of a followed file.
    pub fn is_unfinished(&self) -> bool {
        !self.input.rest().trim_ascii().is_empty()
    }

    /// The line of a CSV header that has a title above it.
    pub fn header_below_title(&self) -> Option<u64> {
        if let Layout::Csv(csv) = &self.layout { csv.dialect.below_title } else { None }
    }

    pub fn position(&self) -> Position {
        let (json, csv) = match &self.layout {
            Layout::Unknown => return Position::default(),
            Layout::Json(json) => (Some(json.clone()), None),
            Layout::Csv(csv) => (None, Some(csv.dialect.clone())),
        };
        Position { offset: self.input.offset, lines: self.input.line - 1, json, csv }
    }

    /// Where to read the last document again.
    pub fn position_before(&self) -> Position {
        let offset = self.input.offset - self.input.taken().len() as u64;
        Position { offset, lines: self.input.taken_line - 1, ..self.position() }
    }
}

pub(crate) fn text_of<'a>(bytes: impl Read + Send + 'a) -> impl Read + Send + 'a {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}
