//! Reads a Protobuf record straight onto a tape, with no tree of values in between.
//!
//! Fields may come in any order and more than once, so a message is first split into occurrences, which are then
//! sorted by field and written.

use super::schema::{self, Cardinality, CompiledFile, FieldType, Form, Message, MessageField};
use crate::logical::{self, Moment, Speller};
use crate::registry::Registered;
use crate::wire::{Budget, Bytes, Malformed, MalformedField, Result, Trail, text, unzigzag};
use derivant_doc::Tape;
use derivant_schema::Shape;
use jiff::SignedDuration;
use std::ops::Range;

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const DELIMITED: u8 = 2;
const GROUP_START: u8 = 3;
const GROUP_END: u8 = 4;
const FIXED_32: u8 = 5;

pub struct Reader {
    schema: CompiledFile,
    /// The indexes in the header of the last record.
    path: Vec<i64>,
    occurrences: Vec<Occurrence>,
    speller: Speller,
}

/// One occurrence of a field. The default is the zero of every scalar type.
#[derive(Clone, Copy, Default)]
struct Occurrence {
    /// The field's place in its message.
    field: usize,
    wire: u8,
    /// A number's bits, or the length of what is delimited.
    bits: u64,
    /// Where it ends in the record.
    end: usize,
}

impl Reader {
    pub fn new(schema: &Registered, declared: &Shape) -> derivant_error::Result<Self> {
        let schema = schema::compile(schema, declared)?;
        Ok(Self { schema, path: Vec::new(), occurrences: Vec::new(), speller: Speller::default() })
    }

    pub fn read(&mut self, record: &[u8], tape: &mut Tape) -> Result<(), MalformedField> {
        let mut body = Bytes(record);
        let root = self.read_header(&mut body).map_err(|problem| Trail::default().finish(problem))?;
        self.occurrences.clear();
        self.occurrences.push(Occurrence { field: 0, wire: DELIMITED, bits: body.0.len() as u64, end: record.len() });
        let mut reading = ProtobufCursor {
            record,
            budget: Budget::new(record, tape),
            tape,
            messages: &self.schema.messages,
            occurrences: &mut self.occurrences,
            speller: &mut self.speller,
            trail: Trail::default(),
        };
        reading.message(root, 0..1, 0).map_err(|problem| reading.trail.finish(problem))
    }

    /// The header is a path of indexes to the record's message. Returns that message's place.
    #[inline]
    fn read_header(&mut self, bytes: &mut Bytes) -> Result<usize> {
        let length = bytes.zigzag()? as u64;
        if length == 0 {
            return self.schema.first_root.ok_or(Malformed::Message);
        }
        self.path.clear();
        for _ in 0..length {
            self.path.push(bytes.zigzag()?);
        }
        self.schema.roots.get(&self.path).copied().ok_or(Malformed::Message)
    }
}

/// One record, part-way through.
struct ProtobufCursor<'a> {
    record: &'a [u8],
    tape: &'a mut Tape,
    messages: &'a [Message],
    /// A stack that holds the occurrences of each open message, outermost first.
    occurrences: &'a mut Vec<Occurrence>,
    speller: &'a mut Speller,
    budget: Budget,
    trail: Trail,
}

impl<'a> ProtobufCursor<'a> {
    /// `parts` are the occurrences that hold the message. Protobuf merges a message that is written in several.
    fn message(&mut self, place: usize, parts: Range<usize>, depth: usize) -> Result<()> {
        self.budget.check(depth, self.tape)?;
        let message = &self.messages[place];
        let own = self.split(message, parts)?;
        let last = |field| self.occurrences[own.clone()].iter().rfind(|occurrence| occurrence.field == field).copied();
        let number = |field| last(field).unwrap_or_default().bits as i64;
        let span = || {
            let nanos = Some(number(1)).filter(|nanos| nanos.unsigned_abs() < 1_000_000_000)?;
            SignedDuration::from_secs(number(0)).checked_add(SignedDuration::from_nanos(nanos))
        };
        match message.form {
            Form::Object => {
                let open = self.tape.open_object();
                let count = self.fields(message, own.clone(), true, depth)?;
                self.tape.close_counted(open, count);
            }
            Form::Inner => {
                if self.fields(message, own.clone(), false, depth)? == 0 {
                    self.tape.null();
                }
            }
            Form::Timestamp => self.speller.moment(Moment::Utc, span().ok_or(Malformed::Range)?, self.tape)?,
            Form::Duration => {
                let span = span().ok_or(Malformed::Range)?;
                let sign = if span.is_negative() { "-" } else { "" };
                let seconds = span.as_secs().unsigned_abs();
                let nanos = span.subsec_nanos().unsigned_abs();
                let digits = self.speller.format(format_args!("{seconds}.{nanos:09}"));
                self.tape.string(&format!("{sign}{}s", digits.trim_end_matches('0').trim_end_matches('.')));
            }
            Form::Date => {
                let [year, month, day] = [0, 1, 2].map(number);
                self.tape.string(self.speller.format(format_args!("{year:04}-{month:02}-{day:02}")));
            }
            Form::Decimal(form) => {
                let unscaled = match last(0) {
                    Some(occurrence) => self.payload(occurrence)?,
                    None => &[],
                };
                let scale = number(2);
                self.speller.decimal(unscaled, scale, form, self.tape)?;
            }
        }
        self.occurrences.truncate(own.start);
        Ok(())
    }

    /// Pushes the occurrences of known fields, sorted by field.
    fn split(&mut self, message: &Message, parts: Range<usize>) -> Result<Range<usize>> {
        let start = self.occurrences.len();
        for part in parts {
            let part = self.occurrences[part];
            let mut bytes = Bytes(self.payload(part)?);
            while !bytes.0.is_empty() {
                let tag = bytes.varint()?;
                let wire = (tag & 7) as u8;
                let occurrence = if wire == GROUP_START {
                    // A group is a message that is marked at both ends, in place of a length.
                    let start = part.end - bytes.0.len();
                    let length = skip_group(&mut bytes)?;
                    Occurrence { field: 0, wire: DELIMITED, bits: length as u64, end: start + length }
                } else {
                    let bits = bits(&mut bytes, wire)?;
                    Occurrence { field: 0, wire, bits, end: part.end - bytes.0.len() }
                };
                if let Ok(field) = message.fields.binary_search_by_key(&(tag >> 3), |field| field.number) {
                    self.occurrences.push(Occurrence { field, ..occurrence });
                }
            }
        }
        self.occurrences[start..].sort_unstable_by_key(|occurrence| (occurrence.field, occurrence.end));
        Ok(start..self.occurrences.len())
    }

    /// Writes each field that has a value, and returns how many do.
    fn fields(&mut self, message: &Message, own: Range<usize>, named: bool, depth: usize) -> Result<usize> {
        let mut at = own.start;
        let mut count = 0;
        for (place, field) in message.fields.iter().enumerate() {
            let found = self.occurrences[at..own.end].iter().take_while(|occurrence| occurrence.field == place).count();
            let occurrences = at..at + found;
            at = occurrences.end;
            if field.count == Cardinality::Optional
                && (occurrences.is_empty() || self.is_displaced(message, &own, at - 1))
            {
                continue;
            }
            if named {
                self.tape.name(&field.name);
            }
            if let Err(problem) = self.field(field, occurrences, depth + 1) {
                return Err(if named { self.trail.within(field.name.as_str(), problem) } else { problem });
            }
            count += 1;
        }
        Ok(count)
    }

    /// Of a `oneof`'s fields, only the last written counts.
    fn is_displaced(&self, message: &Message, own: &Range<usize>, occurrence: usize) -> bool {
        let oneof = |occurrence: &Occurrence| message.fields[occurrence.field].oneof;
        let occurrence = &self.occurrences[occurrence];
        let is_later = |other: &Occurrence| other.end > occurrence.end && oneof(other) == oneof(occurrence);
        oneof(occurrence).is_some() && self.occurrences[own.clone()].iter().any(is_later)
    }

    fn field(&mut self, field: &MessageField, occurrences: Range<usize>, depth: usize) -> Result<()> {
        match (field.count, &field.of) {
            (Cardinality::Map, &FieldType::Message(place)) => {
                self.map(&self.messages[place], occurrences, depth).map_err(|problem| self.trail.within("*", problem))
            }
            (Cardinality::List, of) => {
                self.list(of, occurrences, depth).map_err(|problem| self.trail.within("*", problem))
            }
            (_, &FieldType::Message(place)) => self.message(place, occurrences, depth),
            (_, of) => self.scalar(of, self.occurrences[occurrences].last().copied()),
        }
    }

    fn list(&mut self, of: &FieldType, occurrences: Range<usize>, depth: usize) -> Result<()> {
        self.budget.check(depth, self.tape)?;
        let open = self.tape.open_array();
        for at in occurrences {
            let occurrence = self.occurrences[at];
            let wire = wire_type(of);
            match *of {
                FieldType::Message(place) => self.message(place, at..at + 1, depth + 1)?,
                _ if occurrence.wire == DELIMITED && wire != DELIMITED => {
                    let mut packed = Bytes(self.payload(occurrence)?);
                    while !packed.0.is_empty() {
                        self.budget.check(depth, self.tape)?;
                        self.scalar(of, Some(Occurrence { wire, bits: bits(&mut packed, wire)?, ..occurrence }))?;
                    }
                }
                _ => self.scalar(of, Some(occurrence))?,
            }
        }
        self.tape.close_distinct(open);
        Ok(())
    }

    fn map(&mut self, pair: &Message, occurrences: Range<usize>, depth: usize) -> Result<()> {
        self.budget.check(depth, self.tape)?;
        let [key, value] = &*pair.fields else { return Err(Malformed::Message) };
        let open = self.tape.open_object();
        for at in occurrences {
            let own = self.split(pair, at..at + 1)?;
            let middle = own.start + self.occurrences[own.clone()].partition_point(|occurrence| occurrence.field == 0);
            let mark = self.tape.mark();
            let name = self.tape.next_id();
            self.field(key, own.start..middle, depth + 1)?;
            // JSON's names are strings, so a key of another type is written again as text.
            if !matches!(key.of, FieldType::String) {
                let name = self.speller.format(format_args!("{}", self.tape.get(name)));
                self.tape.truncate(mark);
                self.tape.string(name);
            }
            self.field(value, middle..own.end, depth + 1)?;
            self.occurrences.truncate(own.start);
        }
        self.tape.close(open);
        Ok(())
    }

    fn scalar(&mut self, of: &FieldType, occurrence: Option<Occurrence>) -> Result<()> {
        let occurrence = occurrence.unwrap_or(Occurrence { wire: wire_type(of), ..Occurrence::default() });
        if occurrence.wire != wire_type(of) {
            return Err(Malformed::WireType);
        }
        match *of {
            FieldType::Double => logical::double(f64::from_bits(occurrence.bits), self.tape)?,
            FieldType::Float => logical::double(logical::widen(f32::from_bits(occurrence.bits as u32)), self.tape)?,
            FieldType::Signed { bits, .. } => self.tape.int((occurrence.bits << (64 - bits)) as i64 >> (64 - bits)),
            FieldType::Unsigned { bits, .. } => self.tape.wide_int((occurrence.bits & u64::MAX >> (64 - bits)).into()),
            FieldType::Zigzag => self.tape.int(unzigzag(occurrence.bits)),
            FieldType::Bool => self.tape.bool(occurrence.bits != 0),
            FieldType::String => self.tape.string(text(self.payload(occurrence)?)?),
            FieldType::Bytes => self.speller.bytes(self.payload(occurrence)?, self.tape),
            FieldType::Null | FieldType::Message(_) => self.tape.null(),
            FieldType::Enum(ref symbols) => {
                match symbols.binary_search_by_key(&(occurrence.bits as i32), |(number, _)| *number) {
                    Ok(place) => self.tape.name(&symbols[place].1),
                    Err(_) => self.tape.int((occurrence.bits as i32).into()),
                }
            }
        }
        Ok(())
    }

    fn payload(&self, occurrence: Occurrence) -> Result<&'a [u8]> {
        if occurrence.wire != DELIMITED {
            return Err(Malformed::WireType);
        }
        Ok(&self.record[occurrence.end - occurrence.bits as usize..occurrence.end])
    }
}

/// Moves past the mark that ends a group, and returns the length of what lay before that mark.
#[cold]
fn skip_group(bytes: &mut Bytes) -> Result<usize> {
    let available = bytes.0.len();
    let mut open_groups = 1_usize;
    loop {
        let length = available - bytes.0.len();
        match (bytes.varint()? & 7) as u8 {
            GROUP_START => open_groups += 1,
            GROUP_END if open_groups == 1 => return Ok(length),
            GROUP_END => open_groups -= 1,
            wire => {
                bits(bytes, wire)?;
            }
        }
    }
}

/// Moves past one value, and returns what [`Occurrence::bits`] holds for it.
#[inline(always)]
fn bits(bytes: &mut Bytes, wire: u8) -> Result<u64> {
    match wire {
        VARINT => bytes.varint(),
        FIXED_64 => bytes.array().map(u64::from_le_bytes),
        FIXED_32 => bytes.array().map(|array| u32::from_le_bytes(array).into()),
        DELIMITED => bytes.varint().and_then(|length| bytes.take(length).map(|_| length)),
        _ => Err(Malformed::WireType),
    }
}

fn wire_type(of: &FieldType) -> u8 {
    match of {
        FieldType::Float
        | FieldType::Signed { bits: 32, fixed: true }
        | FieldType::Unsigned { bits: 32, fixed: true } => FIXED_32,
        FieldType::Double | FieldType::Signed { fixed: true, .. } | FieldType::Unsigned { fixed: true, .. } => FIXED_64,
        FieldType::String | FieldType::Bytes | FieldType::Message(_) => DELIMITED,
        _ => VARINT,
    }
}
