//! What can be wrong with a schema, a document or a reduction.

use std::fmt;

/// A fault in a schema, or a warning about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SchemaError {
    /// A JSON pointer into the bundle.
    pub pointer: String,
    pub message: String,
    pub hint: Option<String>,
}

impl SchemaError {
    pub(crate) fn new(pointer: impl Into<String>, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), message: message.into(), hint: Some(hint.into()) }
    }
}

/// Why a document fails its schema. It holds no redacted value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {problem}", Place(pointer))]
pub struct Invalid {
    /// A JSON pointer into the document.
    pub pointer: String,
    pub problem: String,
}

/// Why two values cannot be reduced. It holds no value at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {problem}", Place(pointer))]
pub struct ReduceError {
    /// A JSON pointer into the later document.
    pub pointer: String,
    pub problem: String,
}

/// A location in a document, as a sentence names it.
pub(crate) struct Place<'a>(pub &'a str);

impl fmt::Display for Place<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            "" => formatter.write_str("the document"),
            pointer => formatter.write_str(&shorten(pointer, 200).replace(char::is_control, "\u{fffd}")),
        }
    }
}

pub(crate) fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The JSON pointer `parent`, one step further.
pub(crate) fn below(parent: &str, name: &str) -> String {
    format!("{parent}{}", derivant_doc::Pointer::from_names([name]))
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let most = (name.chars().count() / 3).clamp(1, 8);
    let close = candidates.into_iter().filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 * most);
    let scored = close.map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate));
    scored.filter(|(distance, _)| *distance <= most).min_by_key(|(distance, _)| *distance).map(|(_, found)| found)
}

/// "did you mean", or else `otherwise`.
pub(crate) fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    nearest(name, candidates).map_or_else(|| otherwise.into(), |found| format!("did you mean `{found}`?"))
}
