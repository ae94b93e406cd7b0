//! The value order: null, false, true, numbers by value, strings by bytes, arrays, then objects by sorted properties.

use crate::{Json, Value};
use std::borrow::Cow;
use std::cmp::Ordering;

impl Ord for Value<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.as_i64(), other.as_i64()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => compare(*self, *other),
        }
    }
}

fn compare(left: Value<'_>, right: Value<'_>) -> Ordering {
    match (left.json(), right.json()) {
        (Json::Bool(left), Json::Bool(right)) => left.cmp(&right),
        (Json::String(left), Json::String(right)) => left.cmp(right),
        (Json::Array(left), Json::Array(right)) => left.cmp(right),
        (Json::Object(_), Json::Object(_)) => left.sorted_properties().cmp(&right.sorted_properties()),
        _ => match (left.as_f64(), right.as_f64()) {
            // Past 2^53 unequal integers round to one float, and every float is whole.
            (Some(a), Some(b)) if a == b && a.abs() >= 2f64.powi(53) => {
                let (left, right) = (digits(left), digits(right));
                let by_magnitude = (left.len(), &left).cmp(&(right.len(), &right));
                if a < 0.0 { by_magnitude.reverse() } else { by_magnitude }
            }
            (Some(a), Some(b)) => a.partial_cmp(&b).unwrap_or(Ordering::Equal),
            _ => left.kind().cmp(&right.kind()),
        },
    }
}

fn digits(whole_number: Value<'_>) -> Cow<'_, str> {
    match whole_number.json() {
        Json::BigInt(digits) => digits.into(),
        Json::Float(value) => format!("{value:.0}").into(),
        _ => whole_number.to_string().into(),
    }
}

impl PartialOrd for Value<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.cmp(other).is_eq()
    }
}

impl Eq for Value<'_> {}
