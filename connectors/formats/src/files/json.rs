//! Finds where each JSON document ends: a line, an item of an array, or one of several values in a row.

use super::ReadError;
use super::input::Input;
use derivant_doc::{Id, ParseError, Tape};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JsonLayout {
    in_array: bool,
    /// Documents do not keep to one a line, so trying a line first is wasted work.
    free_form: bool,
}

impl JsonLayout {
    pub fn next(&mut self, input: &mut Input, tape: &mut Tape) -> Result<Option<Id>, ReadError> {
        loop {
            match input.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')? {
                None if self.in_array && !input.growing => {
                    return Err(input.unreadable("the array is never closed with `]`: is the file cut short?"));
                }
                None => return Ok(None),
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                Some(_) => break,
            }
            input.skip(1);
        }
        if !self.in_array
            && !self.free_form
            && let Some(end) = memchr::memchr(b'\n', input.rest())
        {
            let line = &input.rest()[..end];
            match tape.parse(line) {
                Ok(id) => {
                    input.take(end);
                    return Ok(Some(id));
                }
                // In a file that is followed, a broken line must not wait for the lines that would complete it.
                Err(error) if input.growing && line.trim_ascii() != b"{" && value_end(line).is_none() => {
                    return Err(refuse(input, end, &error));
                }
                Err(_) => {}
            }
        }
        self.scan(input, tape)
    }

    fn scan(&mut self, input: &mut Input, tape: &mut Tape) -> Result<Option<Id>, ReadError> {
        let end = loop {
            match value_end(input.rest()) {
                Some(end) => break end,
                None if input.fill()? => {}
                None if input.growing => return Ok(None),
                None => break input.rest().len(),
            }
        };
        let (text, after) = input.rest().split_at(end);
        match tape.parse(text) {
            Ok(id) => {
                self.free_form = !matches!(after.first(), None | Some(b'\n' | b'\r'));
                input.take(end);
                Ok(Some(id))
            }
            Err(error) => Err(refuse(input, end, &error)),
        }
    }
}

fn refuse(input: &mut Input, length: usize, error: &ParseError) -> ReadError {
    input.take(length);
    let before = input.taken()[..error.at.min(length)].trim_ascii_end();
    let mut refusal = input.bad_document(match std::str::from_utf8(input.taken()) {
        Ok(_) => error.problem.to_string(),
        Err(_) => super::NOT_UTF8.into(),
    });
    refusal.line += memchr::memchr_iter(b'\n', before).count() as u64;
    refusal
}

/// The length of the value that `text` starts with, by its brackets alone. `None` if it may go on.
/// A broken value ends where the next one plainly starts.
fn value_end(text: &[u8]) -> Option<usize> {
    if !matches!(text.first()?, b'{' | b'[') {
        return memchr::memchr(b'\n', text);
    }
    // A bit for each open container, set for an object.
    let (mut depth, mut objects, mut previous, mut at) = (0usize, 0u128, b':', 0);
    loop {
        let byte = *text.get(at)?;
        match byte {
            b'"' => loop {
                at += 1 + memchr::memchr3(b'"', b'\\', b'\n', text.get(at + 1..)?)?;
                match text[at] {
                    b'"' => break,
                    b'\n' => return Some(at),
                    _ => at += 1,
                }
            },
            b'{' if objects & 1 == 1 && previous != b':' && text[at - 1] == b'\n' => return Some(at - 1),
            b'{' | b'[' => (depth, objects) = (depth + 1, objects << 1 | u128::from(byte == b'{')),
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => (depth, objects) = (depth - 1, objects >> 1),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
        at += 1;
    }
}
