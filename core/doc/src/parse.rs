//! JSON text onto a tape. The text is copied once, and strings without escapes point into that copy.

use crate::name_filter::{NameFilter, NameHash};
use crate::tape::tag;
use crate::{Id, Kind, MAX_BYTES, MAX_DEPTH, Tape, digits, scan};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {at}")]
pub struct ParseError {
    pub problem: ParseErrorKind,
    pub at: usize,
}

/// None of these quotes the input, which may hold values to redact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseErrorKind {
    #[error("not JSON: expected {0}")]
    Expected(&'static str),
    #[error("not JSON: the text ends too soon")]
    Truncated,
    #[error("not JSON: invalid UTF-8")]
    Encoding,
    #[error("the document is nested more than {MAX_DEPTH} deep")]
    Depth,
    #[error("the document is longer than {} MiB", MAX_BYTES >> 20)]
    Size,
}

impl Tape {
    /// Appends the one value that `json` holds. After an error the tape is as it was.
    #[inline]
    pub fn parse(&mut self, json: &[u8]) -> Result<Id, ParseError> {
        self.parse_keeping(json, &NameFilter::ALL)
    }

    /// As [`Tape::parse`], with the same errors. The root may lack the properties that are not `wanted`.
    pub fn parse_keeping(&mut self, json: &[u8], wanted: &NameFilter) -> Result<Id, ParseError> {
        if json.len() > MAX_BYTES {
            return Err(ParseError { problem: ParseErrorKind::Size, at: MAX_BYTES });
        }
        let text = simdutf8::compat::from_utf8(json)
            .map_err(|error| ParseError { problem: ParseErrorKind::Encoding, at: error.valid_up_to() })?;
        let mark = self.mark();
        let id = self.next_id();
        let base = self.text.len();
        self.text.push_str(text);
        let mut parser = Parser { tape: self, text, base, wanted, error: None };
        let end = parser.value(0, 0).map(|end| parser.skip_space(end));
        let error = match end {
            Some(end) if end == json.len() => return Ok(id),
            Some(at) => ParseError { problem: ParseErrorKind::Expected("the end of the document"), at },
            None => parser.error.unwrap_or(ParseError { problem: ParseErrorKind::Truncated, at: json.len() }),
        };
        self.truncate(mark);
        Err(error)
    }

    /// Appends a number from its JSON text, in whichever form keeps its digits. After an error the tape is as it was.
    pub fn number(&mut self, text: &str) -> Result<Id, ParseError> {
        let mark = self.mark();
        let id = self.parse(text.as_bytes())?;
        if self.get(id).kind() != Kind::Number {
            self.truncate(mark);
            return Err(ParseError { problem: ParseErrorKind::Expected("a number"), at: 0 });
        }
        Ok(id)
    }
}

/// Each step takes a position and returns the one after what it read, or `None` with `error` set.
struct Parser<'a> {
    tape: &'a mut Tape,
    text: &'a str,
    /// Where the copy of `text` starts in the tape's.
    base: usize,
    wanted: &'a NameFilter,
    error: Option<ParseError>,
}

impl Parser<'_> {
    /// Zero past the end, which no rule accepts.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    #[cold]
    fn fail<T>(&mut self, problem: ParseErrorKind, at: usize) -> Option<T> {
        let problem = if at >= self.text.len() { ParseErrorKind::Truncated } else { problem };
        self.error = Some(ParseError { problem, at });
        None
    }

    #[inline(always)]
    fn skip_space(&self, mut at: usize) -> usize {
        while self.byte(at) <= b' ' && matches!(self.byte(at), b' ' | b'\n' | b'\r' | b'\t') {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Option<usize> {
        let at = self.skip_space(at);
        match self.byte(at) {
            b'"' => self.string(at + 1),
            b'0'..=b'9' | b'-' => self.number(at),
            b'{' | b'[' if depth == MAX_DEPTH => self.fail(ParseErrorKind::Depth, at),
            b'{' => self.object(at + 1, depth + 1),
            b'[' => self.array(at + 1, depth + 1),
            b't' => self.literal(at, b"true", tag::BOOL, 1),
            b'f' => self.literal(at, b"false", tag::BOOL, 0),
            _ => self.literal(at, b"null", tag::NULL, 0),
        }
    }

    #[inline(always)]
    fn literal(&mut self, at: usize, word: &[u8], tag: u32, bits: u64) -> Option<usize> {
        if self.text.as_bytes().get(at..at + word.len()) != Some(word) {
            return self.fail(ParseErrorKind::Expected("a value"), at);
        }
        self.tape.push(tag, 0, bits);
        Some(at + word.len())
    }

    fn array(&mut self, at: usize, depth: usize) -> Option<usize> {
        let open = self.tape.open_array();
        let mut at = self.skip_space(at);
        let mut count = 0;
        if self.byte(at) != b']' {
            loop {
                at = self.value(at, depth)?;
                at = self.skip_space(at);
                count += 1;
                match self.byte(at) {
                    b',' => at += 1,
                    b']' => break,
                    _ => return self.fail(ParseErrorKind::Expected("`,` or `]`"), at),
                }
            }
        }
        self.tape.close_counted(open, count);
        Some(at + 1)
    }

    fn object(&mut self, at: usize, depth: usize) -> Option<usize> {
        let open = self.tape.open_object();
        let mut at = self.skip_space(at);
        let mut count = 0;
        let wanted = if depth == 1 { self.wanted } else { &NameFilter::ALL };
        // Only if two names have the same hash must the object be searched for repeats.
        let mut seen = NameFilter::default();
        let mut may_repeat = false;
        if self.byte(at) != b'}' {
            loop {
                if self.byte(at) != b'"' {
                    return self.fail(ParseErrorKind::Expected("a quoted name"), at);
                }
                let name_node = self.tape.nodes.len();
                let end = self.string(at + 1)?;
                let hash = NameHash::new(end - at - 2, self.byte(at + 1), self.byte(end - 2));
                // The hash is of the name as spelled, so one with escapes could be any other.
                let is_escaped = self.tape.nodes.last().is_some_and(|name| name.tag != tag::PLAIN);
                at = self.skip_space(end);
                if self.byte(at) != b':' {
                    return self.fail(ParseErrorKind::Expected("`:`"), at);
                }
                at = self.value(at + 1, depth)?;
                at = self.skip_space(at);
                if wanted.may_have(hash) || is_escaped {
                    may_repeat |= seen.may_have(hash) || is_escaped;
                    seen.insert(hash);
                    count += 1;
                } else {
                    self.tape.nodes.truncate(name_node);
                }
                match self.byte(at) {
                    b',' => at = self.skip_space(at + 1),
                    b'}' => break,
                    _ => return self.fail(ParseErrorKind::Expected("`,` or `}`"), at),
                }
            }
        }
        let object = self.tape.close_counted(open, count);
        if may_repeat {
            self.tape.drop_repeated_names(object);
        }
        Some(at + 1)
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Option<usize> {
        let end = scan::next_special(self.text.as_bytes(), start);
        if self.byte(end) != b'"' {
            return self.escaped_string(start, end);
        }
        self.tape.push(tag::PLAIN, end - start, (self.base + start) as u64);
        Some(end + 1)
    }

    /// Appends the string to the tape's text with its escapes resolved. It starts at `from`, and is plain up to `at`.
    #[inline(never)]
    fn escaped_string(&mut self, mut from: usize, mut at: usize) -> Option<usize> {
        let start = self.tape.text.len();
        loop {
            self.tape.text.push_str(&self.text[from..at]);
            match self.byte(at) {
                b'"' => break,
                b'\\' => {
                    let Some((character, length)) = self.escape(at) else {
                        return self.fail(ParseErrorKind::Expected("a valid escape"), at);
                    };
                    self.tape.text.push(character);
                    from = at + length;
                    at = scan::next_special(self.text.as_bytes(), from);
                }
                _ => return self.fail(ParseErrorKind::Expected("control characters to be escaped"), at),
            }
        }
        self.tape.push(tag::STRING, self.tape.text.len() - start, start as u64);
        Some(at + 1)
    }

    /// The character that the backslash at `at` starts, and the bytes that spell it.
    fn escape(&self, at: usize) -> Option<(char, usize)> {
        let character = match self.byte(at + 1) {
            byte @ (b'"' | b'\\' | b'/') => byte.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => {
                let units = [self.code_unit(at)?, self.code_unit(at + 6).unwrap_or(0)];
                let character = char::decode_utf16(units).next()?.ok()?;
                return Some((character, 6 * character.len_utf16()));
            }
        };
        Some((character, 2))
    }

    fn code_unit(&self, at: usize) -> Option<u16> {
        let digits = self.text.get(at..at + 6)?.strip_prefix("\\u")?;
        digits.chars().try_fold(0, |unit, digit| Some(unit << 4 | digit.to_digit(16)? as u16))
    }

    #[inline(always)]
    fn number(&mut self, start: usize) -> Option<usize> {
        let first = start + usize::from(self.byte(start) == b'-');
        let mut at = first;
        let mut magnitude = 0i64;
        while let digit @ b'0'..=b'9' = self.byte(at) {
            magnitude = magnitude.wrapping_mul(10).wrapping_add((digit - b'0').into());
            at += 1;
        }
        if at == first || (self.byte(first) == b'0' && at > first + 1) {
            return self.fail(ParseErrorKind::Expected("a number"), first);
        }
        // Eighteen digits cannot overflow.
        if at - first > 18 || matches!(self.byte(at), b'.' | b'e' | b'E') {
            return self.wide_number(start, at);
        }
        self.tape.int(if first == start { magnitude } else { -magnitude });
        Some(at)
    }

    /// A number with a fraction, an exponent or many digits. Its whole part, up to `whole_end`, is already checked.
    #[inline(never)]
    fn wide_number(&mut self, start: usize, whole_end: usize) -> Option<usize> {
        let mut at = whole_end;
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        let text = &self.text[start..at];
        let place = (self.base + start) as u64;
        if at == whole_end {
            match text.parse() {
                Ok(value) => self.tape.int(value),
                Err(_) => self.tape.push(tag::BIG_INT, text.len(), place),
            }
        } else {
            match digits::ordinary_float(text) {
                Some(value) => self.tape.push(tag::FLOAT, 0, value.to_bits()),
                None => self.tape.push(tag::DECIMAL, text.len(), place),
            }
        }
        Some(at)
    }

    fn digits(&mut self, start: usize) -> Option<usize> {
        match (start..).find(|&at| !self.byte(at).is_ascii_digit()) {
            Some(end) if end > start => Some(end),
            _ => self.fail(ParseErrorKind::Expected("a digit"), start),
        }
    }
}
