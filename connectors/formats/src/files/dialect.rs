//! Works out from the start of a CSV file how it is written: its delimiter, its header row and its spellings.

use super::cells::{self, CellType, Spelling};
use super::fields::Fields;
use super::input::Input;
use super::numbers::{self, DecimalMark};
use super::rows::Splitter;
use super::{Options, ReadError, dates};
use serde::{Deserialize, Serialize};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const TOP_ROWS: usize = 30;
const SAMPLE_ROWS: usize = 2000;
const MAX_COLUMNS: usize = 16_384;
const SAMPLE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub newline: u8,
    pub header: Vec<String>,
    /// By column: it holds something other than plain numbers or booleans, so with no declared type all of it is text.
    pub textual: Vec<bool>,
    pub spelling: Spelling,
    /// The line of the header, if rows above it were passed over.
    pub below_title: Option<u64>,
}

struct SampleRow {
    cells: Vec<String>,
    end: usize,
}

impl SampleRow {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn known(&self, fields: &Fields) -> usize {
        self.cells.iter().filter(|cell| fields.find(cell).is_some()).count()
    }
}

impl Dialect {
    /// Leaves `input` after the header. `None` if a growing file does not yet have a row below it.
    pub fn detect(input: &mut Input, fields: &Fields, options: &Options) -> Result<Option<Self>, ReadError> {
        let lines = |text: &[u8]| memchr::memchr2_iter(b'\n', b'\r', text).count();
        while lines(input.rest()) < 2 * TOP_ROWS && input.rest().len() < SAMPLE_BYTES && input.fill()? {}
        if !input.rest().contains(&b'\n') && input.rest().contains(&b'\r') && !input.growing {
            input.newline = b'\r';
        }
        // Excel's way of naming the delimiter.
        let (declared, start) = match *input.rest() {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => (Some(delimiter), 5),
            _ => (None, 0),
        };
        let (text, ends_file) = (&input.rest()[start..], input.ended && !input.growing);
        let fit = |delimiter: &u8| {
            let rows = sample(text, ends_file, *delimiter, TOP_ROWS);
            let width = commonest(rows.iter().map(|row| row.cells.len()));
            let even = rows.iter().filter(|row| width > 1 && row.cells.len() == width).count();
            (rows.iter().map(|row| row.known(fields)).max(), even, width)
        };
        let best = || DELIMITERS.into_iter().rev().max_by_key(fit).unwrap_or(b',');
        let delimiter = options.delimiter.or(declared).unwrap_or_else(best);
        let rows = sample(text, ends_file, delimiter, SAMPLE_ROWS);

        let top = &rows[..rows.len().min(TOP_ROWS)];
        let usual = commonest(top.iter().map(SampleRow::filled));
        let most_known = top.iter().map(|row| row.known(fields)).max().unwrap_or(0);
        let is_header = |row: &SampleRow| match most_known {
            0 => row.filled() * 2 > usual,
            _ => row.known(fields) == most_known,
        };
        let at = top.iter().position(is_header);
        if input.growing && input.ended && at.is_none_or(|at| at + 1 == rows.len()) {
            return Ok(None);
        }
        let Some(at) = at else {
            return Err(input.unreadable(match std::str::from_utf8(text) {
                Ok(_) => "this is neither JSON nor CSV with a header row",
                Err(_) => super::NOT_UTF8,
            }));
        };
        let header = &rows[at].cells;
        let data: Vec<_> = rows[at + 1..].iter().filter(|row| row.cells != *header).collect();
        if header.len() > MAX_COLUMNS {
            return Err(input.unreadable(format!("the header has more than {MAX_COLUMNS} columns")));
        }
        if most_known == 0 && data.is_empty() {
            return Err(input.unreadable("this is neither JSON nor CSV with a header and rows below it"));
        }
        if let Some(example) = fields.expected().filter(|_| most_known == 0) {
            let cause = format!("this is not JSON, and as CSV it has no header row with a field such as `{example}`");
            return Err(input.unreadable(cause));
        }

        let column = |index: usize| {
            data.iter().filter_map(move |row| row.cells.get(index)).map(String::as_str).filter(|cell| !cell.is_empty())
        };
        let typed = |types: [CellType; 2]| {
            let has_type = move |name: &String| fields.find(name).is_some_and(|field| types.contains(&field.cell_type));
            header.iter().enumerate().filter(move |(_, name)| has_type(name)).flat_map(|(index, _)| column(index))
        };
        let numeric = || typed([CellType::Integer, CellType::Number]);
        // Where commas are decimal marks, they do not also separate cells.
        let usual_mark = (delimiter != b';' && !numeric().any(|cell| cell.contains(','))).then_some(DecimalMark::Point);
        let spelling = Spelling {
            decimal_mark: options.decimal_mark.or_else(|| numeric().find_map(numbers::evidence)).or(usual_mark),
            date_order: (options.date_order)
                .or_else(|| typed([CellType::Date, CellType::DateTime]).find_map(dates::evidence)),
        };
        let is_textual = |index| {
            !column(index).all(numbers::is_plain) && !column(index).all(|cell| cells::open_boolean(cell).is_some())
        };
        let textual = (0..header.len()).map(is_textual).collect();

        input.skip(start + rows[at].end - 1);
        input.take(0);
        let below_title = (at > 0).then_some(input.line);
        input.skip(1);
        Ok(Some(Self { delimiter, newline: input.newline, header: header.clone(), textual, spelling, below_title }))
    }
}

/// The first rows that hold anything.
fn sample(text: &[u8], ends_file: bool, delimiter: u8, count: usize) -> Vec<SampleRow> {
    let (mut splitter, mut rows, mut end) = (Splitter::new(delimiter), Vec::new(), 0);
    while let Some(length) = splitter.split(&text[end..], ends_file).filter(|_| rows.len() < count) {
        end += length;
        match splitter.row() {
            Some(row) if row.trimmed_cells().all(str::is_empty) => {}
            Some(row) => rows
                .push(SampleRow { cells: row.trimmed_cells().take(MAX_COLUMNS + 1).map(String::from).collect(), end }),
            // It may be the header, so no later row can be taken for that.
            None if rows.is_empty() => break,
            None => rows.push(SampleRow { cells: Vec::new(), end }),
        }
    }
    rows
}

/// The earliest, of those that are equally common.
fn commonest(values: impl Iterator<Item = usize>) -> usize {
    let values: Vec<_> = values.collect();
    values.iter().rev().copied().max_by_key(|value| values.iter().filter(|other| *other == value).count()).unwrap_or(0)
}
