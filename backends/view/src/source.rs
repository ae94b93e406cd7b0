//! From a source's documents to changes. A table remembers each key's row, so that it can take the row back.

use crate::bytes::{Reader, write_bytes};
use crate::nodes::Context;
use crate::row::{Batch, Cause, Cell, Change, Splitter, Value};
use crate::state::{Owner, step_part};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use derivant_catalog::{Collection, Location, pointer_of};
use derivant_doc::{self as doc, Extractor, Json, Pointer, Tape};
use derivant_error::Result;
use derivant_task::{Input, metadata};
use derivant_view::{Scan, SourceColumn};
use std::sync::Arc;

/// What the schema says that a string holds.
#[derive(Clone, Copy)]
enum Content {
    Text,
    Integer,
    Number,
    Base64,
}

enum Field {
    Document(Extractor, Content),
    Time,
    PublishedAt,
    Constant(Value<'static>),
}

impl Field {
    fn new(collection: &Collection, column: &SourceColumn) -> Self {
        let SourceColumn::Field(name) = column else { return Self::Time };
        let Some(projection) = collection.declared(name) else {
            return Self::Document(Extractor::at(pointer_of(name)), Content::Text);
        };
        let content = match (projection.shape.format.as_deref(), projection.shape.content_encoding.as_deref()) {
            (Some("integer"), _) => Content::Integer,
            (Some("number"), _) => Content::Number,
            (_, Some(encoding)) if encoding.eq_ignore_ascii_case("base64") => Content::Base64,
            _ => Content::Text,
        };
        match &projection.location {
            Location::Document(extractor) => Self::Document(extractor.clone(), content),
            Location::PublishedAt => Self::PublishedAt,
            Location::Truncated => Self::Constant(Value::Bool(false)),
        }
    }

    #[inline]
    fn write(&self, doc: doc::Value<'_>, input: &Input<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Document(extractor, content) => match extractor.find(doc) {
                Some(value) => write_value(value, *content, out),
                None => Cell::NULL.write(out),
            },
            Self::Time => Value::Integer(input.time).write(out),
            Self::PublishedAt => {
                // SQL sees nine digits after the point.
                let text = metadata::published_at(input.record.time()).to_string().replace('Z', "000000Z");
                Value::Text(text.as_bytes()).write(out);
            }
            Self::Constant(value) => value.write(out),
        }
    }

    /// The top-level property that it is or lies in.
    fn property(&self) -> Option<&str> {
        let Self::Document(extractor, _) = self else { return None };
        extractor.pointer.0.first().map(|token| &*token.name)
    }

    fn is_whole_document(&self) -> bool {
        matches!(self, Self::Document(extractor, _) if extractor.pointer.0.is_empty())
    }
}

#[inline]
fn write_value(value: doc::Value<'_>, content: Content, out: &mut Vec<u8>) {
    match (value.json(), content) {
        (Json::Null, _) => Cell::NULL.write(out),
        (Json::Bool(value), _) => Value::Bool(value).write(out),
        (Json::Int(number), _) => Value::Integer(number).write(out),
        (Json::String(text), Content::Text) => Value::Text(text.as_bytes()).write(out),
        (Json::Float(number), _) if value.as_decimal().is_none() => Value::Real(number).write(out),
        (Json::Float(_) | Json::BigInt(_), _) => {
            write_spelled(Value::Real(value.as_f64().unwrap_or_default()), value, out)
        }
        (Json::String(text), _) => write_encoded(text, value, content, out),
        (Json::Array(_) | Json::Object(_), _) => {
            let mut json = Vec::new();
            value.write_sorted(&mut json);
            Value::Json(&json).write(out);
        }
    }
}

/// A string that does not hold what the schema says stays text.
fn write_encoded(text: &str, value: doc::Value<'_>, content: Content, out: &mut Vec<u8>) {
    let written = match content {
        Content::Text => None,
        Content::Integer => text.parse().ok().map(|number| write_spelled(Value::Integer(number), value, out)),
        Content::Number => {
            let number = text.parse().ok().filter(|number: &f64| !number.is_nan());
            number.map(|number| write_spelled(Value::Real(number), value, out))
        }
        Content::Base64 => STANDARD.decode(text).ok().map(|bytes| Value::Blob(&bytes).write(out)),
    };
    written.unwrap_or_else(|| Value::Text(text.as_bytes()).write(out));
}

fn write_spelled(number: Value<'_>, original: doc::Value<'_>, out: &mut Vec<u8>) {
    let mut cell = Vec::new();
    number.write(&mut cell);
    Value::Spelled { number: Cell(&cell), json: &original.to_vec() }.write(out);
}

/// The columns that a step reads of a collection.
pub struct Fields(Vec<Field>);

impl Fields {
    /// The columns that are not `wanted` are null.
    pub fn new(collection: &Collection, scan: &Scan, is_wanted: impl Fn(usize) -> bool) -> Self {
        let field = |(index, column)| match is_wanted(index) {
            true => Field::new(collection, column),
            false => Field::Constant(Value::Null),
        };
        Self(scan.columns.iter().enumerate().map(field).collect())
    }

    /// Appends the row of `doc`, which is the input's document or what that was reduced to.
    #[inline]
    pub fn write(&self, doc: doc::Value<'_>, input: &Input<'_>, out: &mut Vec<u8>) {
        self.0.iter().for_each(|field| field.write(doc, input, out));
    }
}

/// The only properties of a document's root that a scan reads. `None` if it needs them all.
pub fn properties_read(collection: &Collection, scan: &Scan) -> Option<Vec<String>> {
    if scan.is_table && collection.read_schema.reduces() {
        return None;
    }
    Pointer::first_names(Fields::new(collection, scan, |_| true).0.iter().filter_map(|field| match field {
        Field::Document(extractor, _) => Some(&extractor.pointer),
        _ => None,
    }))
}

pub struct Source {
    fields: Fields,
    drops_late: bool,
    table: Option<Table>,
}

/// A key's state is its row, and then its reduced document if the next row depends on that.
struct Table {
    collection: Arc<Collection>,
    part: u16,
    keeps_documents: bool,
    earlier: Tape,
    reduced: Tape,
    key: Vec<u8>,
    row: Vec<u8>,
    value: Vec<u8>,
}

impl Source {
    pub fn new(index: usize, collection: &Arc<Collection>, scan: &Scan) -> Self {
        let fields = Fields::new(collection, scan, |_| true);
        let table = scan.is_table.then(|| Table {
            collection: collection.clone(),
            part: step_part::TABLE_ROWS + index as u16,
            keeps_documents: collection.read_schema.reduces() || fields.0.iter().any(Field::is_whole_document),
            earlier: Tape::default(),
            reduced: Tape::default(),
            key: Vec::new(),
            row: Vec::new(),
            value: Vec::new(),
        });
        Self { fields, drops_late: scan.drops_late, table }
    }

    /// `place` is the input's among those that the shard is taking.
    #[inline]
    pub fn take(&mut self, input: &Input<'_>, place: u32, context: &mut Context, out: &mut Batch) -> Result<()> {
        let cause = Cause { time: input.due, input: Some(place) };
        match &mut self.table {
            _ if self.drops_late && input.is_late => {}
            Some(table) => table.take(&self.fields, input, cause, context, out)?,
            None => {
                self.fields.write(input.doc, input, &mut out.bytes);
                out.end_row(1, cause);
            }
        }
        Ok(())
    }
}

impl Table {
    fn take(
        &mut self,
        fields: &Fields,
        input: &Input<'_>,
        cause: Cause,
        Context { state, failures, .. }: &mut Context,
        out: &mut Batch,
    ) -> Result<()> {
        self.key.clear();
        self.collection.key.iter().for_each(|key| key.write(input.doc, &mut self.key));
        let name = Owner::STEP.name(self.part, &self.key);
        let mut stored = state.get(&name)?.map(Reader);
        let old_row = stored.as_mut().map(Reader::bytes);
        self.earlier.clear();
        let earlier = stored.filter(|rest| !rest.is_empty()).map(|rest| self.earlier.parse(rest.0)).transpose()?;
        let earlier = earlier.map(|id| self.earlier.get(id));

        self.reduced.clear();
        let reduced = match self.collection.read_schema.reduce_full(earlier, input.doc, &mut self.reduced) {
            Ok(reduced) => reduced,
            Err(error) => {
                failures.add(Change { row: &[], weight: 1, cause }, format!("the document cannot be reduced: {error}"));
                return Ok(());
            }
        };
        if reduced.deleted {
            out.push_update(old_row, None, cause);
            if old_row.is_some() {
                state.delete(&name);
            }
            return Ok(());
        }

        let doc = self.reduced.get(reduced.id);
        self.row.clear();
        match old_row.filter(|_| reduced.incomplete) {
            Some(old_row) => write_keeping_unchanged(fields, doc, input, old_row, &mut self.row),
            None => fields.write(doc, input, &mut self.row),
        }
        out.push_update(old_row, Some(&self.row), cause);
        if self.keeps_documents || old_row != Some(&self.row) {
            self.value.clear();
            write_bytes(&self.row, &mut self.value);
            if self.keeps_documents {
                doc.write(&mut self.value);
            }
            state.put(&name, &self.value);
        }
        Ok(())
    }
}

/// A change event may leave out a large column that it did not touch.
fn write_keeping_unchanged(fields: &Fields, doc: doc::Value<'_>, input: &Input<'_>, old_row: &[u8], out: &mut Vec<u8>) {
    let mut splitter = Splitter::default();
    let old_row = splitter.split(old_row);
    for (column, field) in fields.0.iter().enumerate() {
        if derivant_schema::unchanged(doc).any(|name| field.property() == Some(name)) {
            old_row.cell(column).write(out);
        } else {
            field.write(doc, input, out);
        }
    }
}
