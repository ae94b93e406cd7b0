//! Lambdas in TypeScript: oxc strips the types, and deno_core runs the result, on V8 or on QuickJS.
//!
//! Each shard has an engine of its own. `guest/` is our code inside it, and `wire` is how documents get there.

mod changes;
mod decimals;
mod engine;
mod fetch;
mod files;
mod generate;
mod heap;
mod host;
mod loaded;
mod naming;
mod outline;
mod packages;
mod program;
mod reads;
mod resolver;
mod starter;
mod transpile;
mod types;
mod web;
mod wire;

use derivant_catalog::{Code, Derivation, Diagnostics, Using};
use derivant_derive::{Backend, Example, Generated, Language, Limits, OnPrint, Program, Starter, StarterTransform};
use derivant_error::Result;
use derivant_schema::Shape;
use program::ModuleProgram;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const LANGUAGE: Language = Language {
    key: "typescript",
    name: "TypeScript",
    extension: "ts",
    comment: "//",
    keywords: "export import from function return yield if else for while of const let class extends async await new \
        throw try catch type interface null undefined true false",
    ignores_case: false,
};

/// The JavaScript engine of this build.
pub const ENGINE: &str = if cfg!(feature = "v8") { "V8" } else { "QuickJS" };

pub struct TypeScript {
    limits: Limits,
    on_print: Option<OnPrint>,
}

impl TypeScript {
    pub fn new(limits: Limits) -> Self {
        Self { limits, on_print: None }
    }

    pub fn printing_to(self, on_print: Option<OnPrint>) -> Self {
        Self { on_print, ..self }
    }
}

fn module_of(derivation: &Derivation) -> Option<&Code> {
    match &derivation.using {
        Using::Module { module, .. } => Some(module),
        _ => None,
    }
}

impl Backend for TypeScript {
    fn language(&self) -> &'static Language {
        &LANGUAGE
    }

    fn prepare(&self, derivation: &Arc<Derivation>, diagnostics: &mut Diagnostics) -> Option<Arc<dyn Program>> {
        if let Using::Module { language_span, dependencies, .. } = &derivation.using
            && !dependencies.is_empty()
        {
            let hint = "install packages with `npm install`, and import them by name";
            diagnostics.error(language_span, "a TypeScript module cannot have `dependencies`", hint);
            return None;
        }
        let module = module_of(derivation)?;
        Some(Arc::new(ModuleProgram::prepare(derivation, module, self.limits, self.on_print.clone(), diagnostics)?))
    }

    fn generate(&self, root: &Path, derivations: &[&Derivation], inferred: &BTreeMap<String, Shape>) -> Vec<Generated> {
        let modules = derivations.iter().filter_map(|&derivation| Some((derivation, module_of(derivation)?)));
        generate::files(root, &modules.collect::<Vec<_>>(), inferred)
    }

    fn imported_files(&self, text: &str, path: &Path) -> Result<Vec<PathBuf>> {
        Ok(files::imported_files(text, path))
    }

    fn starter(&self, stem: &str, transforms: &[StarterTransform<'_>]) -> Starter {
        Starter::module(format!("{stem}.ts"), starter::passing_on(transforms))
    }

    fn example(&self) -> Example {
        starter::EXAMPLE
    }
}

#[cfg(test)]
mod tests;
