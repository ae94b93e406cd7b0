//! A writer's schema, compiled into the steps that read it.

use crate::logical::{DecimalAs, Moment};
use anyhow::{Context, Result, bail, ensure};
use derivant_doc::Name;
use derivant_schema::{Shape, Types};
use serde_json::Value as Tree;
use std::collections::{HashMap, HashSet};

/// `size` is set for a `fixed`.
#[derive(Clone)]
#[repr(u8)]
pub enum Type {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    String,
    Bytes {
        size: Option<u64>,
    },
    Decimal {
        size: Option<u64>,
        scale: i64,
        form: DecimalAs,
    },
    Moment {
        moment: Moment,
        unit: Unit,
    },
    Uuid,
    Duration,
    Enum(std::sync::Arc<[Name]>),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Box<[Type]>),
    /// By its place among the records, since it may contain itself.
    Record(usize),
}

#[derive(Clone, Copy)]
pub enum Unit {
    Days,
    Millis,
    Micros,
    Nanos,
}

pub type Record = Box<[(Name, Type)]>;

#[derive(Default)]
pub struct Compiler {
    pub records: Vec<Record>,
    named: HashMap<String, Type>,
}

impl Compiler {
    /// `declared` is what the collection's schema says of this place, which can choose a logical type's form.
    pub fn compile(&mut self, schema: &Tree, namespace: &str, declared: Option<&Shape>) -> Result<Type> {
        let name = match schema {
            Tree::String(name) => name,
            Tree::Array(branches) => {
                let branches = branches.iter().map(|branch| self.compile(branch, namespace, declared));
                return Ok(Type::Union(branches.collect::<Result<_>>()?));
            }
            _ => match schema.get("type").context("a schema lacks its `type`")? {
                Tree::String(name) => name,
                inner => return self.compile(inner, namespace, declared),
            },
        };
        Ok(match name.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" | "long" => moment(schema, declared).unwrap_or(Type::Long),
            "float" => Type::Float,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => binary(schema, None, declared),
            "array" => {
                let items = declared.and_then(|shape| shape.items.as_deref());
                Type::Array(self.compile(&schema["items"], namespace, items)?.into())
            }
            "map" => {
                let values = declared.and_then(|shape| shape.additional_properties.as_deref());
                Type::Map(self.compile(&schema["values"], namespace, values)?.into())
            }
            "record" | "error" | "enum" | "fixed" if schema.is_object() => self.define(schema, namespace, declared)?,
            _ => {
                let found = self.named.get(&format!("{namespace}.{name}")).or(self.named.get(name));
                found.with_context(|| format!("the type `{name}` is not defined"))?.clone()
            }
        })
    }

    fn define(&mut self, schema: &Tree, namespace: &str, declared: Option<&Shape>) -> Result<Type> {
        let name = schema["name"].as_str().context("a record, enum or fixed lacks its `name`")?;
        let (namespace, name) =
            name.rsplit_once('.').unwrap_or((schema["namespace"].as_str().unwrap_or(namespace), name));
        let full_name = if namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") };
        let list = |key: &str| schema[key].as_array().with_context(|| format!("`{name}` lacks its `{key}`"));
        let defined = match (schema["type"].as_str(), schema["size"].as_u64()) {
            (Some("fixed"), Some(size)) => binary(schema, Some(size), declared),
            (Some("fixed"), None) => bail!("`{name}` lacks its `size`"),
            (Some("enum"), _) => {
                Type::Enum(list("symbols")?.iter().map(|symbol| Name::new(symbol.as_str().unwrap_or(""))).collect())
            }
            _ => Type::Record(self.records.len()),
        };
        self.named.insert(full_name, defined.clone());
        if let Type::Record(place) = defined {
            self.records.push(Record::default());
            let mut seen = HashSet::new();
            let fields = list("fields")?.iter().map(|field| {
                let field_name = field["name"].as_str().with_context(|| format!("a field of `{name}` has no name"))?;
                ensure!(seen.insert(field_name), "`{name}` has two fields named `{field_name}`");
                let declared = declared.and_then(|shape| shape.property(field_name));
                Ok((Name::new(field_name), self.compile(&field["type"], namespace, declared)?))
            });
            self.records[place] = fields.collect::<Result<_>>()?;
        }
        Ok(defined)
    }
}

fn moment(schema: &Tree, declared: Option<&Shape>) -> Option<Type> {
    let (moment, unit) = match schema["logicalType"].as_str()? {
        "date" => (Moment::Date, Unit::Days),
        "time-millis" => (Moment::TimeOfDay, Unit::Millis),
        "time-micros" => (Moment::TimeOfDay, Unit::Micros),
        "timestamp-millis" => (Moment::Utc, Unit::Millis),
        "timestamp-micros" => (Moment::Utc, Unit::Micros),
        "timestamp-nanos" => (Moment::Utc, Unit::Nanos),
        "local-timestamp-millis" => (Moment::Local, Unit::Millis),
        "local-timestamp-micros" => (Moment::Local, Unit::Micros),
        "local-timestamp-nanos" => (Moment::Local, Unit::Nanos),
        _ => return None,
    };
    declared.is_none_or(|shape| shape.types.overlaps(Types::STRING)).then_some(Type::Moment { moment, unit })
}

fn binary(schema: &Tree, size: Option<u64>, declared: Option<&Shape>) -> Type {
    match (schema["logicalType"].as_str(), size) {
        (Some("decimal"), _) => {
            let scale = schema["scale"].as_i64().unwrap_or(0);
            Type::Decimal { size, scale, form: DecimalAs::choose(declared, schema["precision"].as_u64(), scale) }
        }
        (Some("uuid"), Some(16)) => Type::Uuid,
        (Some("duration"), Some(12)) => Type::Duration,
        _ => Type::Bytes { size },
    }
}
