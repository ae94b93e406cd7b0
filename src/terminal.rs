//! Standard output carries data; standard error carries everything else, above any progress bars.

use indicatif::MultiProgress;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::LazyLock;

/// Hidden unless standard error is a terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A failure whose details have been shown already.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct Reported;

/// A failure that exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn use_color() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Standard error, for text that must not be drawn over.
pub struct Messages;

impl Write for Messages {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A line on standard error.
pub fn say(line: impl std::fmt::Display) {
    _ = Messages.write(format!("{line}\n").as_bytes());
}

/// Returns the exit status.
pub fn report_failure(error: &anyhow::Error) -> i32 {
    // As with `derivant read ... | head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return 0;
    }
    if !error.is::<Reported>() {
        match derivant_telemetry::is_logging() {
            true => tracing::error!("{error:#}"),
            false => say(format_args!("error: {error:#}")),
        }
    }
    if error.is::<Usage>() { 2 } else { 1 }
}

/// Prints each row as a line of JSON or, in a terminal, all of them as a table.
pub fn print_rows<T: serde::Serialize>(rows: &[T]) -> anyhow::Result<()> {
    let rows: Vec<_> = rows.iter().map(serde_json::to_value).collect::<Result<_, _>>()?;
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        writeln!(out, "{}", table(&rows))?;
    } else {
        rows.iter().try_for_each(|row| writeln!(out, "{row}"))?;
    }
    Ok(())
}

/// A column for each property of any row.
pub fn table(rows: &[serde_json::Value]) -> String {
    let columns: indexmap::IndexSet<_> =
        rows.iter().filter_map(|row| row.as_object()).flat_map(|row| row.keys()).collect();
    let cell = |value: &serde_json::Value| match value {
        serde_json::Value::Null => String::new(),
        // Control characters in data must not reach the terminal.
        serde_json::Value::String(text) => text.replace(|it: char| it.is_control() && it != '\n', "\u{fffd}"),
        other => other.to_string(),
    };
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(columns.iter().map(|name| cell(&name.as_str().into())));
    table.add_rows(rows.iter().map(|row| columns.iter().map(|name| cell(&row[name])).collect::<Vec<_>>()));
    table.trim_fmt()
}
