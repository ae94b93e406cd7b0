//! A registered `.proto` file and its imports, compiled into tables of fields.

use crate::logical::DecimalAs;
use crate::registry::Registered;
use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use derivant_doc::Name;
use derivant_schema::Shape;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::prost::Message as _;
use protox::prost_reflect::prost_types::FileDescriptorProto;
use protox::prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use std::collections::HashMap;

const ROOT_FILE: &str = "registered-schema.proto";
/// The parser recurses.
const MAX_NESTING: i32 = 64;

/// Imports that a registry knows without a reference: the file, its package and its content.
const BUILT_IN: [(&str, &str, &str); 7] = [
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

pub struct Message {
    /// In order of number.
    pub fields: Vec<Field>,
    pub form: Form,
    /// The messages declared inside it, which a record's header may name.
    pub nested: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Object,
    /// The value of its one field, or of the one that is set.
    Inner,
    Timestamp,
    Duration,
    Date,
    Decimal(DecimalAs),
}

pub struct Field {
    pub number: u64,
    pub name: Name,
    pub of: Type,
    pub count: Count,
    pub oneof: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Count {
    /// Absent means the type's zero.
    One,
    Optional,
    List,
    Map,
}

pub enum Type {
    Double,
    Float,
    Signed {
        bits: u32,
        fixed: bool,
    },
    Unsigned {
        bits: u32,
        fixed: bool,
    },
    Zigzag,
    Bool,
    String,
    Bytes,
    Null,
    /// In order of number.
    Enum(Vec<(i32, Name)>),
    Message(usize),
}

/// Returns all the messages, and which of them the file declares at its top level.
pub fn compile(schema: &Registered, declared: &Shape) -> Result<(Vec<Message>, Vec<usize>)> {
    let file = link(schema)?;
    let mut compiler = Compiler::default();
    let top = file.messages().map(|message| compiler.place(message, Some(declared))).collect();
    let mut messages = Vec::new();
    while let Some((message, declared)) = compiler.queue.get(messages.len()).cloned() {
        messages.push(compiler.message(&message, declared));
    }
    Ok((messages, top))
}

#[derive(Default)]
struct Compiler<'a> {
    places: HashMap<(String, Form), usize>,
    queue: Vec<(MessageDescriptor, Option<&'a Shape>)>,
}

impl<'a> Compiler<'a> {
    fn place(&mut self, message: MessageDescriptor, declared: Option<&'a Shape>) -> usize {
        *self.places.entry((message.full_name().into(), form(&message, declared))).or_insert_with(|| {
            self.queue.push((message, declared));
            self.queue.len() - 1
        })
    }

    fn message(&mut self, message: &MessageDescriptor, declared: Option<&'a Shape>) -> Message {
        let fields = message.fields().map(|field| {
            let declared = declared.and_then(|shape| shape.property(field.name()));
            let (count, declared) = match () {
                () if field.is_map() => (Count::Map, None),
                () if field.is_list() => (Count::List, declared.and_then(|shape| shape.items.as_deref())),
                () if field.supports_presence() => (Count::Optional, declared),
                () => (Count::One, declared),
            };
            let oneof = field.field_descriptor_proto().oneof_index.map(|index| index as usize);
            let of = self.of(field.kind(), declared);
            Field { number: field.number().into(), name: Name::new(field.name()), of, count, oneof }
        });
        let mut fields: Vec<_> = fields.collect();
        fields.sort_by_key(|field| field.number);
        let nested = message.child_messages();
        Message { fields, form: form(message, declared), nested: nested.map(|child| self.place(child, None)).collect() }
    }

    fn of(&mut self, kind: Kind, declared: Option<&'a Shape>) -> Type {
        match kind {
            Kind::Double => Type::Double,
            Kind::Float => Type::Float,
            Kind::Int32 | Kind::Sfixed32 => Type::Signed { bits: 32, fixed: kind == Kind::Sfixed32 },
            Kind::Int64 | Kind::Sfixed64 => Type::Signed { bits: 64, fixed: kind == Kind::Sfixed64 },
            Kind::Uint32 | Kind::Fixed32 => Type::Unsigned { bits: 32, fixed: kind == Kind::Fixed32 },
            Kind::Uint64 | Kind::Fixed64 => Type::Unsigned { bits: 64, fixed: kind == Kind::Fixed64 },
            Kind::Sint32 | Kind::Sint64 => Type::Zigzag,
            Kind::Bool => Type::Bool,
            Kind::String => Type::String,
            Kind::Bytes => Type::Bytes,
            Kind::Enum(symbols) if symbols.full_name() == "google.protobuf.NullValue" => Type::Null,
            Kind::Enum(symbols) => {
                let mut symbols: Vec<_> =
                    symbols.values().map(|value| (value.number(), Name::new(value.name()))).collect();
                symbols.sort_by_key(|(number, _)| *number);
                symbols.dedup_by_key(|(number, _)| *number);
                Type::Enum(symbols)
            }
            Kind::Message(message) => Type::Message(self.place(message, declared)),
        }
    }
}

fn form(message: &MessageDescriptor, declared: Option<&Shape>) -> Form {
    match (message.package_name(), message.name()) {
        ("google.protobuf", "Timestamp") => Form::Timestamp,
        ("google.protobuf", "Duration") => Form::Duration,
        ("google.protobuf", _) if message.parent_message().is_none() && is_wrapper(message) => Form::Inner,
        ("google.type", "Decimal") => Form::Inner,
        ("google.type", "Date") => Form::Date,
        // Each value has a scale of its own.
        ("confluent.type", "Decimal") => Form::Decimal(DecimalAs::choose(declared, None, 1)),
        _ => Form::Object,
    }
}

fn is_wrapper(message: &MessageDescriptor) -> bool {
    matches!(message.parent_file().name(), "google/protobuf/wrappers.proto" | "google/protobuf/struct.proto")
}

struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.0.get(name) {
            return Ok(file.clone());
        }
        let (_, package, content) =
            BUILT_IN.iter().find(|(file, ..)| *file == name).ok_or_else(|| protox::Error::file_not_found(name))?;
        File::from_source(name, &format!(r#"syntax = "proto3"; package {package}; {content}"#))
    }
}

fn link(schema: &Registered) -> Result<FileDescriptor> {
    let texts = schema.references.iter().map(|(name, text)| (&**name, text)).chain([(ROOT_FILE, &schema.text)]);
    let files = texts.map(|(name, text)| Ok((name.into(), parse(name, text)?))).collect::<Result<_>>()?;
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver.add(Files(files));
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.open_file(ROOT_FILE)?.descriptor_pool().get_file_by_name(ROOT_FILE).context("it is empty")
}

/// A registry holds either a file's text or its descriptor in base64.
fn parse(name: &str, text: &str) -> Result<File> {
    if let Ok(bytes) = BASE64_STANDARD.decode(text) {
        let descriptor = FileDescriptorProto { name: Some(name.into()), ..FileDescriptorProto::decode(&*bytes)? };
        return Ok(File::from_file_descriptor_proto(descriptor));
    }
    let mut depth = 0;
    for byte in text.bytes() {
        depth = (depth + i32::from(byte == b'{') - i32::from(byte == b'}')).max(0);
        ensure!(depth <= MAX_NESTING, "it is nested more than {MAX_NESTING} deep");
    }
    Ok(File::from_source(name, text)?)
}
