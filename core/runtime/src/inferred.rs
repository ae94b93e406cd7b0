//! Inferred schemas. Each shard widens its own and stores it when it changes; a collection's is the union of them.

use crate::Site;
use crate::registry::read_compacted;
use anyhow::{Context, Result, ensure};
use derivant_catalog::Collection;
use derivant_doc::Value;
use derivant_log::Records;
use derivant_schema::Inference;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u32,
    collection: String,
    /// A schema inferred from an earlier topic of the same name, as before a reset, no longer counts.
    topic_id: String,
    schema: serde_json::Value,
}

pub(crate) fn topic(site: &Site) -> String {
    site.internal("schemas")
}

/// All that shards have stored, by record key.
pub(crate) struct Schemas(BTreeMap<String, Stored>);

impl Schemas {
    pub fn read(site: &Site, wait: bool) -> Result<Self> {
        let parse = |(key, json): (String, Vec<u8>)| {
            let stored: Stored = serde_json::from_slice(&json).context("a stored inferred schema is damaged")?;
            ensure!(stored.version == VERSION, "topic `{}` was written by a newer Derivant", topic(site));
            Ok((key, stored))
        };
        Ok(Self(read_compacted(site, &topic(site), wait)?.into_iter().map(parse).collect::<Result<_>>()?))
    }

    fn union(&self, collection: &str, topic_id: &str) -> Result<Option<Inference>> {
        let mut union: Option<Inference> = None;
        for stored in self.0.values().filter(|stored| stored.collection == collection && stored.topic_id == topic_id) {
            union.get_or_insert_default().merge(&Inference::from_json(&stored.schema)?);
        }
        Ok(union)
    }
}

/// The inferred schemas that the log holds for these collections, by name.
pub fn inferred_schemas<'a>(
    site: &Site,
    collections: impl IntoIterator<Item = &'a Collection>,
) -> Result<BTreeMap<String, Inference>> {
    let (schemas, mut found) = (Schemas::read(site, false)?, BTreeMap::new());
    for collection in collections.into_iter().filter(|collection| collection.infers) {
        if let Some(info) = site.log.describe(&collection.topic.name)? {
            found.extend(schemas.union(&collection.name, &info.id)?.map(|union| (collection.name.clone(), union)));
        }
    }
    Ok(found)
}

/// What one shard knows of one collection.
pub(crate) struct Learned {
    key: String,
    collection: String,
    topic: String,
    inference: Inference,
    changed: bool,
}

impl Learned {
    pub fn resume(site: &Site, schemas: &Schemas, collection: &Collection, shard: &str) -> Result<Self> {
        let topic_id = site.log.describe(&collection.topic.name)?.map(|info| info.id).unwrap_or_default();
        Ok(Self {
            key: format!("{} {shard}", collection.name),
            collection: collection.name.clone(),
            topic: collection.topic.name.clone(),
            inference: schemas.union(&collection.name, &topic_id)?.unwrap_or_default(),
            changed: false,
        })
    }

    #[inline]
    pub fn widen(&mut self, doc: Value<'_>) {
        self.changed |= self.inference.widen(doc);
    }

    /// Adds a record if the schema has widened since the last call.
    pub fn save(&mut self, site: &Site, records: &mut Records) -> Result<()> {
        if std::mem::take(&mut self.changed) {
            let topic_id = site.log.describe(&self.topic)?.map(|info| info.id).unwrap_or_default();
            let (collection, schema) = (self.collection.clone(), self.inference.to_json());
            let json = serde_json::to_vec(&Stored { version: VERSION, collection, topic_id, schema })?;
            // Only names of absurd length make it too large for a record, and they must not stop the data.
            if json.len() < 900_000 {
                records.push_with(Some(self.key.as_bytes()), |bytes| bytes.extend(json));
            }
        }
        Ok(())
    }
}
