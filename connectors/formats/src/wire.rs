//! What the binary formats share: reading bytes with every length checked, and limits on what a record may become.

use derivant_doc::{MAX_BYTES, MAX_DEPTH, Tape};

/// Why a record cannot be decoded. It never quotes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends too soon")]
    Truncated,
    #[error("bytes are left over after its value")]
    Trailing,
    #[error("an integer is too long")]
    Varint,
    #[error("a string is not UTF-8")]
    Encoding,
    #[error("it has NaN or infinity, which JSON cannot hold")]
    NotFinite,
    #[error("a date, time or decimal is out of range")]
    Range,
    #[error("a boolean is neither 0 nor 1")]
    Boolean,
    #[error("it has a branch of a union that the schema lacks")]
    Branch,
    #[error("it has a symbol of an enum that the schema lacks")]
    Symbol,
    #[error("it has a message that the schema lacks")]
    Message,
    #[error("a field has the wrong wire type")]
    WireType,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("it expands to too large a document")]
    Size,
}

pub type Result<T, E = Malformed> = std::result::Result<T, E>;

/// Why a record cannot be decoded, and in which field.
#[derive(Debug, PartialEq, Eq)]
pub struct MalformedField {
    pub problem: Malformed,
    /// A JSON pointer, with `*` for an array's item or a map's value. Empty for the record as a whole.
    pub pointer: String,
}

impl std::fmt::Display for MalformedField {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.pointer.as_str() {
            "" => write!(formatter, "{}", self.problem),
            pointer => write!(formatter, "at {pointer}, {}", self.problem),
        }
    }
}

/// The way to a bad field. It is built as the error returns through its parents, so sound records pay nothing.
#[derive(Default)]
pub struct Trail(String);

impl Trail {
    /// Notes that the problem lies within the field `name`, and hands it back.
    #[cold]
    pub fn within(&mut self, name: &str, problem: Malformed) -> Malformed {
        // A pointer that is as long as the nesting limit helps nobody.
        if problem != Malformed::Depth {
            self.0.insert_str(0, &format!("/{name}"));
        }
        problem
    }

    #[cold]
    pub fn finish(self, problem: Malformed) -> MalformedField {
        MalformedField { problem, pointer: self.0 }
    }
}

/// The part of a record that is still to be read.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline(always)]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).unwrap_or(usize::MAX)).ok_or(Malformed::Truncated)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        let mut shift = 0;
        loop {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
            if shift > 63 {
                return Err(Malformed::Varint);
            }
        }
    }

    #[inline(always)]
    pub fn zigzag(&mut self) -> Result<i64> {
        self.varint().map(unzigzag)
    }
}

#[inline(always)]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[inline(always)]
pub fn text(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| Malformed::Encoding)
}

/// A few bytes can claim billions of nulls or empty messages, so the work is held in proportion to the input.
#[derive(Clone, Copy)]
pub struct Budget(usize);

impl Budget {
    #[inline]
    pub fn new(input: &[u8], tape: &Tape) -> Self {
        let allowance = (1 << 20) + input.len().saturating_mul(512);
        Self(tape.size() + allowance.min(4 * MAX_BYTES))
    }

    /// Counts bytes that were left off the tape, so that the same records are refused with and without them.
    #[inline(always)]
    pub fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(bytes);
    }

    /// Called for each container at `depth`, and for each item that may take no input.
    #[inline(always)]
    pub fn check(self, depth: usize, tape: &Tape) -> Result<()> {
        if depth >= MAX_DEPTH {
            return Err(Malformed::Depth);
        }
        if tape.size() > self.0 {
            return Err(Malformed::Size);
        }
        Ok(())
    }
}
