//! Errors and warnings that point at a place in the user's files.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Debug, PartialEq, Eq)]
pub struct File {
    /// Absolute.
    pub path: PathBuf,
    /// The path as messages show it.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub file: Arc<File>,
    /// In bytes.
    pub range: Range<usize>,
}

impl Span {
    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.file.text.bytes().take(self.range.start).filter(|&byte| byte == b'\n').count() + 1
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.file.name, self.line())
    }
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub is_error: bool,
    pub message: String,
    pub span: Span,
    /// What to do about it, shown at the place.
    pub hint: String,
}

#[derive(Clone, Debug, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn error(&mut self, span: &Span, message: impl Into<String>, hint: impl Into<String>) {
        self.0.push(Diagnostic { is_error: true, message: message.into(), span: span.clone(), hint: hint.into() });
    }

    pub fn warn(&mut self, span: &Span, message: impl Into<String>, hint: impl Into<String>) {
        self.0.push(Diagnostic { is_error: false, message: message.into(), span: span.clone(), hint: hint.into() });
    }

    pub fn errors(&self) -> usize {
        self.0.iter().filter(|diagnostic| diagnostic.is_error).count()
    }
}
