use crate::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use derivant_schema::Shape;

#[derive(Clone, Default)]
pub struct LoadOptions {
    pub allow_missing_code: bool,
    pub files: Option<BTreeMap<PathBuf, String>>,
    pub live: BTreeMap<String, Arc<Collection>>,
}
pub struct Loaded { pub plan: Plan, pub diagnostics: Diagnostics }
#[derive(Debug, thiserror::Error)]
#[error("cannot read the catalog {}: {cause}", path.display())]
pub struct LoadError { pub path: PathBuf, pub cause: std::io::Error }
pub fn load(path: &Path, _: &LoadOptions) -> Result<Loaded, LoadError> {
    Err(LoadError { path: path.into(), cause: std::io::Error::other("the loader has not landed yet") })
}
pub fn json_schema() -> serde_json::Value { true.into() }
impl Collection {
    pub fn shape_with(&self, _: Option<&Shape>) -> Shape { unimplemented!() }
    pub fn projections_with(&self, _: Option<&Shape>) -> Vec<Projection> { self.projections.clone() }
}
