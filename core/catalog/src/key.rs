//! What may be a key: the same rules hold for a collection's key, a shuffle key and a partition.

use crate::grammar::At;
use crate::load::{Loader, all};
use crate::spec::{Pointers, Text};
use crate::{Collection, KeyType, nearest};
use derivant_doc::{Extractor, Key, Pointer};
use derivant_schema::{Exists, Shape, Strategy, Types};

impl KeyType {
    /// Null aside.
    pub fn of(types: Types) -> Option<Self> {
        match types.without_null() {
            Types::BOOLEAN => Some(Self::Boolean),
            Types::INTEGER => Some(Self::Integer),
            Types::STRING => Some(Self::String),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::String => "string",
        }
    }
}

/// A schema to find locations in.
#[derive(Clone, Copy)]
pub struct Within<'a> {
    pub shape: &'a Shape,
    /// As in "the schema of `shop/orders`".
    pub name: &'a str,
    /// Whether a location may go undeclared.
    pub infers: bool,
}

/// A part of a key, with its type where that is declared.
pub type Part = (Extractor, Option<KeyType>);

impl Loader<'_> {
    pub fn collection_key(&mut self, pointers: &Pointers, collection: &Collection, write_infers: bool) -> Option<Key> {
        let is_split = !std::sync::Arc::ptr_eq(&collection.write_schema, &collection.read_schema);
        let name = if is_split { "the write schema" } else { "the schema" };
        let write = Within { shape: collection.write_schema.shape(), name, infers: write_infers };
        let parts = self.key(pointers, "key", write)?;
        let read = Within { shape: collection.read_schema.shape(), name: "the read schema", infers: collection.infers };
        for (pointer, (_, written)) in pointers.iter().zip(&parts).filter(|_| is_split) {
            if let (Some(written), Some((_, Some(read)))) = (*written, self.key_part(pointer, "key", read))
                && written != read
            {
                let (location, written, read) = (&pointer.0, written.name(), read.name());
                let message =
                    format!("key `{location}` is {written} in the write schema, but {read} in the read schema");
                self.error(&pointer.span, message, "give it one type in both");
            }
        }
        Some(Key(parts.into_iter().map(|(extractor, _)| extractor).collect()))
    }

    pub fn key(&mut self, pointers: &Pointers, what: &str, within: Within<'_>) -> Option<Vec<Part>> {
        if pointers.span.text().trim_matches(['[', ']', ' ']).is_empty() {
            return self.fail(
                &pointers.span,
                format!("the {what} is empty"),
                "list one or more pointers, as in `[/id]`",
            );
        }
        // Pointers that did not parse are already reported.
        all(pointers.iter().map(|pointer| self.key_part(pointer, what, within))).filter(|parts| !parts.is_empty())
    }

    pub fn key_part(&mut self, at: &At<Text<Pointer>>, what: &str, within: Within<'_>) -> Option<Part> {
        let (shape, pointer) = (self.locate(at, what, within)?, &at.0);
        let key_type = KeyType::of(shape.types);
        let mut ancestors = (1..=pointer.0.len()).map(|length| Pointer(pointer.0[..length].to_vec()));
        let (fault, hint) = if key_type.is_none() && !(within.infers && shape.types == Types::ANY) {
            let hint = match shape.types.without_null() {
                Types::NUMBER => "declare it an `integer`: fractions cannot be compared exactly",
                _ => "declare it as exactly one of `string`, `integer` and `boolean`; it may also be null",
            };
            (format!("allows {}", shape.types), hint)
        } else if ancestors.any(|ancestor| within.shape.locate(&ancestor).0.redact.is_some()) {
            ("is redacted".into(), "remove `redact` from it, or choose another field")
        } else if let Some(strategy) = shape.reduce.as_ref().filter(|it| !matches!(it, Strategy::LastWriteWins { .. }))
        {
            (format!("is reduced by `{}`", strategy.name()), "remove `reduce` from it: its value must not change")
        } else {
            return Some((Extractor { pointer: pointer.clone(), default: shape.default.clone() }, key_type));
        };
        self.fail(&at.span, format!("{what} `{pointer}` {fault}"), hint)
    }

    /// The shape at a location, which the schema must describe or leave to inference.
    pub fn locate<'a>(&mut self, at: &At<Text<Pointer>>, what: &str, within: Within<'a>) -> Option<&'a Shape> {
        let (shape, exists) = within.shape.locate(&at.0);
        if exists <= Exists::May || exists == Exists::Implicit && within.infers {
            return Some(shape);
        }
        let known: Vec<String> = within.shape.locations().iter().skip(1).map(|each| each.pointer.to_string()).collect();
        let pointer = at.0.to_string();
        let hint = match nearest(&pointer, known.iter().filter(|each| **each != pointer)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "declare it under `properties`, with its type".into(),
        };
        self.fail(&at.span, format!("{what} `{pointer}` is not in {}", within.name), hint)
    }
}
