//! Records as a schema registry's serializers write them: a zero byte, a schema id and a body.

use crate::bom::parse_json;
use crate::registry::{MAX_CACHED, Registry, SchemaType};
use crate::{avro, protobuf};
use derivant_doc::{Id, Tape};
use derivant_error::permanent;
use derivant_schema::Shape;
use derivant_task::{Decoder, Place, SchemaId, Undecoded, framed_value, unframe};
use std::sync::Arc;

enum Compiled {
    Avro(avro::Reader),
    Protobuf(protobuf::Reader),
    Json,
    Unusable(String),
}

/// Reads each record by the schema that it was written with, so old and new versions may share a topic.
pub struct Framed {
    registry: Arc<Registry>,
    shape: Shape,
    /// Set if the other fields of an Avro record may be left out.
    wanted: Option<Vec<String>>,
    /// In order of id.
    compiled: Vec<(SchemaId, Compiled)>,
}

impl Framed {
    pub fn new(registry: Arc<Registry>, shape: Shape) -> Self {
        Self { registry, shape, wanted: None, compiled: Vec::new() }
    }

    #[cold]
    fn compile(&mut self, id: SchemaId) -> Result<usize, Undecoded> {
        let schema = self.registry.by_id(id)?;
        let compiled = match schema.schema_type {
            SchemaType::Avro => avro::Reader::new(&schema, &self.shape, self.wanted.as_deref()).map(Compiled::Avro),
            SchemaType::Protobuf => protobuf::Reader::new(&schema, &self.shape).map(Compiled::Protobuf),
            SchemaType::Json => Ok(Compiled::Json),
        };
        if self.compiled.len() == MAX_CACHED {
            self.compiled.clear();
        }
        let place = self.compiled.partition_point(|(other, _)| *other < id);
        let unusable = |error| Compiled::Unusable(format!("schema {id} cannot be used: {error:#}"));
        self.compiled.insert(place, (id, compiled.unwrap_or_else(unusable)));
        Ok(place)
    }
}

impl Decoder for Framed {
    #[inline]
    fn value(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        let Some((id, bytes)) = unframe(bytes) else {
            let cause = "the record does not start with a zero byte and a schema id, as a registry's serializers write";
            return Err(Undecoded::Bad(cause.into()));
        };
        let place = self.compiled.binary_search_by_key(&id, |(id, _)| *id).or_else(|_| self.compile(id))?;
        let doc = tape.next_id();
        let (format, read) = match &mut self.compiled[place].1 {
            Compiled::Avro(reader) => ("Avro", reader.read(bytes, tape)),
            Compiled::Protobuf(reader) => ("Protobuf", reader.read(bytes, tape)),
            Compiled::Json => return parse_json(bytes, tape).map(Some),
            Compiled::Unusable(cause) => return Err(Undecoded::Bad(cause.clone())),
        };
        read.map(|()| Some(doc)).map_err(|error| Undecoded::Bad(format!("not {format} of schema {id}: {error}")))
    }

    #[inline]
    fn record(&mut self, _: &[u8], place: &Place<'_>, tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        self.value(&framed_value(place.record()).unwrap_or_default(), tape)
    }

    fn keep_only(&mut self, names: &[String]) -> bool {
        self.wanted = Some(names.to_vec());
        self.compiled.clear();
        true
    }

    fn key(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        unframe(bytes).map_or(Ok(None), |_| self.value(bytes, tape))
    }
}

/// For a record that may be sound, but cannot be read as things are set up.
pub fn needs_registry() -> Undecoded {
    Undecoded::Unavailable(permanent!("the topic's records have schema ids and are not JSON: set `--schema-registry`"))
}
