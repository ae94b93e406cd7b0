//! Reading a value where it lies on its tape, with no copy and no allocation.

use crate::tape::{Node, tag};
use crate::{Id, Tape};
use smallvec::SmallVec;

/// A JSON value on a tape. It compares by the value order, and displays as compact JSON.
///
/// ```
/// use derivant_doc::{Doc, Json};
///
/// let doc = Doc::parse(br#"{"customer": "ada", "cents": [250, 500]}"#).unwrap();
/// let order = doc.root();
/// assert!(matches!(order.get("customer").unwrap().json(), Json::String("ada")));
///
/// let cents = order.get("cents").unwrap().items().filter_map(|item| item.as_i64());
/// assert_eq!(cents.sum::<i64>(), 750);
/// ```
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(crate) tape: &'a Tape,
    pub(crate) at: usize,
}

/// JSON's types, in the value order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// A value, unpacked for `match`.
#[derive(Clone)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// The decimal text of an integer outside the range of `i64`.
    BigInt(&'a str),
    /// Any other number. If [`Value::as_decimal`] has its text, this is rounded and may be infinite.
    Float(f64),
    String(&'a str),
    Array(Items<'a>),
    Object(Properties<'a>),
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn node(self) -> &'a Node {
        &self.tape.nodes[self.at]
    }

    /// The value's own node, and those of everything within it.
    #[inline]
    pub(crate) fn nodes(self) -> &'a [Node] {
        &self.tape.nodes[self.at..self.at + self.node().span()]
    }

    #[inline]
    pub(crate) fn text_bytes(self) -> usize {
        self.nodes().iter().filter(|node| node.has_text()).map(|node| node.len as usize).sum()
    }

    /// The bytes of tape that a copy would take.
    #[inline]
    pub fn size(self) -> usize {
        size_of_val(self.nodes()) + self.text_bytes()
    }

    #[inline]
    pub(crate) fn text(self) -> &'a str {
        &self.tape.text[self.node().text_range()]
    }

    #[inline]
    pub fn id(self) -> Id {
        Id(self.at as u32)
    }

    #[inline]
    pub fn tape(self) -> &'a Tape {
        self.tape
    }

    /// Reads a little of the start of an object, to bring it into this core's cache. Pass the result to `black_box`.
    #[inline]
    pub fn touch(self) -> u64 {
        let node = |at: usize| self.tape.nodes.get(self.at + at).map_or(0, |node| node.bits);
        let text = |at: usize| self.tape.text.as_bytes().get((node(1) as usize).wrapping_add(at)).map_or(0, |it| *it);
        node(0) ^ node(4) ^ node(8) ^ u64::from(text(0) ^ text(64))
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.node().tag {
            tag::NULL => Kind::Null,
            tag::BOOL => Kind::Bool,
            tag::INT | tag::FLOAT | tag::BIG_INT | tag::DECIMAL => Kind::Number,
            tag::PLAIN | tag::STRING => Kind::String,
            tag::ARRAY => Kind::Array,
            _ => Kind::Object,
        }
    }

    #[inline]
    pub fn json(self) -> Json<'a> {
        let node = self.node();
        match node.tag {
            tag::NULL => Json::Null,
            tag::BOOL => Json::Bool(node.bits != 0),
            tag::INT => Json::Int(node.bits as i64),
            tag::FLOAT => Json::Float(f64::from_bits(node.bits)),
            tag::BIG_INT => Json::BigInt(self.text()),
            tag::DECIMAL => Json::Float(self.rounded_text()),
            tag::PLAIN | tag::STRING => Json::String(self.text()),
            tag::ARRAY => Json::Array(self.items()),
            _ => Json::Object(self.properties()),
        }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.node().tag == tag::NULL
    }

    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        let node = self.node();
        (node.tag == tag::BOOL).then_some(node.bits != 0)
    }

    /// Only for a number written as an integer: `1.0` gives `None`.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        let node = self.node();
        (node.tag == tag::INT).then_some(node.bits as i64)
    }

    /// Any number, rounded. One beyond the range of floats, such as `1e400`, is infinite.
    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        let node = self.node();
        match node.tag {
            tag::INT => Some(node.bits as i64 as f64),
            tag::FLOAT => Some(f64::from_bits(node.bits)),
            tag::BIG_INT | tag::DECIMAL => Some(self.rounded_text()),
            _ => None,
        }
    }

    #[cold]
    fn rounded_text(self) -> f64 {
        self.text().parse().expect("the text of a JSON number")
    }

    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        matches!(self.node().tag, tag::PLAIN | tag::STRING).then(|| self.text())
    }

    /// The bytes of a string that is known to need no escapes.
    #[inline]
    pub fn as_plain_text(self) -> Option<&'a [u8]> {
        let node = self.node();
        (node.tag == tag::PLAIN).then(|| &self.tape.text.as_bytes()[node.text_range()])
    }

    /// Items of an array or properties of an object; 0 for a scalar.
    #[inline]
    pub fn len(self) -> usize {
        let node = self.node();
        if node.tag >= tag::ARRAY { node.len as usize } else { 0 }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Empty unless this is an array.
    #[inline]
    pub fn items(self) -> Items<'a> {
        let node = self.node();
        Items { tape: self.tape, at: self.at + 1, left: if node.tag == tag::ARRAY { node.len } else { 0 } }
    }

    /// In written order, with distinct names. Empty unless this is an object.
    #[inline]
    pub fn properties(self) -> Properties<'a> {
        let node = self.node();
        Properties { tape: self.tape, at: self.at + 1, left: if node.tag == tag::OBJECT { node.len } else { 0 } }
    }

    pub fn sorted_properties(self) -> Vec<(&'a str, Value<'a>)> {
        let mut properties: Vec<_> = self.properties().collect();
        properties.sort_unstable_by_key(|(name, _)| *name);
        properties
    }

    /// Visits each name and value of an object, in the order of the names.
    #[inline(always)]
    pub fn visit_sorted(self, mut visit: impl FnMut(Self, Self)) {
        let at = |node: u32| self.tape.get(Id(node));
        // Each name's first byte and node. Names seldom start alike, so that byte settles most comparisons.
        let mut names = SmallVec::<[(u8, u32); 16]>::new();
        for (name, value) in self.properties() {
            names.push((name.bytes().next().unwrap_or(0), value.at as u32 - 1));
        }
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| at(a.1).text().cmp(at(b.1).text())));
        for &(_, name) in &names {
            visit(at(name), at(name + 1));
        }
    }

    /// A property, by a scan of the object's names.
    #[inline]
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        let node = self.node();
        if node.tag != tag::OBJECT {
            return None;
        }
        let nodes = &self.tape.nodes;
        let text = self.tape.text.as_bytes();
        let mut at = self.at + 1;
        // With no container among the values, each name's place is known without waiting for the value before it.
        if node.span() == 2 * node.len as usize + 1 {
            for [candidate, _] in nodes[at..self.at + node.span()].as_chunks().0 {
                if candidate.spells(name, text) {
                    return Some(Value { tape: self.tape, at: at + 1 });
                }
                at += 2;
            }
            return None;
        }
        for _ in 0..node.len {
            if nodes[at].spells(name, text) {
                return Some(Value { tape: self.tape, at: at + 1 });
            }
            at += 1 + nodes[at + 1].span();
        }
        None
    }
}

#[derive(Clone)]
pub struct Items<'a> {
    tape: &'a Tape,
    at: usize,
    left: u32,
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        self.left = self.left.checked_sub(1)?;
        let value = Value { tape: self.tape, at: self.at };
        self.at += value.node().span();
        Some(value)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl ExactSizeIterator for Items<'_> {}

#[derive(Clone)]
pub struct Properties<'a> {
    tape: &'a Tape,
    at: usize,
    left: u32,
}

impl<'a> Iterator for Properties<'a> {
    type Item = (&'a str, Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let name = Value { tape: self.tape, at: self.at };
        let value = Value { tape: self.tape, at: self.at + 1 };
        self.at += 1 + value.node().span();
        Some((name.text(), value))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl ExactSizeIterator for Properties<'_> {}
