//! SQLite's math functions. Its own need a compile flag that not every way of building Derivant can pass.

use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Value, ValueRef};

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

/// These leave an integer as it is.
const ROUNDING: [(&str, Unary); 4] =
    [("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];
#[rustfmt::skip]
const UNARY: [(&str, Unary); 20] = [
    ("sin", f64::sin), ("cos", f64::cos), ("tan", f64::tan), ("asin", f64::asin), ("acos", f64::acos),
    ("atan", f64::atan), ("sinh", f64::sinh), ("cosh", f64::cosh), ("tanh", f64::tanh), ("asinh", f64::asinh),
    ("acosh", f64::acosh), ("atanh", f64::atanh), ("degrees", f64::to_degrees), ("radians", f64::to_radians),
    ("exp", f64::exp), ("sqrt", f64::sqrt), ("ln", |x| positive(x).ln()), ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()), ("log2", |x| positive(x).log2()),
];
const BINARY: [(&str, Binary); 5] = [
    ("atan2", f64::atan2),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
];

/// SQLite turns a NaN into NULL, which is the result outside a function's domain.
pub fn register(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC | FunctionFlags::SQLITE_INNOCUOUS;
    for (name, round) in ROUNDING {
        connection.create_scalar_function(name, 1, flags, move |call| match call.get_raw(0) {
            ValueRef::Integer(whole) => Ok(Value::Integer(whole)),
            _ => Ok(number(call, 0).map(round).into()),
        })?;
    }
    for (name, apply) in UNARY {
        connection.create_scalar_function(name, 1, flags, move |call| Ok(number(call, 0).map(apply)))?;
    }
    for (name, apply) in BINARY {
        connection.create_scalar_function(name, 2, flags, move |call| {
            Ok(number(call, 0).zip(number(call, 1)).map(|(x, y)| apply(x, y)))
        })?;
    }
    connection.create_scalar_function("pi", 0, flags, |_| Ok(std::f64::consts::PI))
}

fn number(call: &Context<'_>, index: usize) -> Option<f64> {
    match call.get_raw(index) {
        ValueRef::Integer(value) => Some(value as f64),
        ValueRef::Real(value) => Some(value),
        other => other.as_str().ok()?.trim().parse().ok().filter(|value: &f64| value.is_finite()),
    }
}

fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}
