//! Records that start with a byte order mark, as many Windows programs write them.

use derivant_doc::{Id, NameFilter, Tape};
use derivant_task::Undecoded;
use std::borrow::Cow;

/// The bytes as UTF-8 with no mark. Bytes that have none are given as they are.
#[inline]
pub fn without_mark(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Undecoded> {
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => Ok(Cow::Borrowed(rest)),
        [0xFF, 0xFE, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => Ok(Cow::Borrowed(bytes)),
    }
}

#[cold]
fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, [u8]>, Undecoded> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    match text {
        Ok(text) if odd_byte.is_empty() => Ok(Cow::Owned(text.into_bytes())),
        _ => Err(Undecoded::Bad("it starts with the byte order mark of UTF-16, but is not UTF-16".into())),
    }
}

/// Appends the JSON value that the bytes hold.
#[inline]
pub fn parse_json(bytes: &[u8], tape: &mut Tape) -> Result<Id, Undecoded> {
    parse_json_keeping(bytes, &NameFilter::ALL, tape)
}

#[inline]
pub fn parse_json_keeping(bytes: &[u8], wanted: &NameFilter, tape: &mut Tape) -> Result<Id, Undecoded> {
    // A mark is not JSON, so only text that fails need be looked at for one.
    tape.parse_keeping(bytes, wanted).or_else(|_| parse_again(bytes, tape))
}

#[cold]
fn parse_again(bytes: &[u8], tape: &mut Tape) -> Result<Id, Undecoded> {
    tape.parse(&without_mark(bytes)?).map_err(|error| Undecoded::Bad(error.to_string()))
}
