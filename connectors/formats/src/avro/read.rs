//! Reads an Avro record straight onto a tape, with no tree of values in between.

use super::schema::{self, AvroType, NamedBranch, RecordFields};
use crate::logical::{self, Speller};
use crate::registry::Registered;
use crate::wire::{Budget, Bytes, Malformed, MalformedField, Result, Trail, text};
use derivant_doc::Tape;
use derivant_schema::Shape;

pub struct Reader {
    root: AvroType,
    records: Vec<RecordFields>,
    /// Set if only some of the root's fields are wanted. It says of each whether it is.
    wanted: Option<Box<[bool]>>,
    speller: Speller,
}

impl Reader {
    /// With `wanted`, the root's other fields are checked and left out.
    pub fn new(schema: &Registered, declared: &Shape, wanted: Option<&[String]>) -> derivant_error::Result<Self> {
        let (root, records) = schema::compile(schema, declared)?;
        let wanted = match (&root, wanted) {
            (AvroType::Record(place), Some(names)) => {
                Some(records[*place].iter().map(|(field, _)| names.iter().any(|name| name == field.as_str())).collect())
            }
            _ => None,
        };
        Ok(Self { root, records, wanted, speller: Speller::default() })
    }

    #[inline]
    pub fn read(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<(), MalformedField> {
        // The serializers write a bare `bytes` value with no length before it.
        if let AvroType::Bytes { size: None } = self.root {
            self.speller.bytes(bytes, tape);
            return Ok(());
        }
        let mut reading = AvroCursor {
            bytes: Bytes(bytes),
            budget: Budget::new(bytes, tape),
            tape,
            records: &self.records,
            speller: &mut self.speller,
            trail: Trail::default(),
        };
        let outcome = match (&self.root, &self.wanted) {
            (AvroType::Record(place), Some(wanted)) => reading.pruned_root(*place, wanted),
            (root, _) => reading.value(root, 0),
        };
        match outcome {
            Ok(()) if reading.bytes.0.is_empty() => Ok(()),
            Ok(()) => Err(reading.trail.finish(Malformed::Trailing)),
            Err(problem) => Err(reading.trail.finish(problem)),
        }
    }
}

/// One record, part-way through.
struct AvroCursor<'a> {
    bytes: Bytes<'a>,
    tape: &'a mut Tape,
    records: &'a [RecordFields],
    speller: &'a mut Speller,
    budget: Budget,
    trail: Trail,
}

impl<'a> AvroCursor<'a> {
    /// Reads the commonest types in line, and leaves the rest to [`Self::rarer_value`].
    #[inline(always)]
    fn value(&mut self, mut of: &AvroType, depth: usize) -> Result<()> {
        while let AvroType::Union(branches) = of {
            of = self.choose(branches, Malformed::Branch)?;
        }
        match of {
            AvroType::Null => self.tape.null(),
            AvroType::Long => self.tape.int(self.bytes.zigzag()?),
            AvroType::String => self.string()?,
            AvroType::Record(place) => self.record(*place, depth)?,
            _ => self.rarer_value(of, depth)?,
        }
        Ok(())
    }

    fn record(&mut self, place: usize, depth: usize) -> Result<()> {
        self.budget.check(depth, self.tape)?;
        let open = self.tape.open_object();
        let count = self.fields(place, depth)?;
        self.tape.close_counted(open, count);
        Ok(())
    }

    fn pruned_root(&mut self, place: usize, wanted: &[bool]) -> Result<()> {
        let open = self.tape.open_object();
        for ((name, of), &is_wanted) in self.records[place].iter().zip(wanted) {
            let outcome = if is_wanted {
                self.tape.name(name);
                self.value(of, 1)
            } else {
                self.budget.spend(Tape::NODE_SIZE + name.as_str().len());
                self.skip_field(of)
            };
            outcome.map_err(|problem| self.trail.within(name.as_str(), problem))?;
        }
        self.tape.close_distinct(open);
        Ok(())
    }

    /// Fails just where reading it would.
    #[inline(always)]
    fn skip_field(&mut self, mut of: &AvroType) -> Result<()> {
        while let AvroType::Union(branches) = of {
            of = self.choose(branches, Malformed::Branch)?;
        }
        let size = match of {
            AvroType::Null => Tape::NODE_SIZE,
            AvroType::Long => self.bytes.varint().map(|_| Tape::NODE_SIZE)?,
            AvroType::String => {
                let bytes = self.sized(None)?;
                if !bytes.is_ascii() {
                    text(bytes)?;
                }
                Tape::NODE_SIZE + bytes.len()
            }
            _ => {
                let (mark, before) = (self.tape.mark(), self.tape.size());
                self.rarer_value(of, 1)?;
                let size = self.tape.size() - before;
                self.tape.truncate(mark);
                size
            }
        };
        self.budget.spend(size);
        Ok(())
    }

    /// Appends a record's fields to the open object, and returns how many there are.
    #[inline(always)]
    fn fields(&mut self, place: usize, depth: usize) -> Result<usize> {
        let fields = &self.records[place];
        for (name, of) in fields {
            self.tape.name(name);
            self.value(of, depth + 1).map_err(|problem| self.trail.within(name.as_str(), problem))?;
        }
        Ok(fields.len())
    }

    /// A record gains a property with the branch's name. Any other value is put beside that name, as `value`.
    fn named_branch(&mut self, branch: &NamedBranch, depth: usize) -> Result<()> {
        self.budget.check(depth, self.tape)?;
        let open = self.tape.open_object();
        self.tape.name(&branch.property);
        self.tape.name(&branch.name);
        if let AvroType::Record(place) = branch.of {
            self.fields(place, depth)?;
        } else {
            self.tape.string("value");
            self.value(&branch.of, depth + 1)?;
        }
        self.tape.close_distinct(open);
        Ok(())
    }

    fn rarer_value(&mut self, of: &AvroType, depth: usize) -> Result<()> {
        match *of {
            AvroType::Null | AvroType::Long | AvroType::String | AvroType::Record(_) | AvroType::Union(_) => {
                self.value(of, depth)?
            }
            AvroType::Boolean => match self.bytes.array()? {
                [byte @ (0 | 1)] => self.tape.bool(byte == 1),
                _ => return Err(Malformed::Boolean),
            },
            AvroType::Float { is_32_bit, names_non_finite } => {
                let value = if is_32_bit {
                    logical::widen(f32::from_le_bytes(self.bytes.array()?))
                } else {
                    f64::from_le_bytes(self.bytes.array()?)
                };
                if names_non_finite {
                    logical::double_or_name(value, self.tape);
                } else {
                    logical::double(value, self.tape)?;
                }
            }
            AvroType::Bytes { size } => {
                let bytes = self.sized(size)?;
                self.speller.bytes(bytes, self.tape);
            }
            AvroType::Decimal { size, scale, form } => {
                let unscaled = self.sized(size)?;
                self.speller.decimal(unscaled, scale, form, self.tape)?;
            }
            AvroType::BigDecimal(form) => {
                let mut content = Bytes(self.sized(None)?);
                let length = content.zigzag()? as u64;
                let unscaled = content.take(length)?;
                self.speller.decimal(unscaled, content.zigzag()?, form, self.tape)?;
            }
            AvroType::VariableScaleDecimal(form) => {
                let scale = self.bytes.zigzag()?;
                let unscaled = self.sized(None)?;
                self.speller.decimal(unscaled, scale, form, self.tape)?;
            }
            AvroType::Time(time) => self.speller.time(time, self.bytes.zigzag()?, self.tape)?,
            AvroType::NamedBranch(ref branch) => self.named_branch(branch, depth)?,
            AvroType::Uuid => {
                let uuid = uuid::Uuid::from_bytes(self.bytes.array()?);
                self.tape.string(self.speller.format(format_args!("{uuid}")));
            }
            AvroType::Duration => {
                let mut part = || self.bytes.array().map(u32::from_le_bytes);
                let months = part()?;
                let days = part()?;
                let millis = part()?;
                let seconds = millis / 1000;
                let millis = millis % 1000;
                self.tape.string(self.speller.format(format_args!("P{months}M{days}DT{seconds}.{millis:03}S")));
            }
            AvroType::Enum(ref symbols) => {
                let symbol = self.choose(symbols, Malformed::Symbol)?;
                self.tape.name(symbol);
            }
            AvroType::Array(ref items) => {
                let open = self.tape.open_array();
                let count = self.blocks(depth, |reading| reading.value(items, depth + 1))?;
                self.tape.close_counted(open, count);
            }
            AvroType::Map(ref values) => {
                let open = self.tape.open_object();
                self.blocks(depth, |reading| {
                    reading.string()?;
                    reading.value(values, depth + 1)
                })?;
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
                entry(self).map_err(|problem| self.trail.within("*", problem))?;
                total += 1;
            }
        }
    }

    #[inline(always)]
    fn choose<'b, T>(&mut self, choices: &'b [T], unknown: Malformed) -> Result<&'b T> {
        usize::try_from(self.bytes.zigzag()?).ok().and_then(|index| choices.get(index)).ok_or(unknown)
    }

    /// Takes `size` bytes, or as many as the record says. A negative length reads as too long for any input.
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
