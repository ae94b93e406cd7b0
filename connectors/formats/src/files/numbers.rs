//! Numbers as people and spreadsheets write them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// The JSON spelling of `text`, if it is a number with this decimal mark.
pub fn respell(text: &str, mark: DecimalMark) -> Option<String> {
    let is_dressing = |character: char| character.is_whitespace() || "$€£¥".contains(character);
    let text = text.trim_matches(is_dressing);
    let in_brackets = text.strip_prefix('(').and_then(|text| text.strip_suffix(')'));
    let negative = in_brackets.or(text.strip_prefix(['-', '−'])).or(text.strip_suffix('-'));
    let text = negative.or(text.strip_prefix('+')).unwrap_or(text).trim_matches(is_dressing);

    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i32>().ok()?)),
        None => (text, None),
    };
    let (point, grouping) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = mantissa.split_once(point).unwrap_or((mantissa, ""));
    let groups: Vec<_> = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’']).collect();
    if let [first, middle @ .., last] = groups.as_slice() {
        // Pairs in the middle are how India groups digits.
        let grouped = (1..=3).contains(&first.len()) && middle.iter().all(|group| matches!(group.len(), 2 | 3));
        if !grouped || last.len() != 3 || first.starts_with('0') {
            return None;
        }
    }
    let whole = groups.concat();
    if whole.len() + fraction.len() == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }

    let mut json = String::from(if negative.is_some() { "-" } else { "" });
    json += Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    if fraction.bytes().any(|digit| digit != b'0') {
        json = format!("{json}.{fraction}");
    }
    Some(exponent.map_or(json.clone(), |exponent| format!("{json}e{exponent}")))
}

/// The only decimal mark with which `text` is a number.
pub fn evidence(text: &str) -> Option<DecimalMark> {
    match (respell(text, DecimalMark::Point), respell(text, DecimalMark::Comma)) {
        (Some(_), None) => Some(DecimalMark::Point),
        (None, Some(_)) => Some(DecimalMark::Comma),
        _ => None,
    }
}

/// Whether `text` is a JSON number that nothing would round and that is unlikely to be a code.
#[inline]
pub fn is_plain(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let fits = whole.len() <= 15 && digits.trim_start_matches(['0', '.']).len() <= 18;
    is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0')) && fits
}
