//! A module checked against its derivation's transforms.

use crate::engine::{CallError, Engine, Script};
use crate::fetch::{Hosts, Network};
use crate::files::Files;
use crate::loaded::{CLOSE, Loaded, ModuleShuffler, ON_TIMER, Prepared};
use crate::naming::camel_case;
use crate::outline::Outline;
use crate::reads::Reads;
use derivant_catalog::{Code, Derivation, Diagnostics, Shuffle, Span, Transform, Using, nearest};
use derivant_derive::module::{ClassMemory, Driver, Form, data_files};
use derivant_derive::time::TimeRules;
use derivant_derive::{Instance, Limits, OnPrint, Program, ShardSpec};
use derivant_error::{Error, Result};
use derivant_task::Shuffler;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The members of a class that are not transforms.
const HOOKS: [&str; 4] = ["constructor", "flush", "startCommit", "reset"];

/// What `describe` in `guest/driver.ts` found.
#[derive(Deserialize)]
struct Exports {
    functions: BTreeMap<String, Signature>,
    /// Of the class `Derivation`, if there is one.
    methods: Option<BTreeMap<String, Signature>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signature {
    parameters: usize,
    is_async: bool,
    text: String,
}

pub struct ModuleProgram {
    prepared: Arc<Prepared>,
    outline: Outline,
    class_memory: Option<ClassMemory>,
}

fn describe(script: &Script) -> Result<Exports, CallError> {
    let replies = Engine::start(script)?.ask("describe", &[], "the module's top level")?;
    let json = replies.iter().next().map(|(_, exports)| exports.to_vec()).unwrap_or_default();
    Ok(serde_json::from_slice(&json).map_err(Error::from)?)
}

impl ModuleProgram {
    pub fn prepare(
        derivation: &Arc<Derivation>,
        module: &Code,
        limits: Limits,
        on_print: Option<OnPrint>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        if module.missing {
            diagnostics.error(&module.span, "this module does not exist", "`derivant generate` writes a stub");
            return None;
        }
        let errors = diagnostics.errors();
        let names = derivation.transforms.iter().map(|transform| camel_case(&transform.name)).collect();
        let Using::Module { language_span, include, allow_net, .. } = &derivation.using else { return None };
        let network = Arc::new(Network::new(Hosts::parse(allow_net, diagnostics)));
        let data = data_files(include).map_err(|error| diagnostics.error(language_span, error.to_string(), "")).ok()?;
        let files = Files::read(module, &data, diagnostics)?;
        let outline = Outline::of(&files);
        let script = Script { task: derivation.task.name.clone(), files, network, names, limits, on_print };
        // On a thread of its own, as the engine cannot run inside the caller's async runtime.
        let described = std::thread::scope(|scope| scope.spawn(|| describe(&script)).join());
        let exports = match described.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            Ok(exports) => exports,
            Err(failure) => {
                report(failure, module, diagnostics);
                return None;
            }
        };
        let form = if exports.methods.is_some() { Form::Class } else { Form::Functions };
        let mut check = Check { exports: &exports, outline: &outline, module, diagnostics };
        check.refuse_runtime_v2();
        let mut stateful = Vec::new();
        for (index, (transform, name)) in derivation.transforms.iter().zip(&script.names).enumerate() {
            let takes_context = check.lambda(transform, name, &script.names[..index]);
            stateful.push(form.is_stateful(transform, takes_context));
        }
        let on_timer = check.on_timer(derivation, &script.names);
        let is_declared_async = |name: &str| exports.functions.get(name).is_some_and(|function| function.is_async);
        let mut called = script.names.iter().map(String::as_str).chain(on_timer.as_ref().map(|_| ON_TIMER));
        let is_async = form.is_async(derivation, called.any(is_declared_async), diagnostics);
        let time_rules = form.time_rules(derivation, on_timer.as_ref(), &mut stateful, diagnostics);
        if diagnostics.errors() > errors {
            return None;
        }
        let file = module.span.file.name.clone();
        // One that needs arguments is a helper that happens to have the name.
        let has_close = !is_taken(CLOSE, derivation, &script.names)
            && exports.functions.get(CLOSE).is_some_and(|function| function.parameters == 0);
        let class_memory = exports
            .methods
            .as_ref()
            .map(|methods| outline.class_memory(&script.files.main, instance_memory(methods, &script.names, &outline)));
        let derivation = derivation.clone();
        let reads = reads_of_exports(&script, &exports);
        let prepared =
            Arc::new(Prepared { derivation, script, form, is_async, has_close, stateful, reads, time_rules, file });
        Some(Self { prepared, outline, class_memory })
    }
}

/// By transform.
fn reads_of_exports(script: &Script, exports: &Exports) -> Vec<Reads> {
    let main = script.files.scripts().find(|(url, _)| **url == script.files.main).filter(|_| exports.methods.is_none());
    let reads = |name| Some(Reads::of_export(&main.as_ref()?.1, name, &exports.functions.get(name)?.text));
    script.names.iter().map(|name| reads(name.as_str()).unwrap_or(Reads::Whole)).collect()
}

/// Whether the name is that of a transform's function, or of its shuffle function.
fn is_taken(name: &str, derivation: &Derivation, names: &[String]) -> bool {
    let is_shuffle =
        |transform: &Transform| matches!(&transform.shuffle, Shuffle::Lambda(code) if code.text.trim() == name);
    names.iter().any(|other| other == name) || derivation.transforms.iter().any(is_shuffle)
}

/// Why an instance of the class may keep something from one document to the next. It may call its own methods.
fn instance_memory(methods: &BTreeMap<String, Signature>, names: &[String], outline: &Outline) -> Option<String> {
    if let Some(hook) = ["startCommit", "flush"].into_iter().find(|hook| methods.contains_key(*hook)) {
        return Some(format!("has `{hook}`"));
    }
    if let Some(name) = names.iter().find(|name| !methods.contains_key(*name)) {
        return Some(format!("has `{name}` as a field, which may hold on to anything"));
    }
    outline.uses_of_this().iter().find_map(|member| match member {
        Some(member) if methods.contains_key(member) => None,
        Some(member) => Some(format!("uses `this.{member}`")),
        None => Some("uses `this` for more than its methods".into()),
    })
}

fn report(failure: CallError, module: &Code, diagnostics: &mut Diagnostics) {
    let (message, place) = match failure {
        CallError::Thrown(thrown) => (thrown.message, thrown.places.into_iter().next()),
        CallError::Other(error) => (error.to_string(), None),
    };
    let span = place.unwrap_or_else(|| module.span_of(0..0));
    diagnostics.error(&span, format!("the module failed to load: {message}"), "its top level runs when it is loaded");
}

struct Check<'a> {
    exports: &'a Exports,
    outline: &'a Outline,
    module: &'a Code,
    diagnostics: &'a mut Diagnostics,
}

impl Check<'_> {
    /// Where the module most likely defines `name`.
    fn place_of(&self, name: &str) -> Span {
        let start = self.module.text.find(&format!("{name}("));
        self.module.span_of(start.map_or(0..0, |start| start..start + name.len()))
    }

    fn refuse_runtime_v2(&mut self) {
        let Some(methods) = &self.exports.methods else { return };
        if methods.get("flush").is_some_and(|flush| flush.parameters > 0) && !methods.contains_key("startCommit") {
            let message = "`flush(statePatches)` belongs to Estuary's `enable-runtime-v2` API, which is not supported";
            let hint = "take no parameter here, and return `{state: {updated, mergePatch}}` from `startCommit`";
            self.diagnostics.error(&self.place_of("flush"), message, hint);
        }
    }

    /// Where the function for timers is. A transform may have its name, and the module then has no timers.
    fn on_timer(&mut self, derivation: &Derivation, names: &[String]) -> Option<Span> {
        if is_taken(ON_TIMER, derivation, names) {
            return None;
        }
        if self.exports.functions.contains_key(ON_TIMER) {
            return Some(self.place_of(ON_TIMER));
        }
        const USE: &str = "ctx.timers.set(";
        if let Some(start) = self.module.text.find(USE) {
            let hint = format!("add `export function {ON_TIMER}(timer, ctx)`");
            let span = self.module.span_of(start..start + USE.len() - 1);
            self.diagnostics.warn(&span, "`ctx.timers` would have nothing to call", hint);
        }
        None
    }

    /// Returns whether the transform is a function that takes `ctx`.
    fn lambda(&mut self, transform: &Transform, name: &str, earlier: &[String]) -> bool {
        let exports = self.exports;
        if let Shuffle::Lambda(code) = &transform.shuffle {
            let name = code.text.trim();
            let function = self.find(&exports.functions, name, &code.span, "the module exports no function");
            self.refuse_async(
                name,
                function,
                "remove `async`: a shuffle function computes the key from the document alone",
            );
        }
        let is_hook = exports.methods.is_some() && HOOKS.contains(&name);
        if is_hook || earlier.iter().any(|other| other == name) {
            let message = format!("transform `{}` would be `{name}` in the module, which is taken", transform.name);
            self.diagnostics.error(&transform.span, message, "rename the transform");
            return false;
        }
        let Some(methods) = &exports.methods else {
            let function = self.find(&exports.functions, name, &transform.span, "the module exports no function");
            return function.is_some_and(|found| found.parameters > 1);
        };
        // A function in a field exists only once the class is constructed.
        if methods.contains_key(name) || !self.outline.has_field(name) {
            let method = self.find(methods, name, &transform.span, "class `Derivation` has no method");
            self.refuse_async(
                name,
                method,
                "export an async function in place of the class, or finish the work in `flush`",
            );
        }
        false
    }

    fn find<'a>(
        &mut self,
        among: &'a BTreeMap<String, Signature>,
        name: &str,
        wanted_at: &Span,
        absence: &str,
    ) -> Option<&'a Signature> {
        let found = among.get(name);
        if found.is_none() {
            let file = &self.module.span.file.name;
            let hint = match nearest(name, among.keys()) {
                Some(near) => format!("{file} has `{near}`: did you mean that?"),
                None => format!("define `{name}` in {file}"),
            };
            self.diagnostics.error(wanted_at, format!("{absence} `{name}`"), hint);
        }
        found
    }

    fn refuse_async(&mut self, name: &str, function: Option<&Signature>, hint: &str) {
        if function.is_some_and(|function| function.is_async) {
            self.diagnostics.error(&self.place_of(name), format!("`{name}` must be synchronous"), hint);
        }
    }
}

impl Program for ModuleProgram {
    fn state_form(&self) -> &'static str {
        self.prepared.form.state_form()
    }

    fn change_syntax(&self) -> &'static dyn derivant_derive::ChangeSyntax {
        &crate::changes::TypeScriptChanges
    }

    fn is_stateful(&self, transform: usize) -> bool {
        self.prepared.stateful[transform]
    }

    fn reads(&self, transform: usize) -> Option<Vec<String>> {
        match &self.prepared.reads[transform] {
            Reads::Properties(names) => Some(names.clone()),
            Reads::Whole => None,
        }
    }

    fn class_memory(&self) -> Option<&ClassMemory> {
        self.class_memory.as_ref()
    }

    fn shuffle_fingerprint(&self, transform: usize) -> Option<String> {
        let function = self.prepared.shuffle_function(transform)?;
        Some(self.outline.fingerprint(&self.prepared.script.files.main, function))
    }

    fn time_rules(&self) -> Option<&TimeRules> {
        self.prepared.time_rules.as_ref()
    }

    fn open(&self, shard: &ShardSpec) -> Result<Box<dyn Instance>> {
        let Prepared { form, stateful, time_rules, script, .. } = &*self.prepared;
        let module = Loaded::new(&self.prepared)?;
        Ok(Box::new(Driver::open(module, *form, stateful.contains(&true), time_rules.as_ref(), script.limits, shard)?))
    }

    fn shuffler(&self, transform: usize) -> Result<Box<dyn Shuffler>> {
        Ok(Box::new(ModuleShuffler::open(&self.prepared, transform)?))
    }
}
