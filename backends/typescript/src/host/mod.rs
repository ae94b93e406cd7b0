//! What JavaScript asks of its shard: messages, `ctx.state` and record metadata. See `guest/ops.ts`.

pub mod calls;
pub mod timers;

use crate::decimals::Decimals;
use crate::heap::Heap;
use crate::reads::Reads;
use crate::wire::{Decoder, Encoder};
use calls::Calls;
use deno_core::{OpState, op2, v8};
use deno_error::JsErrorBox;
use derivant_derive::Outputs;
use derivant_derive::module::{LentState, ModuleState, StateError};
use derivant_derive::time::{FIRST_TIMER, Moments};
use derivant_doc::{Id, Name, Tape, Value};
use derivant_error::{Error, Result, permanent};
use derivant_task::{Input, metadata};
use std::ptr::NonNull;
use std::sync::Arc;

pub struct Host {
    pub message: Encoder,
    pub decimals: Decimals,
    /// By transform. Empty for a class, which gets whole documents.
    pub reads: Vec<Reads>,
    /// By transform. Empty in a shuffler.
    pub uses_state: Vec<bool>,
    /// Set if the module has timers or expiry.
    pub moments: Option<Moments>,
    pub calls: Calls,
    /// These three are lent by the running call.
    pub state: LentState,
    pub inputs: Lent,
    pub outputs: Outputs,
    /// A failure on this side, which stands even if the lambda catches its exception.
    pub failure: Option<Error>,
    names: Vec<Name>,
    scratch: Tape,
}

/// The inputs of the running call, with their lifetime erased, as they must pass through the engine.
#[derive(Default)]
pub struct Lent(Option<NonNull<[Input<'static>]>>);

impl Lent {
    /// # Safety
    /// The result must be dropped before the borrow of `inputs` ends.
    pub unsafe fn new(inputs: &[Input<'_>]) -> Self {
        Self(Some(NonNull::slice_from_raw_parts(NonNull::from(inputs).cast(), inputs.len())))
    }

    #[inline]
    fn get(&self, index: u32) -> Result<&Input<'_>, JsErrorBox> {
        // SAFETY: the inputs outlive `self`, by the contract of `new`.
        let inputs = self.0.map(|inputs| unsafe { inputs.as_ref() }).unwrap_or_default();
        inputs.get(index as usize).ok_or_else(|| match is_timer(index) {
            true => JsErrorBox::generic("a timer has no record: keep what you need of one in its data"),
            false => outside_call(),
        })
    }
}

#[inline]
fn is_timer(index: u32) -> bool {
    index as usize >= FIRST_TIMER
}

fn outside_call() -> JsErrorBox {
    JsErrorBox::generic(StateError::OutsideCall.to_string())
}

impl Host {
    pub fn new() -> Self {
        Self {
            message: Encoder::new(),
            decimals: Decimals::default(),
            reads: Vec::new(),
            state: None,
            uses_state: Vec::new(),
            moments: None,
            calls: Calls::default(),
            inputs: Lent::default(),
            outputs: Outputs::default(),
            failure: None,
            names: Vec::new(),
            scratch: Tape::default(),
        }
    }

    /// Copies the message's words if they fit, and returns its status.
    #[inline]
    fn deliver(&self, words: &mut [f64]) -> u32 {
        if let Some(words) = words.get_mut(..self.message.words.len()) {
            words.copy_from_slice(&self.message.words);
        }
        self.message.words.len() as u32 * 2 + u32::from(!self.message.text.is_empty())
    }
}

/// What an op on `ctx.state` works with, beside the state itself.
struct StateCall<'a> {
    input: usize,
    shuffle_key: Option<&'a [u8]>,
    message: &'a mut Encoder,
    decimals: &'a mut Decimals,
    names: &'a [Name],
    scratch: &'a mut Tape,
}

impl StateCall<'_> {
    /// Reads the value that JavaScript has written from `start` on into `scratch`. `name` is its name in the state.
    #[inline]
    fn receive(&mut self, name: &str, words: &[f64], start: u32, text: &str, what: &str) -> Result<Id, String> {
        self.scratch.clear();
        let words = words.get(start as usize..).unwrap_or_default();
        let value = Decoder::new(words, text, self.names).value(self.scratch).ok_or_else(|| malformed().to_string())?;
        self.decimals
            .restore(self.input, Some(name), value, self.scratch)
            .map_err(|cause| format!("in {what}, {cause}"))
    }

    #[inline]
    fn reply(&mut self, name: Option<&str>, value: Value<'_>) {
        self.message.clear();
        self.message.value(value);
        if self.message.take_inexact() {
            self.decimals.note(self.input, name, value);
        }
    }
}

/// Runs `work` on the state of the input or timer at `index`, and turns its error into an exception.
#[inline]
fn with_state<T: Default>(
    ops: &mut OpState,
    index: u32,
    work: impl FnOnce(&mut ModuleState, StateCall<'_>) -> Result<T, StateError>,
) -> Result<T, JsErrorBox> {
    let Host { message, decimals, uses_state, state, inputs, names, scratch, calls, .. } = ops.borrow_mut();
    let input = if is_timer(index) { None } else { Some(inputs.get(index)?) };
    let shuffle_key = input.and_then(|input| input.shuffle_key);
    let call = StateCall { input: index as usize, shuffle_key, message, decimals, names, scratch };
    let outcome = match state {
        Some(state) if input.is_none_or(|input| uses_state[input.transform]) => {
            if let Some(first) = calls.first {
                state.resume(first + u64::from(index));
            }
            work(state, call)
        }
        _ if uses_state.is_empty() => return Err(JsErrorBox::generic("a shuffle lambda has no ctx.state")),
        _ if shuffle_key.is_none() => Err(StateError::NoKey),
        _ => return Err(JsErrorBox::generic("to use ctx.state, declare `ctx` as a parameter with no default")),
    };
    match outcome {
        Ok(result) => Ok(result),
        // Making an exception would run JavaScript, which would use up the request to end the call.
        Err(StateError::PastMemoryLimit) => {
            ops.borrow::<Arc<Heap>>().end_call();
            Ok(T::default())
        }
        Err(error) => Err(JsErrorBox::generic(error.to_string())),
    }
}

fn malformed() -> Error {
    permanent!("a value from JavaScript is malformed: the module may have replaced a built-in")
}

#[op2(fast)]
pub fn op_receive(state: &mut OpState, #[buffer] words: &mut [f64]) -> u32 {
    state.borrow::<Host>().deliver(words)
}

#[op2]
pub fn op_received_text<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &mut OpState,
) -> Result<v8::Local<'s, v8::String>, JsErrorBox> {
    v8::String::new(scope, &state.borrow::<Host>().message.text).ok_or_else(|| JsErrorBox::range_error("too much text"))
}

#[op2]
#[serde]
pub fn op_shape(state: &mut OpState, id: u32) -> Vec<String> {
    state.borrow::<Host>().message.names_of(id as usize)
}

#[op2(fast)]
pub fn op_define_name(state: &mut OpState, #[string] name: &str) {
    state.borrow_mut::<Host>().names.push(Name::new(name));
}

/// The message is the index of an input and then a value, any number of times.
#[op2(fast)]
pub fn op_emit(state: &mut OpState, #[buffer] words: &[f64], length: u32, #[string] text: &str) {
    let Host { outputs, names, decimals, failure, .. } = state.borrow_mut();
    let mut decoder = Decoder::new(words.get(..length as usize).unwrap_or_default(), text, names);
    let mut emit = |input: usize, decoder: &mut Decoder<'_>| {
        let value = decoder.value(&mut outputs.tape).ok_or_else(malformed)?;
        let value = decimals.restore(input, None, value, &mut outputs.tape);
        let value = value.map_err(|cause| Error::Record { input, cause: format!("in the output, {cause}") })?;
        outputs.emit(input, value)
    };
    while let Some(input) = decoder.word() {
        if let Err(error) = emit(input, &mut decoder) {
            failure.get_or_insert(error);
            return;
        }
    }
}

/// Returns the reply's status, or 0 if there is no value.
#[op2(fast)]
pub fn op_state_get(
    ops: &mut OpState,
    input: u32,
    #[string] name: &str,
    #[buffer] words: &mut [f64],
) -> Result<u32, JsErrorBox> {
    let is_found = with_state(ops, input, |state, mut call| {
        let Some(value) = state.get(call.shuffle_key, name)? else { return Ok(false) };
        call.reply(Some(name), value);
        Ok(true)
    })?;
    Ok(if is_found { ops.borrow::<Host>().deliver(words) } else { 0 })
}

#[op2(fast)]
pub fn op_state_set(
    ops: &mut OpState,
    input: u32,
    #[string] name: &str,
    #[buffer] words: &[f64],
    start: u32,
    #[string] text: &str,
) -> Result<(), JsErrorBox> {
    let problem =
        with_state(ops, input, |state, mut call| match call.receive(name, words, start, text, "the state") {
            Ok(value) => state.set(call.shuffle_key, name, call.scratch.get(value)).map(|()| None),
            Err(problem) => Ok(Some(problem)),
        })?;
    problem.map_or(Ok(()), |problem| Err(JsErrorBox::type_error(problem)))
}

#[op2(fast)]
pub fn op_state_delete(ops: &mut OpState, input: u32, #[string] name: &str) -> Result<(), JsErrorBox> {
    with_state(ops, input, |state, call| state.delete(call.shuffle_key, name))
}

/// Replies with an array of `[name, value]`.
#[op2(fast)]
pub fn op_state_scan(ops: &mut OpState, input: u32, #[string] prefix: &str) -> Result<(), JsErrorBox> {
    with_state(ops, input, |state, mut call| {
        let pairs = state.scan(call.shuffle_key, prefix)?;
        call.reply(None, pairs);
        Ok(())
    })
}

#[op2]
#[string]
pub fn op_published_at(state: &mut OpState, input: u32) -> Result<String, JsErrorBox> {
    Ok(metadata::published_at(state.borrow::<Host>().inputs.get(input)?.record.time()).to_string())
}

#[op2(fast)]
pub fn op_kafka(state: &mut OpState, input: u32) -> Result<(), JsErrorBox> {
    let host = state.borrow_mut::<Host>();
    host.scratch.clear();
    metadata::kafka(host.inputs.get(input)?, &mut host.scratch);
    host.message.clear();
    host.message.value(host.scratch.get(Default::default()));
    Ok(())
}
