//! Values as compact JSON text.

use crate::tape::{SHORT, tag};
use crate::{Json, Value, scan};
use std::fmt;

impl Value<'_> {
    /// Appends compact JSON, with properties in their written order.
    pub fn write(self, out: &mut Vec<u8>) {
        let node = self.node();
        match node.tag {
            tag::ARRAY => write_list(out, *b"[]", self.items(), |out, item| item.write_child(out)),
            tag::OBJECT => write_list(out, *b"{}", self.properties(), |out, (_, value)| {
                value.write_name(out);
                value.write_child(out);
            }),
            _ => self.write_child(out),
        }
    }

    /// For the value of a property.
    #[inline(always)]
    fn write_name(self, out: &mut Vec<u8>) {
        Value { tape: self.tape, at: self.at - 1 }.write_child(out);
        out.push(b':');
    }

    #[inline(always)]
    fn write_child(self, out: &mut Vec<u8>) {
        let node = self.node();
        match node.tag {
            tag::PLAIN => {
                out.push(b'"');
                let (text, length) = (&self.tape.text.as_bytes()[node.bits as usize..], node.len as usize);
                match text.first_chunk::<SHORT>().filter(|_| length <= SHORT) {
                    Some(chunk) => {
                        out.extend_from_slice(chunk);
                        out.truncate(out.len() - SHORT + length);
                    }
                    None => out.extend_from_slice(&text[..length]),
                }
                out.push(b'"');
            }
            tag::STRING => write_string(self.text(), out),
            tag::INT => out.extend_from_slice(itoa::Buffer::new().format(node.bits as i64).as_bytes()),
            tag::FLOAT => {
                out.extend_from_slice(zmij::Buffer::new().format_finite(f64::from_bits(node.bits)).as_bytes())
            }
            tag::BIG_INT => out.extend_from_slice(self.text().as_bytes()),
            tag::NULL => out.extend_from_slice(b"null"),
            tag::BOOL => out.extend_from_slice(if node.bits == 0 { b"false" } else { b"true" }),
            _ => self.write(out),
        }
    }

    /// Appends compact JSON with properties sorted by name, at every depth.
    pub fn write_sorted(self, out: &mut Vec<u8>) {
        self.write_sorted_with(out, Value::write_child);
    }

    /// Appends the one text that all equal values share: sorted properties, and `1.0` as `1`.
    #[inline]
    pub fn write_canonical(self, out: &mut Vec<u8>) {
        self.write_sorted_with(out, |scalar, out| match scalar.json() {
            // Adding zero turns a negative zero into zero.
            Json::Float(value) if value.fract() == 0.0 => out.extend(format!("{:.0}", value + 0.0).bytes()),
            _ => scalar.write_child(out),
        });
    }

    fn write_sorted_with(self, out: &mut Vec<u8>, write_scalar: impl Fn(Self, &mut Vec<u8>) + Copy) {
        match self.node().tag {
            tag::ARRAY => write_list(out, *b"[]", self.items(), |out, item| item.write_sorted_with(out, write_scalar)),
            tag::OBJECT => {
                let mut separator = b'{';
                self.visit_sorted(|_, value| {
                    out.push(std::mem::replace(&mut separator, b','));
                    value.write_name(out);
                    value.write_sorted_with(out, write_scalar);
                });
                out.extend_from_slice(if self.is_empty() { b"{}" } else { b"}" });
            }
            _ => write_scalar(self, out),
        }
    }

    /// At least the length of what [`Value::write`] appends, and much quicker to find.
    #[inline]
    pub fn text_bound(self) -> usize {
        let nodes = &self.tape.nodes[self.at..self.at + self.node().span()];
        nodes.iter().map(|node| node.len as usize).sum::<usize>() * "\\u0000".len() + nodes.len() * 26
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }
}

#[inline(always)]
pub(crate) fn write_list<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    children: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, child) in children.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, child);
    }
    out.push(close);
}

/// Appends `text` as a JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let (bytes, mut from) = (text.as_bytes(), 0);
    out.push(b'"');
    loop {
        let at = scan::next_special(bytes, from);
        out.extend_from_slice(&bytes[from..at]);
        match bytes.get(at) {
            None => break,
            Some(&byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', byte]),
            Some(b'\n') => out.extend_from_slice(b"\\n"),
            Some(b'\r') => out.extend_from_slice(b"\\r"),
            Some(b'\t') => out.extend_from_slice(b"\\t"),
            Some(0x08) => out.extend_from_slice(b"\\b"),
            Some(0x0c) => out.extend_from_slice(b"\\f"),
            Some(control) => out.extend(format!("\\u{control:04x}").bytes()),
        }
        from = at + 1;
    }
    out.push(b'"');
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.to_vec()))
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
