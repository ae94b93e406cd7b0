//! CSV rows as documents.

use super::cells::{CellType, Spelling};
use super::dialect::Dialect;
use super::fields::{Blank, Field, Fields};
use super::input::Input;
use super::rows::{Row, Splitter};
use super::{NOT_UTF8, ReadError};
use derivant_doc::{Id, Name, Tape};
use std::collections::HashMap;

/// Properties of a document, or of an object within it, in the order of their columns.
#[derive(Default)]
struct Object {
    properties: Vec<(Name, Slot)>,
    places: HashMap<String, usize>,
}

enum Slot {
    Column { index: usize, heading: String, field: Field },
    Object(Object),
}

pub struct Csv {
    pub dialect: Dialect,
    splitter: Splitter,
    root: Object,
    unnamed: Vec<usize>,
}

impl Csv {
    pub fn new(dialect: Dialect, fields: &Fields) -> Result<Self, String> {
        let (mut root, mut unnamed) = (Object::default(), Vec::new());
        for (index, (heading, &textual)) in dialect.header.iter().zip(&dialect.textual).enumerate() {
            if heading.is_empty() {
                unnamed.push(index);
                continue;
            }
            let mut field = fields.find(heading).cloned().unwrap_or_else(|| fields.undeclared(heading));
            if textual && field.cell_type == CellType::Open {
                field.cell_type = CellType::Text;
            }
            let path = field.path.clone();
            if !root.insert(&path, Slot::Column { index, heading: heading.clone(), field }) {
                return Err(format!("column `{heading}` is the same field as an earlier column: rename one of them"));
            }
        }
        Ok(Self { splitter: Splitter::new(dialect.delimiter), dialect, root, unnamed })
    }

    pub fn next(&mut self, input: &mut Input, tape: &mut Tape) -> Result<Option<Id>, ReadError> {
        while input.skip_while(|byte| matches!(byte, b'\r' | b'\n'))?.is_some() {
            let Some(length) = self.splitter.split(input.rest(), input.ended && !input.growing) else {
                match (input.ended, input.growing) {
                    (true, true) => break,
                    (true, false) => return Err(input.unreadable("a quote is opened in this row and never closed")),
                    _ => _ = input.fill()?,
                }
                continue;
            };
            input.take(length);
            let row = self.splitter.row().ok_or_else(|| input.bad_document(NOT_UTF8))?;
            let header = &self.dialect.header;
            // Files joined end to end repeat their header.
            let repeats_header = row.trimmed_cells().map(|cell| cell.trim_start_matches('\u{feff}')).eq(header);
            if repeats_header || row.trimmed_cells().all(str::is_empty) {
                continue;
            }
            let mut stray = self.unnamed.iter().copied().chain(header.len()..row.width());
            if let Some(index) = stray.find(|&index| !row.cell(index).trim().is_empty()) {
                let cause = "has no column name above it. Name the column, or quote a value that holds the delimiter";
                return Err(input.bad_document(format!("cell {} {cause}", index + 1)));
            }
            // Some programs leave out a row's last empty cells, but not nearly all of them.
            if row.width() <= header.len() / 64 || row.width() == 1 && self.root.properties.len() > 1 {
                let (cells, columns) = (row.width(), header.len());
                let cause =
                    format!("the row has only {cells} of the header's {columns} cells. If it is a note, remove it");
                return Err(input.bad_document(cause));
            }
            let mark = tape.mark();
            return self.root.append(row, input.taken(), self.dialect.spelling, tape).map(Some).map_err(|cause| {
                tape.truncate(mark);
                input.bad_document(cause)
            });
        }
        Ok(None)
    }
}

impl Object {
    /// False if the place is taken.
    fn insert(&mut self, path: &[String], column: Slot) -> bool {
        let [name, rest @ ..] = path else { return false };
        let place = *self.places.entry(name.clone()).or_insert(self.properties.len());
        if place == self.properties.len() {
            if rest.is_empty() {
                self.properties.push((Name::new(name), column));
                return true;
            }
            self.properties.push((Name::new(name), Slot::Object(Self::default())));
        }
        match &mut self.properties[place].1 {
            Slot::Object(object) => object.insert(rest, column),
            Slot::Column { .. } => false,
        }
    }

    fn append(&self, row: Row, raw: &[u8], spelling: Spelling, tape: &mut Tape) -> Result<Id, String> {
        let (open, mut count) = (tape.open_object(), 0);
        for (name, slot) in &self.properties {
            let mark = tape.mark();
            tape.name(name);
            let present = match slot {
                Slot::Object(object) => {
                    let id = object.append(row, raw, spelling, tape)?;
                    !tape.get(id).is_empty()
                }
                Slot::Column { index, heading, field } => {
                    let text = unpadded(row.cell(*index), field.cell_type, raw);
                    match (field.cell_type.is_blank(text), field.blank) {
                        (false, _) => field.cell_type.append(text, spelling, tape).map_err(|problem| {
                            let shown: String = text.chars().take(60).collect();
                            let shown = if field.secret { "a redacted value".into() } else { format!("{shown:?}") };
                            format!("column `{heading}` is {shown}, {problem}")
                        })?,
                        (true, Blank::Null) => tape.null(),
                        (true, Blank::EmptyText) => tape.string(""),
                        (true, Blank::Absent) => {}
                    }
                    field.blank != Blank::Absent || !field.cell_type.is_blank(text)
                }
            };
            if present {
                count += 1;
            } else {
                tape.truncate(mark);
            }
        }
        Ok(tape.close_counted(open, count))
    }
}

/// Space around a cell is padding, unless it is text and the space is inside its quotes.
#[inline]
fn unpadded<'a>(cell: &'a str, cell_type: CellType, raw: &[u8]) -> &'a str {
    let trimmed = cell.trim();
    if trimmed.len() == cell.len() {
        return cell;
    }
    let quoted = || memchr::memmem::find(raw, format!("\"{}\"", cell.replace('"', "\"\"")).as_bytes()).is_some();
    if cell_type == CellType::Text && quoted() {
        return cell;
    }
    // After padding, a quote no longer opens a quoted cell by CSV's own rules.
    trimmed.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(trimmed)
}
