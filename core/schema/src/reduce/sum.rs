//! `sum`: exact on integers and on numbers written as strings; in floating point if either side is a float.

use super::{Step, Stop};
use crate::format;
use crate::validate::kind_of;
use bigdecimal::BigDecimal;
use derivant_doc::{Json, Kind, Tape, Value};

#[inline(always)]
pub(super) fn sum(left: Option<Value<'_>>, right: Value<'_>, out: &mut Tape) -> Step {
    match left.map_or(Some(0), Value::as_i64).zip(right.as_i64()).and_then(|(left, right)| left.checked_add(right)) {
        Some(total) => out.int(total),
        None => sum_any(left, right, out)?,
    }
    Ok(())
}

fn sum_any(left: Option<Value<'_>>, right: Value<'_>, out: &mut Tape) -> Step {
    let terms = || left.into_iter().chain([right]);
    let wrong = |term: &Value| !matches!(term.kind(), Kind::Number | Kind::String);
    if let Some(term) = terms().rfind(wrong) {
        let verb = if wrong(&right) { "is" } else { "was" };
        return Err(Stop::fault(format!("{verb} {}, but `sum` needs a number", kind_of(term))));
    }
    if terms().any(|term| term.kind() == Kind::String) {
        let total = terms().map(decimal).sum::<Option<BigDecimal>>().ok_or_else(|| {
            Stop::fault(format!(
                "has a string that `sum` cannot read as a number of up to {} digits",
                format::MAX_DIGITS
            ))
        })?;
        out.string(&total.normalized().to_plain_string());
    } else if terms().any(|term| matches!(term.json(), Json::Float(_))) {
        let total = terms().filter_map(Value::as_f64).sum();
        out.float(total).map_err(|_| Stop::fault("overflows: its sum is too large for a 64-bit float".into()))?;
    } else {
        let total = terms().try_fold(0i128, |total, term| total.checked_add(integer(term)?));
        let total = total.filter(|total| (i64::MIN.into()..=u64::MAX.into()).contains(total));
        let problem = "overflows: its sum does not fit in 64 bits (a string of `format: integer` has room)";
        out.wide_int(total.ok_or_else(|| Stop::fault(problem.into()))?);
    }
    Ok(())
}

fn integer(term: Value<'_>) -> Option<i128> {
    match term.json() {
        Json::BigInt(digits) => digits.parse().ok(),
        _ => term.as_i64().map(i128::from),
    }
}

fn decimal(term: Value<'_>) -> Option<BigDecimal> {
    term.as_str().map_or_else(|| format::decimal(&term.to_string()), format::decimal)
}
