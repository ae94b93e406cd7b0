//! A CSV cell as a JSON value of its column's type.

use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark};
use derivant_doc::{Kind, Tape};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CellType {
    Text,
    Date,
    DateTime,
    Integer,
    Number,
    Boolean,
    /// An array or an object, written as JSON.
    Json,
    /// No one type is declared: plain numbers, `true` and `false` are themselves, and the rest is text.
    Open,
}

/// How a file writes what could be read in two ways. `None` where that is not known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spelling {
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
}

const AMBIGUOUS_NUMBER: &str = "which could have a decimal or a thousands separator. Write thousands without one, \
    or give `derivant ingest` the option `--decimal point` or `--decimal comma`";
const AMBIGUOUS_DATE: &str = "which could be day first or month first. Write it as YYYY-MM-DD, \
    or give `derivant ingest` the option `--dates day-first` or `--dates month-first`";

impl CellType {
    /// Whether the cell holds no value. Where text is wanted, `NA` and the like are text.
    #[inline]
    pub fn is_blank(self, text: &str) -> bool {
        const BLANKS: [&str; 9] = ["null", "none", "nil", "na", "n/a", "#n/a", "\\n", "-", "—"];
        text.is_empty()
            || !matches!(self, Self::Text | Self::Open)
                && !text.as_bytes()[0].is_ascii_digit()
                && BLANKS.iter().any(|blank| text.eq_ignore_ascii_case(blank))
    }

    /// An error finishes the sentence "the column is X, ...".
    #[inline]
    pub fn append(self, text: &str, spelling: Spelling, tape: &mut Tape) -> Result<(), &'static str> {
        match self {
            Self::Text => tape.string(text),
            Self::Integer | Self::Number => match text.parse() {
                Ok(value) => tape.int(value),
                Err(_) => self.append_number(text, spelling.decimal_mark, tape)?,
            },
            Self::Boolean => {
                let is = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
                let value = is(["true", "t", "yes", "y", "on", "1"]);
                if !value && !is(["false", "f", "no", "n", "off", "0"]) {
                    return Err("but the schema wants a boolean, such as true or false");
                }
                tape.bool(value);
            }
            Self::Date | Self::DateTime => self.append_date(text, spelling.date_order, tape)?,
            Self::Json => match tape.parse(text.as_bytes()).map(|id| tape.get(id).kind()) {
                Ok(Kind::Array | Kind::Object) => {}
                _ => return Err("but the schema wants an array or an object, written as JSON"),
            },
            Self::Open => match open_boolean(text) {
                Some(value) => tape.bool(value),
                None if numbers::is_plain(text) && tape.parse(text.as_bytes()).is_ok() => {}
                None => tape.string(text),
            },
        }
        Ok(())
    }

    fn append_number(self, text: &str, mark: Option<DecimalMark>, tape: &mut Tape) -> Result<(), &'static str> {
        if self == Self::Number && mark == Some(DecimalMark::Point) && numbers::is_plain(text) {
            return tape.parse(text.as_bytes()).map(drop).map_err(|_| "which is too large");
        }
        let read = |mark| numbers::respell(text, mark).filter(|json| self == Self::Number || !json.contains('.'));
        let json = match one_reading(mark, [DecimalMark::Point, DecimalMark::Comma], read) {
            Err(Ambiguous) => return Err(AMBIGUOUS_NUMBER),
            Ok(Some(json)) => json,
            Ok(None) if self == Self::Number => return Err("but the schema wants a number, such as 1234.5"),
            Ok(None) if text.contains("E+") => {
                return Err("which a spreadsheet has rounded. Format the column as text, and save it again");
            }
            Ok(None) => return Err("but the schema wants an integer"),
        };
        tape.parse(json.as_bytes()).map(drop).map_err(|_| "which is too large")
    }

    fn append_date(self, text: &str, order: Option<DateOrder>, tape: &mut Tape) -> Result<(), &'static str> {
        let is_standard = match self {
            Self::Date => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
            _ => {
                let bytes = text.as_bytes();
                let has_offset = matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
                let has_seconds = bytes.get(10) == Some(&b'T') && bytes.get(16) == Some(&b':');
                has_offset && has_seconds && text.parse::<jiff::Timestamp>().is_ok()
            }
        };
        if is_standard {
            tape.string(text);
            return Ok(());
        }
        let respell = if self == Self::Date { dates::respell_date } else { dates::respell_date_time };
        match one_reading(order, [DateOrder::DayFirst, DateOrder::MonthFirst], |order| respell(text, order)) {
            Err(Ambiguous) => return Err(AMBIGUOUS_DATE),
            Ok(Some(standard)) => tape.string(&standard),
            Ok(None) if self == Self::Date => return Err("but the schema wants a date, such as 2024-01-31"),
            Ok(None) => return Err("but the schema wants a date and time, such as 2024-01-31T09:30:00Z"),
        }
        Ok(())
    }
}

#[inline]
pub fn open_boolean(text: &str) -> Option<bool> {
    let value = text.eq_ignore_ascii_case("true");
    (value || text.eq_ignore_ascii_case("false")).then_some(value)
}

struct Ambiguous;

/// Reads by the known convention or, with none known, by whichever fits.
fn one_reading<T>(
    known: Option<T>,
    conventions: [T; 2],
    read: impl Fn(T) -> Option<String>,
) -> Result<Option<String>, Ambiguous> {
    if let Some(known) = known {
        return Ok(read(known));
    }
    match conventions.map(read) {
        [Some(first), Some(second)] if first != second => Err(Ambiguous),
        [first, second] => Ok(first.or(second)),
    }
}
