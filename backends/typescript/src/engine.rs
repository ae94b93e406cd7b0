//! One JavaScript runtime with a derivation's module loaded, and calls into `guest/driver.ts` under the limits.

use crate::fetch::{self, Network, Requests};
use crate::files::{self, DRIVER, Files};
use crate::heap::Heap;
use crate::host::{self, Host, Lent, calls, timers};
use crate::web;
use deno_core::error::{CoreError, CoreErrorKind, JsError};
use deno_core::{Extension, JsRuntime, OpDecl, PollEventLoopOptions, RuntimeOptions, v8};
use derivant_catalog::Span;
use derivant_derive::concurrent::CallId;
use derivant_derive::{Limits, Outputs, Watchdog};
use derivant_doc::{Doc, Value};
use derivant_error::{Context, Error, Result, permanent};
use derivant_task::Input;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

const OPS: &[OpDecl] = &[
    host::op_receive(),
    host::op_received_text(),
    host::op_shape(),
    host::op_define_name(),
    host::op_emit(),
    host::op_state_get(),
    host::op_state_set(),
    host::op_state_delete(),
    host::op_state_scan(),
    timers::op_timer_set(),
    timers::op_timer_delete(),
    timers::op_step(),
    timers::op_time(),
    timers::op_is_late(),
    host::op_published_at(),
    host::op_kafka(),
    calls::op_give(),
    calls::op_call_ended(),
    calls::op_call_failed(),
    fetch::op_fetch(),
    fetch::op_fetch_body(),
    fetch::op_fetch_abort(),
    files::op_common_js(),
    web::op_log(),
    web::op_random_uuid(),
    web::op_atob(),
    web::op_btoa(),
    web::op_encoding(),
    web::op_decode_text(),
    web::op_url(),
    web::op_parse_query(),
    web::op_write_query(),
];

/// Small enough to stay in the processor's cache, and for its text to be born in V8's young generation.
const FEED_BYTES: usize = 128 << 10;
const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_PLACES: usize = 4;
/// The time limit is waited out in this many parts, which spares a process that was merely suspended.
const WAITS: u32 = 10;
/// For `limitTextToSplit` in `guest/globals.ts`. A quarter of the most items that V8 can put in an array.
const LONGEST_TEXT: Option<usize> = if cfg!(feature = "v8") { Some(1 << 25) } else { None };

/// All that it takes to start an engine for a derivation.
#[derive(Clone)]
pub struct Script {
    pub task: String,
    pub files: Files,
    pub network: Arc<Network>,
    /// The name of each transform's function or method.
    pub names: Vec<String>,
    pub limits: Limits,
    pub on_print: Option<derivant_derive::OnPrint>,
}

/// An exception, and the user's lines that it passed through, innermost first.
pub struct Thrown {
    pub message: String,
    pub places: Vec<Span>,
}

impl fmt::Display for Thrown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        self.places.iter().enumerate().try_for_each(|(depth, place)| {
            write!(formatter, "{} {place}", if depth == 0 { ", at" } else { ", called from" })
        })
    }
}

/// Why a call into JavaScript gave no result.
pub enum CallError {
    Thrown(Thrown),
    /// A limit was passed, or the failure is not the call's own.
    Other(Error),
}

impl CallError {
    /// For a call that no one record is to blame for.
    pub fn stop(self, culprit: &str) -> Error {
        match self {
            Self::Thrown(thrown) => permanent!("{culprit} failed: {thrown}"),
            Self::Other(Error::Record { cause, .. }) => permanent!("{culprit} failed: {cause}"),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// The fields are dropped in order: JavaScript holds the watchdog's signals, and V8 posts tasks to tokio.
pub struct Engine {
    driver: Option<v8::Global<v8::Object>>,
    runtime: JsRuntime,
    tokio: tokio::runtime::Runtime,
    watchdog: Watchdog,
    limits: Limits,
    heap: Arc<Heap>,
    files: Files,
    /// The most inputs to feed at once. It shrinks when calls end early, since the rest are then encoded again.
    stride: usize,
    /// A call has been interrupted at a limit, so the module is in no state to run again.
    pub is_spent: bool,
    /// Changes places with an empty one in the runtime for the length of a call.
    pub host: Host,
}

/// Makes an isolate its thread's current one. Between calls none is, so a thread may hold several, in any order.
struct Entered(v8::UnsafeRawIsolatePtr);

impl Entered {
    fn new(runtime: &mut JsRuntime) -> Self {
        // SAFETY: an engine stays on its thread, and `drop` exits again.
        unsafe {
            runtime.v8_isolate().enter();
            Self(runtime.v8_isolate().as_raw_isolate_ptr())
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this is a local of a call on the engine, so the isolate is alive and current.
        unsafe { v8::Isolate::from_raw_isolate_ptr(self.0).exit() }
    }
}

impl Engine {
    /// Runs the module's top level.
    pub fn start(script: &Script) -> Result<Self, CallError> {
        let mut engine = Self::new(script).context("cannot start the JavaScript engine")?;
        let limits = serde_json::json!({
            "depth": derivant_doc::MAX_DEPTH, "documents": Outputs::MAX_PER_INPUT, "bytes": Outputs::MAX_BYTES_PER_INPUT
        });
        let request = serde_json::json!({"url": script.files.main.as_str(), "names": script.names, "limits": limits, "longestText": LONGEST_TEXT});
        engine.ask("load", &[Doc::from(&request).root()], "the module's top level")?;
        Ok(engine)
    }

    fn new(script: &Script) -> Result<Self> {
        #[cfg(feature = "v8")]
        keep_loops_interruptible();
        let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let heap = Heap::new(script.limits.memory);
        let mut runtime = tokio.block_on(async {
            JsRuntime::try_new(RuntimeOptions {
                module_loader: Some(Rc::new(script.files.clone())),
                extensions: vec![Extension { name: "derivant", ops: OPS.into(), ..Extension::default() }],
                create_params: Some(heap.create_params()),
                ..RuntimeOptions::default()
            })
            .map_err(|error| permanent!("{error}"))
        })?;
        heap.guard(&mut runtime);
        runtime.op_state().borrow_mut().put(heap.clone());
        runtime
            .op_state()
            .borrow_mut()
            .put(web::Console { task: script.task.clone(), on_print: script.on_print.clone() });
        runtime.op_state().borrow_mut().put(Host::new());
        runtime.op_state().borrow_mut().put(script.files.clone());
        runtime.op_state().borrow_mut().put(Requests::new(script.network.clone()));
        let isolate = runtime.v8_isolate().thread_safe_handle();
        let watchdog = Watchdog::new(script.limits.time, move || _ = isolate.terminate_execution())?;
        // SAFETY: a new isolate is entered, and `Engine::drop` enters it again for its disposal.
        unsafe { runtime.v8_isolate().exit() };
        let mut engine = Self {
            driver: None,
            runtime,
            tokio,
            watchdog,
            limits: script.limits,
            heap,
            files: script.files.clone(),
            stride: usize::MAX,
            is_spent: false,
            host: Host::new(),
        };
        engine.load_driver()?;
        Ok(engine)
    }

    fn load_driver(&mut self) -> Result<()> {
        let runtime = &mut self.runtime;
        let _entered = Entered::new(runtime);
        {
            unsafe extern "C" fn keep(_: *mut std::ffi::c_void, _: usize, _: *mut std::ffi::c_void) {}
            let signals = self.watchdog.signals();
            let start = signals.as_ptr().cast_mut().cast();
            let bytes = size_of_val(signals);
            // SAFETY: the signals are atomics that stay in place, and the watchdog outlives the runtime.
            let store =
                unsafe { v8::ArrayBuffer::new_backing_store_from_ptr(start, bytes, keep, std::ptr::null_mut()) };
            deno_core::scope!(scope, runtime);
            let buffer = v8::ArrayBuffer::with_backing_store(scope, &store.make_shared());
            let name = v8::String::new(scope, "signals").context("out of memory")?;
            scope.get_current_context().global(scope).set(scope, name.into(), buffer.into());
        }
        let url = DRIVER.parse()?;
        let driver = self.tokio.block_on(async {
            let id = runtime.load_side_es_module(&url).await?;
            let evaluated = Box::pin(runtime.mod_evaluate(id));
            runtime.with_event_loop_promise(evaluated, PollEventLoopOptions::default()).await?;
            runtime.get_module_namespace(id)
        });
        self.driver = Some(driver.map_err(|error| permanent!("{error}"))?);
        Ok(())
    }

    pub fn collect_garbage(&mut self) {
        let _entered = Entered::new(&mut self.runtime);
        self.runtime.v8_isolate().low_memory_notification();
    }

    pub fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    /// The index of the input or the timer that the last call was working on when it ended.
    pub fn progress(&self) -> usize {
        self.watchdog.progress().load(Relaxed) as usize
    }

    /// How many inputs had been begun when the last call ended.
    pub fn taken(&self) -> usize {
        self.host.state.as_ref().and_then(|state| state.taken()).unwrap_or(self.progress() + 1)
    }

    /// Runs one of the driver's loops on some inputs from `first` on. [`Engine::taken`] tells how far it got.
    pub fn feed(
        &mut self,
        export: &str,
        inputs: &[Input<'_>],
        first: usize,
        outputs: &mut Outputs,
        culprit: &dyn Fn(usize) -> String,
    ) -> Result<(), CallError> {
        let Host { message, decimals, reads, .. } = &mut self.host;
        let mut end = first;
        message.clear();
        decimals.forget_inputs();
        message.number(first as f64);
        message.number(0.0);
        while let Some(input) = inputs.get(end).filter(|_| end - first < self.stride && message.size() < FEED_BYTES) {
            message.number(input.transform as f64);
            message.document(input.doc, reads.get(input.transform));
            end += 1;
            if message.take_inexact() {
                decimals.note(end - 1, None, input.doc);
                // Its output may yet fail the record, and by then a class must not have run any later input.
                if decimals.is_for_class() {
                    break;
                }
            }
        }
        message.words[3] = end as f64;
        self.watchdog.progress().store(first as u32, Relaxed);
        let outcome = self.call(export, inputs, outputs, culprit);
        let taken = self.taken() - first;
        self.stride = if first + taken < end { (2 * taken).max(1) } else { self.stride.max(2 * taken) };
        outcome
    }

    /// Starts async calls for the inputs at these indexes, and runs until some call has ended.
    pub fn start_calls(&mut self, inputs: &[Input<'_>], first: CallId, indexes: &[usize]) -> Result<(), CallError> {
        let Host { message, decimals, reads, calls, .. } = &mut self.host;
        calls.first = Some(first);
        message.clear();
        message.number(indexes.len() as f64);
        for &index in indexes {
            message.number(index as f64);
            message.number(inputs[index].transform as f64);
            message.document(inputs[index].doc, reads.get(inputs[index].transform));
            if message.take_inexact() {
                decimals.note(index, None, inputs[index].doc);
            }
        }
        let outcome = self.call("exchange", inputs, &mut Outputs::default(), &|_| "an async function".into());
        self.host.calls.first = None;
        outcome
    }

    /// Calls an export of the driver with `request`, and returns what that sent.
    pub fn ask(&mut self, export: &str, request: &[Value<'_>], culprit: &str) -> Result<Outputs, CallError> {
        let mut replies = Outputs::default();
        let Host { message, decimals, .. } = &mut self.host;
        message.clear();
        decimals.forget_inputs();
        for &value in request {
            message.value(value);
            if message.take_inexact() {
                decimals.note(0, None, value);
            }
        }
        self.call(export, &[], &mut replies, &|_| culprit.to_owned()).map(|()| replies)
    }

    /// Calls an export of the driver with the host's message, and awaits it. `culprit` gets an input's index.
    fn call(
        &mut self,
        export: &str,
        inputs: &[Input<'_>],
        outputs: &mut Outputs,
        culprit: &dyn Fn(usize) -> String,
    ) -> Result<(), CallError> {
        let _entered = Entered::new(&mut self.runtime);
        let function = self.export(export).context("the JavaScript engine has stopped")?;
        // SAFETY: the loan is ended below. A panic on the way drops the engine without running JavaScript.
        self.host.inputs = unsafe { Lent::new(inputs) };
        std::mem::swap(&mut self.host.outputs, outputs);
        self.swap_host();
        self.watchdog.enter();
        let outcome = self.run(&function);
        self.swap_host();
        std::mem::swap(&mut self.host.outputs, outputs);
        self.host.inputs = Lent::default();

        let input = self.progress();
        let culprit = || culprit(input);
        self.watchdog.leave(culprit).inspect_err(|_| self.is_spent = true)?;
        // QuickJS refuses one large allocation by an exception, with no call to the heap's guard.
        let is_refusal = |error: &JsError| error.exception_message.ends_with("InternalError: out of memory");
        if self.heap.is_overrun() || matches!(&outcome, Ok(Err(error)) if is_refusal(error)) {
            self.is_spent = true;
            return Err(self.limits.past_memory(culprit()).into());
        }
        match (outcome, self.host.failure.take()) {
            (_, Some(error)) => Err(CallError::Other(error)),
            (Ok(Ok(())), _) => Ok(()),
            (Ok(Err(error)), _) => Err(CallError::Thrown(self.thrown(&error))),
            (Err(error), _) => Err(match error.into_kind() {
                CoreErrorKind::Js(error) => {
                    permanent!("work that nothing awaited failed: {}", self.thrown(&error)).into()
                }
                error => permanent!("{} failed: {error}", culprit()).into(),
            }),
        }
    }

    fn export(&mut self, name: &str) -> Option<v8::Global<v8::Function>> {
        deno_core::scope!(scope, self.runtime);
        let name = v8::String::new(scope, name)?;
        let export = v8::Local::new(scope, self.driver.as_ref()?).get(scope, name.into())?;
        Some(v8::Global::new(scope, export.try_cast::<v8::Function>().ok()?))
    }

    fn swap_host(&mut self) {
        std::mem::swap(self.runtime.op_state().borrow_mut().borrow_mut(), &mut self.host);
    }

    /// The inner error is the function's own.
    fn run(&mut self, function: &v8::Global<v8::Function>) -> Result<Result<(), Box<JsError>>, CoreError> {
        let runtime = &mut self.runtime;
        let limit = self.limits.time;
        self.tokio.block_on(async {
            let mut call = pin!(runtime.call(function));
            let mut settled = poll_fn(|context| {
                let threw = call.as_mut().poll(context);
                if let Poll::Ready(Err(error)) = threw {
                    return Poll::Ready(Ok(Err(error)));
                }
                // Even after a plain call, since promise jobs and V8's own tasks run here.
                let is_idle = runtime.poll_event_loop(context, PollEventLoopOptions::default())?.is_ready();
                match if threw.is_ready() { threw } else { call.as_mut().poll(context) } {
                    Poll::Pending if is_idle => {
                        Poll::Ready(Err(failure("it awaits a promise that nothing can settle")))
                    }
                    settled => settled.map(|result| Ok(result.map(drop))),
                }
            });
            for _ in 0..WAITS {
                if let Ok(outcome) = tokio::time::timeout(limit / WAITS, &mut settled).await {
                    return outcome;
                }
            }
            Err(failure(format!("it waited past the time limit of {limit:?} for one call")))
        })
    }

    fn thrown(&self, error: &JsError) -> Thrown {
        let message = error.exception_message.trim_start_matches("Uncaught ").trim_start_matches("(in promise) ");
        self.locate(message, error.stack.as_deref().unwrap_or_default())
    }

    pub fn locate(&self, message: &str, stack: &str) -> Thrown {
        let mut places = self.files.places(stack);
        places.dedup_by(|left, right| left.range == right.range && left.file.path == right.file.path);
        places.truncate(MAX_PLACES);
        Thrown { message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned(), places }
    }
}

/// V8 stops a call only at a check for interrupts, of which each loop has one. When it optimizes a loop that holds a
/// short counted one, as `for (;;) Array(1000).fill(0)` does, its unrolling pass can remove the last such check.
#[cfg(feature = "v8")]
fn keep_loops_interruptible() {
    static FLAGS: std::sync::Once = std::sync::Once::new();
    FLAGS.call_once(|| v8::V8::set_flags_from_string("--no-turboshaft-loop-unrolling"));
}

fn failure(message: impl Into<std::borrow::Cow<'static, str>>) -> CoreError {
    deno_error::JsErrorBox::generic(message).into()
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: an isolate must be current to be disposed of, which the runtime's own `drop` does next.
        unsafe { self.runtime.v8_isolate().enter() }
    }
}
