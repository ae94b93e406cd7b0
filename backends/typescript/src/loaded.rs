//! A module at work in an engine: for a shard, or as a shuffle lambda for a reader.

use crate::decimals::Decimals;
use crate::engine::{CallError, Engine, Script, Thrown};
use crate::reads::Reads;
use derivant_catalog::{Derivation, Shuffle};
use derivant_derive::concurrent::{CallId, Ending, Start};
use derivant_derive::module::{Form, Lambdas, LentState, LoadedModule, StateUpdate};
use derivant_derive::time::{Moment, Moments, TimeRules};
use derivant_derive::{Outputs, ReturnFlag, ShardSpec};
use derivant_doc::{Doc, Value};
use derivant_error::{Context, Error, Result, ensure};
use derivant_task::{Input, Shuffler};
use serde_json::json;
use std::sync::Arc;

/// The export that timers call.
pub const ON_TIMER: &str = "onTimer";
/// The export that is called when a shard ends.
pub const CLOSE: &str = "close";

/// A module that has passed its checks.
pub struct Prepared {
    pub derivation: Arc<Derivation>,
    pub script: Script,
    pub form: Form,
    pub is_async: bool,
    pub has_close: bool,
    /// Both by transform.
    pub stateful: Vec<bool>,
    /// What its documents are sure to have.
    pub reads: Vec<Reads>,
    pub time_rules: Option<TimeRules>,
    /// The module's file, as messages show it.
    pub file: String,
}

impl Prepared {
    pub fn shuffle_function(&self, transform: usize) -> Option<&str> {
        match &self.derivation.transforms[transform].shuffle {
            Shuffle::Lambda(code) => Some(code.text.trim()),
            _ => None,
        }
    }

    fn engine(&self) -> Result<Engine> {
        Engine::start(&self.script).map_err(|failure| failure.stop("the module's top level"))
    }

    /// Names the lambda's work on an input, for a failure that stops the shard.
    fn culprit(&self, lambda: &str, input: &Input<'_>) -> String {
        let transform = &self.derivation.transforms[input.transform].name;
        let (topic, partition) = input.real_place();
        let record = input.record;
        format!("{lambda} `{transform}`, at {topic} partition {partition}, offset {},", record.offset())
    }

    /// A bad output, or a thrown value that is no `Error`, has no line to show.
    fn cause(&self, thrown: &Thrown, function: &str) -> String {
        match thrown.places[..] {
            [] => format!("{thrown}, in `{function}` of {}", self.file),
            _ => thrown.to_string(),
        }
    }
}

/// Goes by the functions that this engine will really call, however the module came to export them.
fn find_reads(engine: &mut Engine) -> Result<()> {
    let replies = engine.ask("showLambdas", &[], "the module").map_err(|failure| failure.stop("the module"))?;
    let texts = replies.iter().flat_map(|(_, texts)| texts.items());
    engine.host.reads = texts.map(|text| Reads::of(text.as_str().unwrap_or_default())).collect();
    Ok(())
}

/// Documents are pruned by what the functions read when the module was checked.
fn check_reads(found: &[Reads], prepared: &Prepared) -> Result<()> {
    for ((found, promised), name) in found.iter().zip(&prepared.reads).zip(&prepared.script.names) {
        ensure!(
            *promised == Reads::Whole || found == promised,
            "{} assigns another function to `{name}` than it did when it was checked\n  hint: make the choice within \
             `{name}`",
            prepared.file
        );
    }
    Ok(())
}

pub struct Loaded {
    engine: Engine,
    prepared: Arc<Prepared>,
}

impl Loaded {
    pub fn new(prepared: &Arc<Prepared>) -> Result<Self> {
        let mut engine = prepared.engine()?;
        engine.host.uses_state = prepared.stateful.clone();
        engine.host.moments = prepared.time_rules.as_ref().map(|_| Moments::new(&prepared.derivation));
        engine.host.decimals = Decimals::for_module(prepared.form);
        if prepared.form == Form::Functions {
            find_reads(&mut engine)?;
            check_reads(&engine.host.reads, prepared)?;
        }
        if prepared.is_async {
            engine.ask("becomeAsync", &[], "the module").map_err(|failure| failure.stop("the module"))?;
        }
        Ok(Self { engine, prepared: prepared.clone() })
    }

    fn ask(&mut self, export: &str, request: &[Value<'_>], culprit: &str) -> Result<Outputs> {
        self.engine.ask(export, request, culprit).map_err(|failure| failure.stop(culprit))
    }

    fn call_lambdas(&mut self, inputs: &[Input<'_>], outputs: &mut Outputs) -> Result<usize> {
        let Self { engine, prepared } = self;
        let export = match prepared.time_rules {
            Some(_) if prepared.is_async => "fireTimers",
            Some(_) => "transformInTime",
            None => "transform",
        };
        // An index beyond the inputs is a timer's.
        let culprit = |index| match inputs.get(index) {
            Some(input) => prepared.culprit("transform", input),
            None => format!("`{ON_TIMER}`"),
        };
        let mut taken = 0;
        loop {
            let first = taken;
            match engine.feed(export, inputs, first, outputs, &culprit) {
                Ok(()) => taken = engine.taken(),
                Err(CallError::Other(error)) => return Err(error),
                Err(CallError::Thrown(thrown)) => {
                    let index = engine.progress();
                    let function = inputs.get(index).map_or(ON_TIMER, |input| &prepared.script.names[input.transform]);
                    return Err(Error::Record { input: index, cause: prepared.cause(&thrown, function) });
                }
            }
            if taken == inputs.len() || taken == first || outputs.is_full() || engine.watchdog().should_return() {
                return Ok(taken);
            }
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if self.prepared.has_close
            && !self.engine.is_spent
            && !std::thread::panicking()
            && let Err(error) = self.ask(CLOSE, &[], "`close`")
        {
            tracing::warn!(task = self.prepared.script.task, "{error}");
        }
    }
}

/// The shard's equal part of the 32-bit range, which Estuary's classes are told. Keys are not routed by it.
fn range(shard: &ShardSpec) -> Doc {
    let start = |index: u32| (u64::from(index) << 32) / u64::from(shard.count.max(1));
    let begin = start(shard.index);
    let end = start(shard.index + 1) - 1;
    Doc::from(&json!({"keyBegin": begin, "keyEnd": end, "rClockBegin": 0, "rClockEnd": u32::MAX}))
}

impl LoadedModule for Loaded {
    fn return_flag(&self) -> ReturnFlag {
        self.engine.watchdog().return_flag()
    }

    fn construct(&mut self, state: Value<'_>, shard: &ShardSpec) -> Result<()> {
        self.ask("construct", &[state, range(shard).root()], "the constructor").map(drop)
    }

    fn flush(&mut self, outputs: &mut Outputs) -> Result<()> {
        for (_, doc) in self.ask("flush", &[], "`flush`")?.iter() {
            let doc = outputs.tape.copy(doc);
            outputs.emit(0, doc)?;
        }
        Ok(())
    }

    fn start_commit(&mut self) -> Result<Option<StateUpdate>> {
        let replies = self.ask("startCommit", &[], "`startCommit`")?;
        let mut replies = replies.iter().map(|(_, value)| value);
        let Some(updated) = replies.next() else { return Ok(None) };
        let merge_patch = replies.next().and_then(Value::as_bool) == Some(true);
        Ok(Some(StateUpdate { updated: updated.into(), merge_patch }))
    }

    fn reset(&mut self) -> Result<()> {
        self.ask("reset", &[], "`reset`").map(drop)
    }

    fn release_memory(&mut self) {
        self.engine.collect_garbage();
    }
}

impl Lambdas for Loaded {
    fn process(&mut self, inputs: &[Input<'_>], state: &mut LentState, outputs: &mut Outputs) -> Result<usize> {
        if inputs.is_empty() && self.prepared.time_rules.is_none() {
            return Ok(0);
        }
        self.engine.host.state = state.take();
        let taken = self.call_lambdas(inputs, outputs);
        *state = self.engine.host.state.take();
        taken
    }

    fn is_async(&self) -> bool {
        self.prepared.is_async
    }

    fn exchange(
        &mut self,
        inputs: &[Input<'_>],
        first: CallId,
        starts: &[Start],
        state: &mut LentState,
    ) -> Result<Vec<(usize, Ending)>> {
        let Self { engine, prepared } = self;
        let (mut begun, mut endings) = (Vec::new(), Vec::new());
        for &Start { index, clock } in starts {
            let input = &inputs[index];
            let untimed = Moment { shuffle_key: input.shuffle_key, ..Moment::default() };
            let moment = engine.host.moments.as_ref().map_or(untimed, |moments| moments.of(input));
            match state.as_mut().map_or(Ok(true), |state| state.begin_draft(first + index as CallId, moment, clock))? {
                true => begun.push(index),
                false => endings.push((index, Ending::AwaitsTimer)),
            }
        }
        if begun.is_empty() && !endings.is_empty() {
            return Ok(endings);
        }
        engine.host.state = state.take();
        let outcome = engine.start_calls(inputs, first, &begun);
        *state = engine.host.state.take();
        outcome.map_err(|failure| failure.stop("an async function"))?;

        for (index, outcome) in std::mem::take(&mut engine.host.calls.ended) {
            let function = &prepared.script.names[inputs[index].transform];
            let ending = match outcome {
                Ok(outputs) => Ending::Gave(outputs),
                Err(error) => Ending::Failed(prepared.cause(&engine.locate(&error.message, &error.stack), function)),
            };
            endings.push((index, ending));
        }
        Ok(endings)
    }
}

pub struct ModuleShuffler {
    engine: Engine,
    prepared: Arc<Prepared>,
    function: String,
    keys: Outputs,
}

impl ModuleShuffler {
    pub fn open(prepared: &Arc<Prepared>, transform: usize) -> Result<Self> {
        let function = prepared.shuffle_function(transform).context("the transform has no shuffle lambda")?;
        let mut engine = prepared.engine()?;
        let name = Doc::from(&json!(function));
        engine.ask("becomeShuffler", &[name.root()], function).map_err(|failure| failure.stop(function))?;
        find_reads(&mut engine)?;
        Ok(Self { engine, prepared: prepared.clone(), function: function.into(), keys: Outputs::default() })
    }
}

impl Shuffler for ModuleShuffler {
    fn keys(&mut self, inputs: &[Input<'_>], key: &mut dyn FnMut(Result<Value<'_>, String>)) -> Result<()> {
        let Self { engine, prepared, function, keys } = self;
        let culprit = |input| prepared.culprit("the shuffle lambda of transform", &inputs[input]);
        let mut taken = 0;
        while taken < inputs.len() {
            keys.clear();
            let outcome = engine.feed("shuffle", inputs, taken, keys, &culprit);
            keys.iter().for_each(|(_, parts)| key(Ok(parts)));
            match outcome {
                Ok(()) => {}
                Err(CallError::Thrown(thrown)) => key(Err(prepared.cause(&thrown, function))),
                Err(failure) => return Err(failure.stop(function)),
            }
            taken = engine.progress() + 1;
        }
        Ok(())
    }
}
