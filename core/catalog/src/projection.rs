//! Projections: the names by which SQL parameters, columns and selectors reach into a document.

use crate::grammar::{At, Named, Or};
use crate::key::Within;
use crate::load::Loader;
use crate::names::check_token;
use crate::spec::{ProjectionSpec, Text};
use crate::{Collection, Location, Projection};
use derivant_doc::{Extractor, Pointer};
use derivant_schema::{Exists, Property, Shape, Types};
use std::collections::BTreeMap;

/// Where Estuary keeps the publication time.
const PUBLISHED_AT: &str = "/_meta/uuid/date-time";
const TRUNCATED: &str = "/_meta/flow_truncated";

/// A projection as the catalog writes it.
struct Explicit {
    field: String,
    pointer: Pointer,
    partition: bool,
}

impl Collection {
    /// The read schema's shape, with what it leaves unsaid taken from the inferred one, if the collection infers.
    pub fn shape_with(&self, inferred: Option<&Shape>) -> Shape {
        let mut shape = self.read_schema.shape().clone();
        if let Some(inferred) = inferred.filter(|_| self.infers) {
            fill(&mut shape, inferred);
        }
        shape
    }

    /// The projections of [`Collection::shape_with`], sorted by field.
    pub fn projections_with(&self, inferred: Option<&Shape>) -> Vec<Projection> {
        if inferred.is_none() || !self.infers {
            return self.projections.clone();
        }
        let explicit = self.projections.iter().filter(|projection| projection.explicit).map(|projection| Explicit {
            field: projection.field.clone(),
            pointer: pointer_of(&projection.location),
            partition: projection.partition,
        });
        self.project(&self.shape_with(inferred), &explicit.collect::<Vec<_>>())
    }

    fn project(&self, root: &Shape, explicit: &[Explicit]) -> Vec<Projection> {
        let keys = || self.key.iter().flat_map(|key| &key.0).map(|part| &part.pointer);
        let projection = |field: String, pointer: &Pointer| {
            let (mut shape, exists) = root.locate(pointer);
            // A relaxed read schema has lost the key's type.
            if shape.types == Types::ANY && keys().any(|key| key == pointer) {
                shape = self.write_schema.shape().locate(pointer).0;
            }
            let (location, shape, must_exist) = match pointer.to_string().as_str() {
                PUBLISHED_AT => (
                    Location::PublishedAt,
                    Shape { format: Some("date-time".into()), ..Shape::of(Types::STRING) },
                    true,
                ),
                TRUNCATED => (Location::Truncated, Shape::of(Types::BOOLEAN), true),
                _ => {
                    let extractor = Extractor { pointer: pointer.clone(), default: shape.default.clone() };
                    (Location::Document(extractor), shape.clone(), exists == Exists::Must)
                }
            };
            Projection { field, location, shape, must_exist, explicit: false, partition: false }
        };
        let declared = root.locations().into_iter().skip(1).filter(|location| location.exists != Exists::Cannot);
        let automatic = declared.map(|location| location.pointer).chain(keys().cloned());
        let automatic = automatic.chain([pointer_of(&Location::Truncated)]);
        let mut fields: BTreeMap<_, _> = automatic.map(|pointer| (pointer.to_string().split_off(1), pointer)).collect();
        for (field, pointer) in
            [("flow_document", Pointer::default()), ("flow_published_at", pointer_of(&Location::PublishedAt))]
        {
            if !explicit.iter().any(|each| each.pointer == pointer) {
                fields.insert(field.into(), pointer);
            }
        }
        let mut projections: BTreeMap<_, _> =
            fields.into_iter().map(|(field, pointer)| (field.clone(), projection(field, &pointer))).collect();
        for Explicit { field, pointer, partition } in explicit {
            let built = Projection { explicit: true, partition: *partition, ..projection(field.clone(), pointer) };
            projections.insert(field.clone(), built);
        }
        projections.into_values().collect()
    }
}

fn pointer_of(location: &Location) -> Pointer {
    match location {
        Location::Document(extractor) => extractor.pointer.clone(),
        Location::PublishedAt => Pointer::from_names(PUBLISHED_AT.split('/').skip(1)),
        Location::Truncated => Pointer::from_names(TRUNCATED.split('/').skip(1)),
    }
}

/// Takes only names, types and formats. The next document may break an inferred bound or `required`, and what is
/// declared stands whether or not a document has shown it yet.
fn fill(written: &mut Shape, inferred: &Shape) {
    if inferred.types.is_empty() {
        return;
    }
    if written.types == Types::ANY {
        written.types = inferred.types;
        written.format = written.format.take().or_else(|| inferred.format.clone());
    }
    for (name, seen) in &inferred.properties {
        if !written.properties.contains_key(name) {
            let shape = written.property(name).cloned().unwrap_or_default();
            written.properties.insert(name.clone(), Property { required: false, shape });
        }
        if let Some(property) = written.properties.get_mut(name) {
            fill(&mut property.shape, &seen.shape);
        }
    }
    if let Some(items) = &inferred.items {
        fill(written.items.get_or_insert_default(), items);
    }
}

impl Loader<'_> {
    pub fn projections(
        &mut self,
        collection: &Collection,
        specs: Named<Or<At<Text<Pointer>>, ProjectionSpec>>,
    ) -> Vec<Projection> {
        let shape = collection.read_schema.shape();
        let automatic = collection.project(shape, &[]);
        if specs.0.is_empty() {
            return automatic;
        }
        let within = Within { shape, name: "the schema", infers: collection.infers };
        let mut explicit = Vec::new();
        for (field, spec) in specs.0 {
            let (location, partition) = match spec {
                Or::Short(location) => (location, false),
                Or::Long(spec) => (spec.location, spec.partition == Some(true)),
            };
            let mark = self.diagnostics.0.len();
            if partition {
                check_token(&field, "a partition", &mut self.diagnostics);
                self.key_part(&location, "partition", within);
            } else if ![PUBLISHED_AT, TRUNCATED, "/_meta/op"].contains(&location.0.to_string().as_str()) {
                self.locate(&location, "location", within);
            }
            let taken = automatic.binary_search_by(|each| each.field.cmp(&field)).ok();
            let taken = taken.filter(|_| self.is_sound_since(mark));
            if let Some(other) =
                taken.map(|index| pointer_of(&automatic[index].location)).filter(|it| *it != location.0)
            {
                let other = if other.0.is_empty() { "the whole document".into() } else { format!("`{other}`") };
                self.error(
                    &field.span,
                    format!("the field `{}` already stands for {other}", field.value),
                    "choose another name",
                );
            }
            explicit.push(Explicit { field: field.value, pointer: location.value.0, partition });
        }
        collection.project(shape, &explicit)
    }
}
