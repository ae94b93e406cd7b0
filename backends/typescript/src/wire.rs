//! How values cross into JavaScript and back: many at a time, as one array of numbers and one string.
//!
//! Each value starts with a word, `payload * 8 + tag`. Strings lie one after another in the text, and their lengths
//! are in UTF-16 units. Property names are sent once: going in, an object refers to a list of names, its shape, for
//! which JavaScript compiles a constructor; coming out, each name is a number. `guest/reader.ts` and
//! `guest/writer.ts` are the other side.

use crate::decimals::is_inexact;
use crate::reads::{MOST_NAMES, Reads};
use derivant_doc::{Id, Json, Name, Tape, Value, same_name};
use smallvec::SmallVec;

/// The payload is 0 for null, 1 for false and 2 for true.
const CONSTANT: usize = 0;
/// The next word is the number.
const NUMBER: usize = 1;
const STRING: usize = 2;
/// A string of digits.
const BIG_INT: usize = 3;
/// The payload counts the items that follow.
const ARRAY: usize = 4;
/// The payload counts the pairs of name and value that follow.
const OBJECT: usize = 5;
/// Going in, a shape, followed by the object's values. Coming out, a name.
const KNOWN: usize = 6;

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// A list of names, as its last name and the shape before that. Shape 0 is empty.
#[derive(Default)]
struct Shape {
    name: Box<str>,
    parent: usize,
    /// The child that was taken last, and so most likely comes next; 0 for none.
    likely: usize,
    children: foldhash::HashMap<Box<str>, usize>,
}

/// Objects that are used as maps have no end of shapes. Past these limits, names are sent with each object.
const MAX_SHAPES: usize = 8192;
const MAX_PROPERTIES: usize = 127;
const MAX_NAME_BYTES: usize = 128;

/// A message for JavaScript.
pub struct Encoder {
    pub words: Vec<f64>,
    pub text: String,
    shapes: Vec<Shape>,
    has_inexact: bool,
}

impl Encoder {
    pub fn new() -> Self {
        Self { words: Vec::new(), text: String::new(), shapes: vec![Shape::default()], has_inexact: false }
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.text.clear();
    }

    /// Whether a number that JavaScript would not give back as it was has been added since the last time of asking.
    #[inline]
    pub fn take_inexact(&mut self) -> bool {
        std::mem::take(&mut self.has_inexact)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.words[..]) + self.text.len()
    }

    #[inline]
    fn word(&mut self, tag: usize, payload: usize) {
        self.words.push(f64::from((payload * 8 + tag) as u32));
    }

    #[inline]
    pub fn number(&mut self, number: f64) {
        self.words.extend([NUMBER as f64, number]);
    }

    #[inline]
    fn string(&mut self, tag: usize, text: &str) {
        self.word(tag, if text.is_ascii() { text.len() } else { text.encode_utf16().count() });
        self.text.push_str(text);
    }

    #[inline(always)]
    pub fn value(&mut self, value: Value<'_>) {
        match value.json() {
            Json::Int(number) if number.unsigned_abs() <= MAX_SAFE_INTEGER => self.number(number as f64),
            Json::Float(number) => {
                self.has_inexact |= is_inexact(value, number);
                self.number(number);
            }
            Json::String(text) => self.string(STRING, text),
            _ => self.other(value),
        }
    }

    fn other(&mut self, value: Value<'_>) {
        match value.json() {
            Json::Object(properties) => self.object(properties),
            Json::Array(items) => {
                self.word(ARRAY, items.len());
                items.for_each(|item| self.value(item));
            }
            Json::Null => self.word(CONSTANT, 0),
            Json::Bool(value) => self.word(CONSTANT, 1 + usize::from(value)),
            _ => self.string(BIG_INT, &value.to_string()),
        }
    }

    /// Leaves out what the function that gets the document does not read.
    #[inline]
    pub fn document(&mut self, doc: Value<'_>, reads: Option<&Reads>) {
        let Some(Reads::Properties(names)) = reads else { return self.value(doc) };
        let mut found = SmallVec::<[_; MOST_NAMES]>::new();
        for name in names {
            if let Some(value) = doc.get(name) {
                found.push((name.as_str(), value));
            }
        }
        self.object(found.iter().copied());
    }

    #[inline]
    fn object<'a>(&mut self, properties: impl ExactSizeIterator<Item = (&'a str, Value<'a>)> + Clone) {
        let shape = self.shape(properties.clone());
        self.word(shape.map_or(OBJECT, |_| KNOWN), shape.unwrap_or(properties.len()));
        for (name, child) in properties {
            if shape.is_none() {
                self.string(STRING, name);
            }
            self.value(child);
        }
    }

    #[inline]
    fn shape<'a>(&mut self, mut properties: impl ExactSizeIterator<Item = (&'a str, Value<'a>)>) -> Option<usize> {
        if properties.len() > MAX_PROPERTIES {
            return None;
        }
        properties.try_fold(0, |parent, (name, _)| match self.shapes[parent].likely {
            likely if likely != 0 && same_name(&self.shapes[likely].name, name) => Some(likely),
            _ => self.unlikely_shape(parent, name),
        })
    }

    fn unlikely_shape(&mut self, parent: usize, name: &str) -> Option<usize> {
        let next = self.shapes.len();
        let child = match self.shapes[parent].children.get(name) {
            Some(&child) => child,
            None if next == MAX_SHAPES || name.len() > MAX_NAME_BYTES => return None,
            None => {
                self.shapes[parent].children.insert(name.into(), next);
                self.shapes.push(Shape { name: name.into(), parent, ..Shape::default() });
                next
            }
        };
        self.shapes[parent].likely = child;
        Some(child)
    }

    pub fn names_of(&self, mut shape: usize) -> Vec<String> {
        let mut names = Vec::new();
        while let Some(Shape { name, parent, .. }) = self.shapes.get(shape).filter(|_| shape != 0) {
            names.push(name.to_string());
            shape = *parent;
        }
        names.reverse();
        names
    }
}

/// A message from JavaScript. A lambda can tamper with the built-ins that wrote it, so nothing here trusts it.
pub struct Decoder<'a> {
    words: std::slice::Iter<'a, f64>,
    text: &'a str,
    is_ascii: bool,
    names: &'a [Name],
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(words: &'a [f64], text: &'a str, names: &'a [Name]) -> Self {
        Self { words: words.iter(), text, is_ascii: text.is_ascii(), names }
    }

    /// `None` at the end.
    #[inline]
    pub fn word(&mut self) -> Option<usize> {
        self.words.next().map(|&word| word as u32 as usize)
    }

    #[inline]
    fn string(&mut self, units: usize) -> Option<&'a str> {
        let bytes = if self.is_ascii { units } else { self.bytes_of(units)? };
        let (string, rest) = self.text.split_at_checked(bytes)?;
        self.text = rest;
        Some(string)
    }

    fn bytes_of(&self, units: usize) -> Option<usize> {
        let mut characters = self.text.char_indices();
        let mut taken = 0;
        while taken < units {
            taken += characters.next()?.1.len_utf16();
        }
        Some(characters.offset())
    }

    /// `None` if the message is malformed.
    #[inline]
    pub fn value(&mut self, tape: &mut Tape) -> Option<Id> {
        let id = tape.next_id();
        self.child(tape, 0).map(|()| id)
    }

    #[inline(always)]
    fn child(&mut self, tape: &mut Tape, depth: usize) -> Option<()> {
        let word = self.word()?;
        match (word % 8, word / 8) {
            (NUMBER, _) => match *self.words.next()? {
                number if number as i64 as f64 == number && number.abs() <= MAX_SAFE_INTEGER as f64 => {
                    tape.int(number as i64);
                }
                number => tape.float(number).ok()?,
            },
            (STRING, units) => tape.string(self.string(units)?),
            (tag, payload) => self.other(tag, payload, tape, depth)?,
        }
        Some(())
    }

    fn other(&mut self, tag: usize, payload: usize, tape: &mut Tape, depth: usize) -> Option<()> {
        match tag {
            CONSTANT if payload == 0 => tape.null(),
            CONSTANT => tape.bool(payload == 2),
            BIG_INT => {
                tape.number(self.string(payload)?).ok()?;
            }
            ARRAY if depth < derivant_doc::MAX_DEPTH => {
                let open = tape.open_array();
                (0..payload).try_for_each(|_| self.child(tape, depth + 1))?;
                tape.close_counted(open, payload);
            }
            OBJECT if depth < derivant_doc::MAX_DEPTH => {
                let open = tape.open_object();
                for _ in 0..payload {
                    let word = self.word()?;
                    match word % 8 {
                        KNOWN => tape.name(self.names.get(word / 8)?),
                        _ => tape.string(self.string(word / 8)?),
                    }
                    self.child(tape, depth + 1)?;
                }
                tape.close_counted(open, payload);
            }
            _ => return None,
        }
        Some(())
    }
}
