//! The worker's side of a derivation: its shards and shufflers stand in for children that do the work.
//!
//! A shard's driver and store are in its child, so each call here is one request.

mod concurrent;
mod timed;

use crate::child::{Child, Launcher};
use crate::crashes::Crashes;
use crate::outline::Outline;
use crate::wire::{OutputRow, Reply, Request, ShardSettings, Usage};
use derivant_derive::concurrent::Concurrent;
use derivant_derive::module::{ClassMemory, Form};
use derivant_derive::time::{Moments, TimeRules, Timed};
use derivant_derive::{Instance, OnState, Outputs, Program, ShardSpec, Undo};
use derivant_doc::{Kind, Value};
use derivant_error::{Error, Result, permanent};
use derivant_state::{Change, MAX_UNCOMMITTED_BYTES, Store};
use derivant_task::{Input, Shuffler};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// A larger batch goes in pieces, which stay in the processor's cache.
const BATCH_BYTES: usize = 512 << 10;

#[derive(PartialEq, Eq, Hash)]
pub enum Role {
    Shard(u32),
    Shuffler(usize),
}

pub struct PythonProgram {
    pub launcher: Launcher,
    pub outline: Outline,
    /// All three by transform.
    pub lambdas: Vec<Usage>,
    pub shuffles: Vec<Usage>,
    pub stateful: Vec<bool>,
    pub on_timer: Option<Usage>,
    pub is_async: bool,
    pub has_close: bool,
    pub class_memory: Option<ClassMemory>,
    /// Both are set if it has timers or expiry.
    pub time_rules: Option<TimeRules>,
    pub moments: Option<Moments>,
    pub crashes: Mutex<HashMap<Role, Arc<Mutex<Crashes>>>>,
}

impl PythonProgram {
    fn remote(&self, role: Role) -> Result<Remote> {
        let child = self.launcher.spawn(matches!(role, Role::Shuffler(_)))?;
        Ok(Remote { child, crashes: self.crashes.lock().entry(role).or_default().clone() })
    }
}

impl Program for PythonProgram {
    fn state_form(&self) -> &'static str {
        self.launcher.module.form.state_form()
    }

    fn change_syntax(&self) -> &'static dyn derivant_derive::ChangeSyntax {
        &crate::changes::PythonChanges
    }

    fn is_stateful(&self, transform: usize) -> bool {
        self.stateful[transform]
    }

    fn reads(&self, transform: usize) -> Option<Vec<String>> {
        self.lambdas[transform].property_names()
    }

    fn class_memory(&self) -> Option<&ClassMemory> {
        self.class_memory.as_ref()
    }

    fn shuffle_fingerprint(&self, transform: usize) -> Option<String> {
        let function = self.launcher.module.transforms[transform].shuffle_function.as_ref()?;
        Some(self.outline.fingerprint(function))
    }

    fn time_rules(&self) -> Option<&TimeRules> {
        self.time_rules.as_ref()
    }

    fn open(&self, shard: &ShardSpec) -> Result<Box<dyn Instance>> {
        let module = &self.launcher.module;
        let is_stateful = self.stateful.contains(&true);
        let mut remote = self.remote(Role::Shard(shard.index))?;
        if let Some(state) = &shard.initial_state {
            remote.child.request.tape.copy(state.root());
        }
        let settings = ShardSettings {
            index: shard.index,
            count: shard.count,
            dir: shard.dir.clone(),
            is_stateful,
            is_async: self.is_async,
            reports_state: shard.on_state.is_some(),
            lambdas: self.lambdas.clone(),
            on_timer: self.on_timer.clone(),
            time_rules: self.time_rules.clone(),
        };
        remote.ask(&Request::Open(module.clone(), settings))?;
        Ok(Box::new(RemoteShard {
            remote,
            lambdas: self.lambdas.clone(),
            on_state: shard.on_state.clone(),
            moments: self.moments.clone(),
            form: module.form,
            is_stateful,
            is_async: self.is_async,
            in_flight: BTreeSet::new(),
            to_close: self.has_close.then(|| self.launcher.task.clone()),
            has_worked: false,
            size: 0,
        }))
    }

    fn shuffler(&self, transform: usize) -> Result<Box<dyn Shuffler>> {
        let mut remote = self.remote(Role::Shuffler(transform))?;
        let usage = self.shuffles[transform].clone();
        remote.ask(&Request::Shuffle(self.launcher.module.clone(), transform, usage.clone()))?;
        Ok(Box::new(RemoteShuffler { remote, usage }))
    }
}

/// A child, and what is known of the crashes of those before it.
struct Remote {
    child: Child,
    crashes: Arc<Mutex<Crashes>>,
}

impl Remote {
    fn ask(&mut self, request: &Request) -> Result<Reply> {
        self.child.ask(request).map_err(|error| match error {
            error @ Error::Transient(_) => self.crashes.lock().unexplained(error),
            error => error,
        })
    }

    /// Sends some of `inputs`, from the first on, and returns how many with the reply. A record that is known to kill
    /// the child is not sent, and gets a [`Reply::Record`] from here.
    fn ask_about<'a>(
        &mut self,
        request: &Request,
        inputs: &[Input<'_>],
        usage: impl Fn(usize) -> &'a Usage,
        moments: Option<&Moments>,
    ) -> Result<(usize, Reply)> {
        let most = match self.crashes.lock().next_batch(inputs) {
            Ok(most) => most,
            Err(cause) => {
                self.child.reply.clear();
                return Ok((0, Reply::Record { input: 0, cause }));
            }
        };
        let batch = &mut self.child.request;
        let mut sent = 0;
        while sent < most && batch.tape.size() + batch.bytes.len() < BATCH_BYTES {
            let input = &inputs[sent];
            batch.push_input(input, usage(input.transform), moments.map(|moments| moments.of(input)));
            sent += 1;
        }
        let reply = self.child.ask(request);
        self.crashes.lock().after_batch(&inputs[..sent], &reply);
        Ok((sent, reply?))
    }
}

pub fn unexpected() -> Error {
    permanent!("the Python process gave an unexpected reply: is `derivant-python` of the same build as `derivant`?")
}

struct RemoteShard {
    remote: Remote,
    lambdas: Vec<Usage>,
    on_state: Option<OnState>,
    moments: Option<Moments>,
    form: Form,
    is_stateful: bool,
    is_async: bool,
    /// The inputs of the async calls that have not ended.
    in_flight: BTreeSet<usize>,
    /// The task's name, if the module has `close`.
    to_close: Option<String>,
    has_worked: bool,
    /// Of the store, at its last commit.
    size: u64,
}

impl RemoteShard {
    /// Moves the last reply's documents to `outputs`. Its inputs are counted from `first`.
    fn take_outputs(&mut self, first: usize, outputs: &mut Outputs) -> Result<()> {
        let reply = &mut self.remote.child.reply;
        let is_adopted = outputs.tape.size() == 0;
        if is_adopted {
            std::mem::swap(&mut outputs.tape, &mut reply.tape);
        }
        for OutputRow { input, doc } in reply.rows() {
            let doc = if is_adopted { doc } else { outputs.tape.copy(reply.tape.get(doc)) };
            match (input, &self.on_state) {
                (OutputRow::STATE, Some(on_state)) => on_state(outputs.tape.get(doc)),
                _ => outputs.emit(first + input as usize, doc)?,
            }
        }
        Ok(())
    }

    fn ask_store(&mut self, request: &Request) -> Result<Reply> {
        self.remote.child.ask(request)
    }
}

impl Drop for RemoteShard {
    fn drop(&mut self) {
        // Any other error means that the child has died, which has been reported already.
        if let Some(task) = &self.to_close
            && let Err(Error::Permanent(cause)) = self.remote.child.ask(&Request::Close)
        {
            tracing::warn!(task, "{cause}");
        }
    }
}

impl Instance for RemoteShard {
    fn store(&mut self) -> Option<&mut dyn Store> {
        self.form.has_store(self.is_stateful).then_some(self)
    }

    fn start(&mut self) -> Result<()> {
        self.remote.ask(&Request::Start).map(drop)
    }

    fn process(&mut self, inputs: &[Input<'_>], outputs: &mut Outputs) -> Result<usize> {
        let mut taken = 0;
        while taken < inputs.len() {
            let rest = &inputs[taken..];
            let (sent, reply) = self.remote.ask_about(&Request::Process, rest, |index| &self.lambdas[index], None)?;
            self.take_outputs(taken, outputs)?;
            let count = match reply {
                Reply::Count(count) => count as usize,
                Reply::Record { input, cause } => return Err(Error::Record { input: taken + input, cause }),
                _ => return Err(unexpected()),
            };
            taken += count;
            if count < sent || outputs.is_full() || self.uncommitted_bytes() > MAX_UNCOMMITTED_BYTES {
                break;
            }
        }
        self.has_worked = true;
        Ok(taken)
    }

    fn flush(&mut self, outputs: &mut Outputs) -> Result<()> {
        // Other functions have nothing to flush, so they are spared the request.
        if self.form == Form::Class || self.moments.is_some() {
            self.remote.ask(&Request::Flush)?;
            self.take_outputs(0, outputs)?;
        }
        if self.has_worked {
            self.remote.crashes.lock().made_progress();
        }
        Ok(())
    }

    fn undo(&mut self) -> Option<&mut dyn Undo> {
        self.is_stateful.then_some(self)
    }

    fn timed(&mut self) -> Option<&mut dyn Timed> {
        self.moments.is_some().then_some(self)
    }

    fn concurrent(&mut self) -> Option<&mut dyn Concurrent> {
        self.is_async.then_some(self)
    }

    fn reset(&mut self) -> Result<()> {
        self.remote.ask(&Request::Reset).map(drop)
    }
}

impl Undo for RemoteShard {
    fn mark(&mut self, outputs: &mut Outputs) -> Result<()> {
        self.remote.ask(&Request::Mark)?;
        self.take_outputs(0, outputs)
    }

    fn revert(&mut self) -> Result<()> {
        self.remote.ask(&Request::Revert).map(drop)
    }

    fn is_costly(&self) -> bool {
        self.remote.child.state.is_undo_costly
    }
}

impl Store for RemoteShard {
    fn marker(&mut self) -> Result<Option<Vec<u8>>> {
        match self.ask_store(&Request::Marker)? {
            Reply::Marker(exists) => Ok(exists.then(|| self.remote.child.reply.bytes.clone())),
            _ => Err(unexpected()),
        }
    }

    fn wipe(&mut self) -> Result<()> {
        self.ask_store(&Request::Wipe).map(drop)
    }

    fn restore(&mut self, changes: &[Change<'_>]) -> Result<()> {
        changes.iter().for_each(|&change| self.remote.child.request.push_change(change));
        self.ask_store(&Request::Restore).map(drop)
    }

    fn uncommitted_bytes(&self) -> usize {
        self.remote.child.state.uncommitted_bytes
    }

    fn changes(&mut self, report: &mut dyn FnMut(Change<'_>)) -> Result<()> {
        self.ask_store(&Request::Changes)?;
        self.remote.child.reply.changes().for_each(report);
        Ok(())
    }

    fn defer_commit(&mut self) -> Result<bool> {
        match self.ask_store(&Request::DeferCommit)? {
            Reply::Deferred(may_go_on) => Ok(may_go_on),
            _ => Err(unexpected()),
        }
    }

    fn commit(&mut self, marker: &[u8]) -> Result<()> {
        self.remote.child.request.bytes.extend_from_slice(marker);
        if let Reply::Count(size) = self.ask_store(&Request::Commit)? {
            self.size = size;
        }
        Ok(())
    }

    fn size(&mut self) -> u64 {
        self.size
    }
}

struct RemoteShuffler {
    remote: Remote,
    usage: Usage,
}

impl Shuffler for RemoteShuffler {
    fn keys(&mut self, inputs: &[Input<'_>], key: &mut dyn FnMut(Result<Value<'_>, String>)) -> Result<()> {
        let mut taken = 0;
        while taken < inputs.len() {
            if let (_, Reply::Record { cause, .. }) =
                self.remote.ask_about(&Request::Keys, &inputs[taken..], |_| &self.usage, None)?
            {
                key(Err(cause));
                taken += 1;
            }
            let reply = &self.remote.child.reply;
            for parts in reply.rows().map(|row: OutputRow| reply.tape.get(row.doc)) {
                key(if parts.kind() == Kind::Array {
                    Ok(parts)
                } else {
                    Err(parts.as_str().unwrap_or_default().into())
                });
                taken += 1;
            }
        }
        self.remote.crashes.lock().made_progress();
        Ok(())
    }
}
