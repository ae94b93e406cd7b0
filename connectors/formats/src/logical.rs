//! JSON forms for what JSON lacks: times, decimals, bytes and 32-bit floats.

use crate::wire::{Malformed, Result};
use base64::Engine;
use bigdecimal::num_bigint::BigInt;
use derivant_doc::Tape;
use derivant_schema::{Shape, Types};
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use std::fmt::{Arguments, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    Date,
    TimeOfDay,
    Utc,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DecimalAs {
    Number,
    String,
}

impl DecimalAs {
    /// What the collection's schema asks for; failing that, a number only if none of this type can be rounded.
    pub fn choose(declared: Option<&Shape>, precision: Option<u64>, scale: i64) -> Self {
        let types = declared.map_or(Types::ANY, |shape| shape.types);
        let exact = scale <= 0 || precision.is_some_and(|digits| digits <= f64::DIGITS.into());
        let number = types.overlaps(Types::NUMBER) && (exact || !types.overlaps(Types::STRING));
        if number { Self::Number } else { Self::String }
    }
}

/// Holds a buffer, so that no value allocates.
#[derive(Default)]
pub struct Speller(String);

impl Speller {
    pub fn format(&mut self, arguments: Arguments<'_>) -> &str {
        self.0.clear();
        // Writing to a string cannot fail.
        _ = self.0.write_fmt(arguments);
        &self.0
    }

    pub fn moment(&mut self, moment: Moment, since_1970: SignedDuration, tape: &mut Tape) -> Result<()> {
        const EPOCH: DateTime = civil::date(1970, 1, 1).at(0, 0, 0, 0);
        let at = EPOCH.checked_add(since_1970).ok().filter(|at| at.year() >= 0).ok_or(Malformed::Range)?;
        tape.string(match moment {
            Moment::Date => self.format(format_args!("{}", at.date())),
            Moment::TimeOfDay if at.date() != EPOCH.date() => return Err(Malformed::Range),
            Moment::TimeOfDay => self.format(format_args!("{}", at.time())),
            Moment::Utc => self.format(format_args!("{at}Z")),
            Moment::Local => self.format(format_args!("{at}")),
        });
        Ok(())
    }

    /// `unscaled` is a big-endian two's complement integer.
    pub fn decimal(&mut self, unscaled: &[u8], scale: i64, form: DecimalAs, tape: &mut Tape) -> Result<()> {
        if unscaled.len() > 512 || scale.unsigned_abs() > 1000 {
            return Err(Malformed::Range);
        }
        let (negative, places) = (unscaled.first().is_some_and(|&byte| byte >= 0x80), scale.max(0) as usize);
        let width = places + 1 + usize::from(negative);
        if unscaled.len() <= 16 {
            let value = unscaled.iter().fold(-i128::from(negative), |value, &byte| value << 8 | i128::from(byte));
            self.format(format_args!("{value:0width$}"));
        } else {
            self.format(format_args!("{:0width$}", BigInt::from_signed_bytes_be(unscaled)));
        }
        if places > 0 {
            self.0.insert(self.0.len() - places, '.');
        } else if self.0 != "0" {
            self.0.extend((scale..0).map(|_| '0'));
        }
        match form {
            DecimalAs::String => tape.string(&self.0),
            DecimalAs::Number => _ = tape.parse(self.0.as_bytes()).map_err(|_| Malformed::Range)?,
        }
        Ok(())
    }

    pub fn bytes(&mut self, bytes: &[u8], tape: &mut Tape) {
        self.0.clear();
        base64::prelude::BASE64_STANDARD.encode_string(bytes, &mut self.0);
        tape.string(&self.0);
    }
}

#[inline]
pub fn double(value: f64, tape: &mut Tape) -> Result<()> {
    tape.float(value).map_err(|_| Malformed::NotFinite)
}

/// By its shortest digits, so that 0.1 stays 0.1.
pub fn float(value: f32, tape: &mut Tape) -> Result<()> {
    double(zmij::Buffer::new().format(value).parse().unwrap_or(f64::NAN), tape)
}
