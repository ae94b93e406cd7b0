//! Splits CSV text into rows of cells.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

pub struct Splitter {
    reader: Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            text: vec![0; 1024],
            ends: vec![0; 32],
            count: 0,
        }
    }

    /// Splits the row that `input` starts with, and returns its length. `None` if the row is unfinished, which at
    /// the end of a file means that a quote is open.
    pub fn split(&mut self, input: &[u8], ends_file: bool) -> Option<usize> {
        let (mut read, mut written) = (0, 0);
        self.count = 0;
        let mut closing: &[u8] = if ends_file { b"\n" } else { b"" };
        loop {
            let source = if read < input.len() { &input[read..] } else { closing };
            if source.is_empty() {
                self.reader.reset();
                return None;
            }
            let (result, used, wrote, cells) =
                self.reader.read_record(source, &mut self.text[written..], &mut self.ends[self.count..]);
            if read < input.len() {
                read += used;
            } else {
                closing = &closing[used..];
            }
            (written, self.count) = (written + wrote, self.count + cells);
            match result {
                ReadRecordResult::Record => return Some(read),
                ReadRecordResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty | ReadRecordResult::End => {}
            }
        }
    }

    /// The row last split. `None` unless it is UTF-8.
    #[inline]
    pub fn row(&self) -> Option<Row<'_>> {
        let ends = &self.ends[..self.count];
        let text = std::str::from_utf8(&self.text[..*ends.last()?]).ok()?;
        ends.iter().all(|&end| text.is_char_boundary(end)).then_some(Row { text, ends })
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    text: &'a str,
    ends: &'a [usize],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn width(self) -> usize {
        self.ends.len()
    }

    /// Empty past the end of the row.
    #[inline]
    pub fn cell(self, index: usize) -> &'a str {
        self.ends.get(index).map_or("", |&end| &self.text[index.checked_sub(1).map_or(0, |last| self.ends[last])..end])
    }

    pub fn trimmed_cells(self) -> impl Iterator<Item = &'a str> {
        (0..self.width()).map(move |index| self.cell(index).trim())
    }
}
