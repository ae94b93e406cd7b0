//! The storage of documents, and the calls that append to it.
//!
//! Each value is one 16-byte node, in the order of the JSON text. A container's node says how many nodes it spans, so
//! a reader skips it in one step. The text of strings and of long numbers is in a second buffer.

use crate::repeats::has_repeated_names;
use crate::{Value, scan};
use bytemuck::{Pod, Zeroable};

/// Text up to this length is copied as a whole chunk of this size, and the excess is then cut off. A copy of fixed size
/// compiles to one instruction, where any other calls `memcpy`.
pub(crate) const SHORT: usize = 16;

/// What a node is. A container is followed by its children; an object's are names and values in turn.
pub(crate) mod tag {
    pub const NULL: u32 = 0;
    pub const BOOL: u32 = 1;
    pub const INT: u32 = 2;
    pub const FLOAT: u32 = 3;
    /// An integer outside the range of `i64`, as text.
    pub const BIG_INT: u32 = 4;
    /// A number with a fraction or an exponent that has more digits than a float, as text.
    pub const DECIMAL: u32 = 5;
    /// A string known to need no escapes, so that writing it is a copy.
    pub const PLAIN: u32 = 6;
    pub const STRING: u32 = 7;
    pub const ARRAY: u32 = 8;
    pub const OBJECT: u32 = 9;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Node {
    pub tag: u32,
    /// Bytes of text, or children of a container.
    pub len: u32,
    /// A scalar's bits, where text starts, or the nodes in a container, its own included.
    pub bits: u64,
}

impl Node {
    #[inline]
    pub fn has_text(&self) -> bool {
        (tag::BIG_INT..=tag::STRING).contains(&self.tag)
    }

    /// How many nodes the value takes, this one included.
    #[inline]
    pub fn span(&self) -> usize {
        if self.tag >= tag::ARRAY { self.bits as usize } else { 1 }
    }

    /// `text` is that of its tape.
    #[inline(always)]
    pub fn spells(&self, name: &str, text: &[u8]) -> bool {
        self.len as usize == name.len() && scan::same(&text[self.text_range()], name.as_bytes())
    }

    #[inline]
    pub fn text_range(&self) -> std::ops::Range<usize> {
        self.bits as usize..self.bits as usize + self.len as usize
    }
}

/// Where a value starts on its tape.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Id(pub(crate) u32);

/// The length of a tape, to go back to.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    nodes: usize,
    text: usize,
}

/// A container whose children are still being appended.
#[must_use]
pub struct Open(usize);

/// A property name that is appended often, scanned for escapes once.
#[derive(Clone, Debug)]
pub struct Name {
    /// Padded to at least [`SHORT`] bytes.
    text: Box<str>,
    len: usize,
    tag: u32,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let plain = scan::next_special(text.as_bytes(), 0) == text.len();
        let padded = text.to_owned() + &" ".repeat(SHORT.saturating_sub(text.len()));
        Self { text: padded.into(), len: text.len(), tag: if plain { tag::PLAIN } else { tag::STRING } }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text[..self.len]
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a JSON number")]
pub struct NotFinite(pub f64);

/// Any number of documents. Each appending call adds one value: a document of its own, or the next child of the
/// innermost open container. In an object, append a string for the name before each value.
///
/// ```
/// use derivant_doc::Tape;
///
/// let mut input = Tape::default();
/// let order = input.parse(br#"{"id": 7, "price": 1234567890123456.78}"#).unwrap();
///
/// let mut output = Tape::default();
/// let object = output.open_object();
/// output.string("paid");
/// output.copy(input.get(order).get("price").unwrap());
/// let receipt = output.close(object);
/// assert_eq!(output.get(receipt).to_string(), r#"{"paid":1234567890123456.78}"#);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Tape {
    pub(crate) nodes: Vec<Node>,
    pub(crate) text: String,
}

impl Tape {
    /// What a value or a name adds to [`Tape::size`], apart from its text.
    pub const NODE_SIZE: usize = size_of::<Node>();

    pub fn with_capacity(nodes: usize, text: usize) -> Self {
        Self { nodes: Vec::with_capacity(nodes), text: String::with_capacity(text) }
    }

    #[inline]
    pub fn get(&self, id: Id) -> Value<'_> {
        Value { tape: self, at: id.0 as usize }
    }

    /// The id that the next value appended will have.
    #[inline]
    pub fn next_id(&self) -> Id {
        Id(self.nodes.len() as u32)
    }

    /// Bytes in use.
    #[inline]
    pub fn size(&self) -> usize {
        self.nodes.len() * Self::NODE_SIZE + self.text.len()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.text.clear();
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { nodes: self.nodes.len(), text: self.text.len() }
    }

    #[inline]
    pub fn truncate(&mut self, mark: Mark) {
        self.nodes.truncate(mark.nodes);
        self.text.truncate(mark.text);
    }

    #[inline]
    pub(crate) fn push(&mut self, tag: u32, len: usize, bits: u64) {
        self.nodes.push(Node { tag, len: len as u32, bits });
    }

    #[inline]
    fn push_text(&mut self, tag: u32, text: &str) {
        self.push(tag, text.len(), self.text.len() as u64);
        self.text.push_str(text);
    }

    /// Appends a node for `text[part]`. It takes the whole text so that a short part can be copied as a chunk.
    #[inline(always)]
    fn push_part(&mut self, tag: u32, text: &str, part: std::ops::Range<usize>) {
        let start = self.text.len();
        self.push(tag, part.len(), start as u64);
        match text.get(part.start..part.start + SHORT).filter(|_| part.len() <= SHORT) {
            Some(chunk) => {
                self.text.push_str(chunk);
                self.text.truncate(start + part.len());
            }
            None => self.text.push_str(&text[part]),
        }
    }

    #[inline]
    pub fn null(&mut self) {
        self.push(tag::NULL, 0, 0);
    }

    #[inline]
    pub fn bool(&mut self, value: bool) {
        self.push(tag::BOOL, 0, value.into());
    }

    #[inline]
    pub fn int(&mut self, value: i64) {
        self.push(tag::INT, 0, value as u64);
    }

    /// For an integer wider still, give its digits to [`Tape::number`].
    pub fn wide_int(&mut self, value: i128) {
        match i64::try_from(value) {
            Ok(value) => self.int(value),
            Err(_) => self.push_text(tag::BIG_INT, itoa::Buffer::new().format(value)),
        }
    }

    #[inline]
    pub fn float(&mut self, value: f64) -> Result<(), NotFinite> {
        if !value.is_finite() {
            return Err(NotFinite(value));
        }
        self.push(tag::FLOAT, 0, value.to_bits());
        Ok(())
    }

    #[inline]
    pub fn string(&mut self, value: &str) {
        self.push_text(tag::STRING, value);
    }

    #[inline]
    pub fn name(&mut self, name: &Name) {
        self.push_part(name.tag, &name.text, 0..name.len);
    }

    /// Appends the name of a property on another tape, given its value.
    #[inline(always)]
    pub fn name_of(&mut self, property: Value<'_>) {
        let name = &property.tape.nodes[property.at - 1];
        self.push_part(name.tag, &property.tape.text, name.text_range());
    }

    /// Appends a value from another tape.
    #[inline]
    pub fn copy(&mut self, value: Value<'_>) -> Id {
        let id = self.next_id();
        for node in value.nodes() {
            if node.has_text() {
                self.push_part(node.tag, &value.tape.text, node.text_range());
            } else {
                self.nodes.push(*node);
            }
        }
        id
    }

    #[inline]
    pub fn open_array(&mut self) -> Open {
        self.push(tag::ARRAY, 0, 0);
        Open(self.nodes.len() - 1)
    }

    #[inline]
    pub fn open_object(&mut self) -> Open {
        self.push(tag::OBJECT, 0, 0);
        Open(self.nodes.len() - 1)
    }

    /// Ends a container. Of an object's equal names the last value wins, in the place of the first.
    #[inline]
    pub fn close(&mut self, open: Open) -> Id {
        let id = self.close_distinct(open);
        if self.nodes[id.0 as usize].tag == tag::OBJECT {
            self.drop_repeated_names(id);
        }
        id
    }

    /// Ends an array, or an object whose names the caller knows to differ.
    #[inline]
    pub fn close_distinct(&mut self, open: Open) -> Id {
        let mut at = open.0 + 1;
        let mut children = 0;
        while let Some(child) = self.nodes.get(at) {
            at += child.span();
            children += 1;
        }
        let is_object = self.nodes[open.0].tag == tag::OBJECT;
        self.close_counted(open, if is_object { children / 2 } else { children })
    }

    /// As [`Tape::close_distinct`], for a caller that has counted the items or properties.
    #[inline]
    pub fn close_counted(&mut self, open: Open, count: usize) -> Id {
        let span = self.nodes.len() - open.0;
        let node = &mut self.nodes[open.0];
        node.len = count as u32;
        node.bits = span as u64;
        Id(open.0 as u32)
    }

    /// `object` must be the last value on the tape.
    pub(crate) fn drop_repeated_names(&mut self, object: Id) {
        let value = self.get(object);
        if !has_repeated_names(value) {
            return;
        }
        let mut places = foldhash::HashMap::default();
        // The node of each distinct name, and its last value.
        let mut kept: Vec<(usize, Value)> = Vec::new();
        for (name, child) in value.properties() {
            let place = *places.entry(name).or_insert(kept.len());
            match kept.get_mut(place) {
                Some(entry) => entry.1 = child,
                None => kept.push((child.at - 1, child)),
            }
        }
        let mut nodes = Vec::new();
        for (name, child) in &kept {
            nodes.push(self.nodes[*name]);
            nodes.extend_from_slice(child.nodes());
        }
        let count = kept.len();
        self.nodes.truncate(object.0 as usize + 1);
        self.nodes.extend(nodes);
        self.close_counted(Open(object.0 as usize), count);
    }

    /// The two buffers, for sending to another process of the same build.
    pub fn as_parts(&self) -> (&[u8], &str) {
        (bytemuck::cast_slice(&self.nodes), &self.text)
    }

    /// Replaces the content with what [`Tape::as_parts`] gave.
    pub fn load_parts(&mut self, nodes: &[u8], text: &str) {
        self.clear();
        self.nodes.extend(nodes.chunks_exact(size_of::<Node>()).map(bytemuck::pod_read_unaligned::<Node>));
        self.text.push_str(text);
    }
}
