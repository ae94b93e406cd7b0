//! Avro bytes onto a tape.

use super::schema::{Compiler, Record, Type, Unit};
use crate::logical::{self, Speller};
use crate::registry::Registered;
use crate::wire::{Budget, Bytes, Malformed, Result, text};
use derivant_doc::Tape;
use derivant_schema::Shape;
use jiff::SignedDuration;

pub struct Reader {
    root: Type,
    records: Vec<Record>,
    speller: Speller,
}

impl Reader {
    pub fn new(schema: &Registered, declared: &Shape) -> anyhow::Result<Self> {
        let mut compiler = Compiler::default();
        for (_, text) in &schema.references {
            compiler.compile(&serde_json::from_str(text)?, "", None)?;
        }
        let root = compiler.compile(&serde_json::from_str(&schema.text)?, "", Some(declared))?;
        Ok(Self { root, records: compiler.records, speller: Speller::default() })
    }

    #[inline]
    pub fn read(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<()> {
        // The serializers write a bare `bytes` value with no length before it.
        if let Type::Bytes { size: None } = self.root {
            self.speller.bytes(bytes, tape);
            return Ok(());
        }
        let (records, speller, budget) = (&self.records, &mut self.speller, Budget::new(bytes, tape));
        let mut reading = Reading { bytes: Bytes(bytes), tape, records, speller, budget };
        reading.value(&self.root, 0)?;
        if reading.bytes.0.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }
}

struct Reading<'a> {
    bytes: Bytes<'a>,
    tape: &'a mut Tape,
    records: &'a [Record],
    speller: &'a mut Speller,
    budget: Budget,
}

impl<'a> Reading<'a> {
    /// The commonest types, with no call.
    #[inline(always)]
    fn value(&mut self, mut of: &Type, depth: usize) -> Result<()> {
        while let Type::Union(branches) = of {
            of = self.choose(branches)?;
        }
        match of {
            Type::Null => self.tape.null(),
            Type::Long => self.tape.int(self.bytes.zigzag()?),
            Type::String => self.string()?,
            Type::Record(place) => self.record(*place, depth)?,
            _ => self.other(of, depth)?,
        }
        Ok(())
    }

    fn record(&mut self, place: usize, depth: usize) -> Result<()> {
        self.budget.check(depth, self.tape)?;
        let (fields, open) = (&self.records[place], self.tape.open_object());
        for (name, of) in fields {
            self.tape.name(name);
            self.value(of, depth + 1)?;
        }
        self.tape.close_counted(open, fields.len());
        Ok(())
    }

    fn other(&mut self, of: &Type, depth: usize) -> Result<()> {
        match *of {
            Type::Null | Type::Long | Type::String | Type::Record(_) | Type::Union(_) => self.value(of, depth)?,
            Type::Boolean => match self.bytes.array()? {
                [byte @ (0 | 1)] => self.tape.bool(byte == 1),
                _ => return Err(Malformed::Choice),
            },
            Type::Float => logical::float(f32::from_le_bytes(self.bytes.array()?), self.tape)?,
            Type::Double => logical::double(f64::from_le_bytes(self.bytes.array()?), self.tape)?,
            Type::Bytes { size } => {
                let bytes = self.sized(size)?;
                self.speller.bytes(bytes, self.tape);
            }
            Type::Decimal { size, scale, form } => {
                let unscaled = self.sized(size)?;
                self.speller.decimal(unscaled, scale, form, self.tape)?;
            }
            Type::Moment { moment, unit } => {
                let count = self.bytes.zigzag()?;
                let since_1970 = match unit {
                    Unit::Days => SignedDuration::from_secs(count.saturating_mul(86_400)),
                    Unit::Millis => SignedDuration::from_millis(count),
                    Unit::Micros => SignedDuration::from_micros(count),
                    Unit::Nanos => SignedDuration::from_nanos(count),
                };
                self.speller.moment(moment, since_1970, self.tape)?;
            }
            Type::Uuid => {
                let uuid = uuid::Uuid::from_bytes(self.bytes.array()?);
                self.tape.string(self.speller.format(format_args!("{uuid}")));
            }
            Type::Duration => {
                let mut part = || self.bytes.array().map(u32::from_le_bytes);
                let (months, days, millis) = (part()?, part()?, part()?);
                let (seconds, millis) = (millis / 1000, millis % 1000);
                self.tape.string(self.speller.format(format_args!("P{months}M{days}DT{seconds}.{millis:03}S")));
            }
            Type::Enum(ref symbols) => {
                let symbol = self.choose(symbols)?;
                self.tape.name(symbol);
            }
            Type::Array(ref items) => {
                let open = self.tape.open_array();
                let count = self.blocks(depth, |reading| reading.value(items, depth + 1))?;
                self.tape.close_counted(open, count);
            }
            Type::Map(ref values) => {
                let open = self.tape.open_object();
                self.blocks(depth, |reading| reading.string().and_then(|()| reading.value(values, depth + 1)))?;
                self.tape.close(open);
            }
        }
        Ok(())
    }

    /// Reads each entry of an array or a map, and returns how many there were.
    fn blocks(&mut self, depth: usize, entry: impl Fn(&mut Self) -> Result<()>) -> Result<usize> {
        self.budget.check(depth, self.tape)?;
        let mut total = 0;
        loop {
            let count = self.bytes.zigzag()?;
            if count == 0 {
                return Ok(total);
            }
            // A negative count is followed by the block's size.
            if count < 0 {
                self.bytes.varint()?;
            }
            for _ in 0..count.unsigned_abs() {
                self.budget.check(depth, self.tape)?;
                entry(self)?;
                total += 1;
            }
        }
    }

    #[inline(always)]
    fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T> {
        usize::try_from(self.bytes.zigzag()?).ok().and_then(|index| choices.get(index)).ok_or(Malformed::Choice)
    }

    /// A negative length reads as one too long for any input.
    #[inline(always)]
    fn sized(&mut self, size: Option<u64>) -> Result<&'a [u8]> {
        let size = match size {
            Some(size) => size,
            None => self.bytes.zigzag()? as u64,
        };
        self.bytes.take(size)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<()> {
        let bytes = self.sized(None)?;
        self.tape.string(text(bytes)?);
        Ok(())
    }
}
