//! A window on a stream of text that grows only as far as one document needs.

use super::ReadError;
use derivant_doc::MAX_BYTES;
use std::io::Read;
use std::ops::Range;

const CHUNK: usize = 256 << 10;

pub struct Input<'a> {
    reader: Box<dyn Read + Send + 'a>,
    buffer: Vec<u8>,
    start: usize,
    last_taken: Range<usize>,
    pub ended: bool,
    /// More may be appended after the end, so what is unfinished there is left unread.
    pub growing: bool,
    /// Bytes of text before the window, and the line on which it starts.
    pub offset: u64,
    pub line: u64,
    pub newline: u8,
    /// The line on which the last document started.
    pub taken_line: u64,
}

impl<'a> Input<'a> {
    pub fn new(reader: Box<dyn Read + Send + 'a>) -> Self {
        Self {
            reader,
            buffer: Vec::new(),
            start: 0,
            last_taken: 0..0,
            ended: false,
            growing: false,
            offset: 0,
            line: 1,
            newline: b'\n',
            taken_line: 1,
        }
    }

    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Lengthens the window. False at the end of the stream.
    pub fn fill(&mut self) -> Result<bool, ReadError> {
        if self.ended {
            return Ok(false);
        }
        if self.rest().len() > MAX_BYTES {
            return Err(self.unreadable(format!("a document is longer than {} MiB, or never ends", MAX_BYTES >> 20)));
        }
        self.buffer.drain(..self.start);
        (self.start, self.last_taken) = (0, 0..0);
        // Doubling keeps the rescans of one long document linear.
        let wanted = CHUNK.max(self.buffer.len().min(MAX_BYTES / 4));
        let read = (&mut self.reader).take(wanted as u64).read_to_end(&mut self.buffer);
        let read = read.map_err(|error| self.unreadable(error.to_string()))?;
        self.ended = read < wanted;
        Ok(read > 0)
    }

    #[inline]
    pub fn skip(&mut self, length: usize) {
        let newline = self.newline;
        self.line += self.rest()[..length].iter().filter(|&&byte| byte == newline).count() as u64;
        self.start += length;
        self.offset += length as u64;
    }

    /// Skips what `skipped` accepts, and returns the byte after it.
    #[inline]
    pub fn skip_while(&mut self, skipped: impl Fn(u8) -> bool) -> Result<Option<u8>, ReadError> {
        loop {
            self.skip(self.rest().iter().take_while(|&&byte| skipped(byte)).count());
            if !self.rest().is_empty() || !self.fill()? {
                return Ok(self.rest().first().copied());
            }
        }
    }

    /// Moves past the text of one document.
    #[inline]
    pub fn take(&mut self, length: usize) {
        (self.last_taken, self.taken_line) = (self.start..self.start + length, self.line);
        self.skip(length);
    }

    pub fn taken(&self) -> &[u8] {
        &self.buffer[self.last_taken.clone()]
    }

    pub fn unreadable(&self, cause: impl Into<String>) -> ReadError {
        ReadError { line: self.line, cause: cause.into(), skippable: false }
    }

    /// An error in what was last taken.
    pub fn bad_document(&self, cause: impl Into<String>) -> ReadError {
        ReadError { line: self.taken_line, cause: cause.into(), skippable: true }
    }
}
