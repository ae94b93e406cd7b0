//! The decoder of each topic format.

use crate::bom::{parse_json_keeping, without_mark};
use crate::debezium::Debezium;
use crate::framed::Framed;
use crate::registry::{Registry, RegistrySettings};
use derivant_catalog::{Collection, Format};
use derivant_doc::{Id, NameFilter, Pointer, Tape};
use derivant_error::{Context, Error, Result};
use derivant_task::record_parts::with_record_parts;
use derivant_task::{Decoder, Formats, Undecoded, unframe};
use std::sync::Arc;

pub struct Decoders {
    /// Faulty settings matter only to a format that needs the registry.
    registry: Option<Result<Arc<Registry>, String>>,
}

impl Decoders {
    pub fn new(registry: Option<RegistrySettings>) -> Self {
        let connect = |settings| Registry::new(&settings).map(Arc::new).map_err(|error| format!("{error:#}"));
        Self { registry: registry.map(connect) }
    }

    fn optional_registry(&self) -> Result<Option<Arc<Registry>>> {
        self.registry.clone().transpose().map_err(Error::Permanent)
    }

    pub(crate) fn registry(&self, topic: &str) -> Result<Arc<Registry>> {
        let missing = || format!("the format of topic `{topic}` needs a schema registry: set `--schema-registry`");
        self.optional_registry()?.with_context(missing)
    }
}

impl Formats for Decoders {
    fn decoder(&self, collection: &Collection) -> Result<Box<dyn Decoder>> {
        let keys = collection.topic.key_at.as_ref().map(|key_at| self.key_decoder(collection, key_at)).transpose()?;
        Ok(with_record_parts(collection, self.value_decoder(collection)?, keys))
    }
}

impl Decoders {
    /// A key may have a schema id whatever the format of the values is.
    fn key_decoder(&self, collection: &Collection, key_at: &Pointer) -> Result<Box<dyn Decoder>> {
        Ok(match (collection.topic.format, self.optional_registry()?) {
            (Format::Debezium, _) => self.value_decoder(collection)?,
            (_, None) => Box::new(Json { wanted: NameFilter::ALL }),
            (_, Some(registry)) => {
                Box::new(Framed::new(registry, collection.read_schema.shape().locate(key_at).0.clone()))
            }
        })
    }

    fn value_decoder(&self, collection: &Collection) -> Result<Box<dyn Decoder>> {
        let shape = || collection.read_schema.shape().clone();
        Ok(match collection.topic.format {
            Format::Json => Box::new(Json { wanted: NameFilter::ALL }),
            Format::Text => Box::new(Text),
            Format::Avro | Format::Protobuf => Box::new(Framed::new(self.registry(&collection.topic.name)?, shape())),
            Format::Debezium => Box::new(Debezium::new(collection, self.optional_registry()?)),
        })
    }
}

struct Json {
    wanted: NameFilter,
}

impl Decoder for Json {
    #[inline]
    fn value(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        let Some((_, body)) = unframe(bytes) else { return parse_json_keeping(bytes, &self.wanted, tape).map(Some) };
        parse_json_keeping(body, &self.wanted, tape).map(Some).map_err(|undecoded| match undecoded {
            Undecoded::Bad(cause) => {
                Undecoded::Bad(format!("{cause}. It has a schema id: is the topic's `format` avro or protobuf?"))
            }
            other => other,
        })
    }

    fn keep_only(&mut self, names: &[String]) -> bool {
        self.wanted = NameFilter::of(names);
        true
    }

    fn key(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        unframe(bytes).map_or(Ok(None), |_| self.value(bytes, tape))
    }
}

struct Text;

impl Decoder for Text {
    fn value(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        let bytes = without_mark(bytes)?;
        let text = std::str::from_utf8(&bytes).map_err(|error| Undecoded::Bad(format!("not UTF-8 text: {error}")))?;
        let open = tape.open_object();
        tape.string("text");
        tape.string(text);
        Ok(Some(tape.close_counted(open, 1)))
    }
}
