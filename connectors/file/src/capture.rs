//! The `file` capture: follows a folder of JSON lines or CSV as it grows.
//!
//! Each file's position is committed with the documents read from it, so a restart neither loses nor repeats one.

use crate::capture_folder::Watch;
use crate::capture_progress::{Ledger, Progress};
use anyhow::{Context, Result, anyhow, ensure};
use derivant_catalog::{Capture, Collection, OnError};
use derivant_doc::{Id, Tape};
use derivant_formats::files::{Documents, Fields, Options, Position, ReadError, Syntax};
use derivant_lambda::{Fault, Input};
use derivant_runtime::{DeadLetter, Outbox, Placement, Processor, Publisher, ShardContext, Work};
use derivant_state::{KeyedStore, Store};
use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const DOCUMENTS_PER_PULL: usize = 4096;

/// The work of a one-shard task whose outputs are `targets`.
#[derive(Clone)]
pub struct FileCapture {
    pub capture: Arc<Capture>,
    pub targets: Vec<Arc<Collection>>,
    pub folder: PathBuf,
}

impl Work for FileCapture {
    fn open(&self, shard: &ShardContext) -> Result<Box<dyn Processor>, Fault> {
        let targets = self.targets.iter().enumerate().map(|(outlet, collection)| Target {
            fields: Fields::of(collection).into(),
            publisher: Publisher::new(collection, &shard.outlets, outlet, &shard.salt),
        });
        Ok(Box::new(Follower {
            work: self.clone(),
            store: KeyedStore::open(shard.dir.as_deref()).map_err(Fault::Retry)?,
            salt: shard.salt.clone(),
            targets: targets.collect(),
            watches: Vec::new(),
            next_look: Instant::now(),
            waiting: VecDeque::new(),
            reading: None,
            unfinished: HashSet::new(),
            tape: Tape::default(),
        }))
    }
}

struct Target {
    fields: Arc<Fields>,
    publisher: Publisher,
}

struct Reading {
    target: usize,
    name: String,
    file: File,
    documents: Documents<'static>,
}

struct Follower {
    work: FileCapture,
    store: KeyedStore,
    salt: Vec<u8>,
    targets: Vec<Target>,
    /// By target.
    watches: Vec<Watch>,
    next_look: Instant,
    waiting: VecDeque<(usize, String)>,
    reading: Option<Reading>,
    /// The files whose unfinished last line has been reported.
    unfinished: HashSet<String>,
    tape: Tape,
}

impl Processor for Follower {
    fn store(&mut self) -> Option<&mut dyn Store> {
        Some(&mut self.store)
    }

    fn start(&mut self) -> Result<(), Fault> {
        self.watch().map_err(Fault::Stop)
    }

    fn process(&mut self, inputs: &[Input<'_>], _: &mut Outbox) -> Result<usize, Fault> {
        Ok(inputs.len())
    }

    fn pull(&mut self, outbox: &mut Outbox) -> Result<bool, Fault> {
        self.read_some(outbox).map_err(|error| match error.downcast::<Refused>() {
            Ok(Refused(cause)) => Fault::Record { input: 0, cause },
            Err(error) if error.is::<Changed>() => Fault::Retry(error),
            Err(error) => Fault::Stop(error),
        })
    }

    fn finish(&mut self, _: &mut Outbox) -> Result<(), Fault> {
        Ok(())
    }
}

/// Under `onError: stop`: all before it has been read, and the position is kept just there.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

#[derive(Debug, thiserror::Error)]
#[error("{0} was cut short or replaced while it was being read")]
struct Changed(String);

impl Follower {
    fn watch(&mut self) -> Result<()> {
        let folder = &mut self.work.folder;
        ensure!(folder.is_dir(), "the folder {} does not exist", folder.display());
        *folder = folder.canonicalize()?;
        for target in &self.work.targets {
            let bindings = self.work.capture.bindings.iter().filter(|binding| binding.target.name == target.name);
            let ledger = Ledger::load(&mut self.store, &target.name, bindings.clone().map(|one| one.backfill).sum())?;
            self.watches.push(Watch::new(bindings.map(|binding| binding.resource.clone()).collect(), ledger));
        }
        Ok(())
    }

    fn read_some(&mut self, outbox: &mut Outbox) -> Result<bool> {
        if self.reading.is_none() && self.waiting.is_empty() && Instant::now() >= self.next_look {
            let start = Instant::now();
            for (target, watch) in self.watches.iter_mut().enumerate() {
                let changed = watch.changed(&self.work.folder, &mut self.store)?;
                self.waiting.extend(changed.into_iter().map(|name| (target, name)));
            }
            // A large folder is listed less often.
            self.next_look = Instant::now() + LOOK_EVERY.max(start.elapsed() * 20);
        }
        if let Some(reading) = self.reading.take() {
            self.read(reading, outbox)?;
        } else if let Some((target, name)) = self.waiting.pop_front() {
            self.reading = self.open(target, &name, outbox).with_context(|| format!("cannot read {name}"))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn open(&mut self, target: usize, name: &str, outbox: &mut Outbox) -> Result<Option<Reading>> {
        let path = self.work.folder.join(name);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        // It was rotated just now. The next look will follow the move.
        if !self.watches[target].saw(name, &file)? {
            return Ok(None);
        }
        let position = match self.watches[target].ledger.files.get(name) {
            Some(progress) if progress.fits(&file)? => progress.position.clone(),
            Some(progress) if !progress.removed => {
                let cause = "the file was cut short or replaced after it was read. \
                    To read it as a new file, give it a new name";
                self.refuse(name, &ReadError { line: 1, cause: cause.into(), skippable: true }, None, outbox)?;
                Position::default()
            }
            _ => Position::default(),
        };
        if position.offset() == 0 && self.watches[target].ledger.files.contains_key(name) {
            self.watches[target].ledger.forget(&mut self.store, name);
        }
        let options = Options { syntax: Syntax::of_path(&path), ..Options::default() };
        let documents = Documents::follow(file.try_clone()?, &position, self.targets[target].fields.clone(), options)?;
        Ok(Some(Reading { target, name: name.into(), file, documents }))
    }

    fn read(&mut self, mut reading: Reading, outbox: &mut Outbox) -> Result<()> {
        for count in 1..=DOCUMENTS_PER_PULL {
            self.tape.clear();
            let (error, doc) = match reading.documents.read(&mut self.tape) {
                Ok(Some(doc)) => {
                    // With no key, one partition keeps the files' order.
                    match self.targets[reading.target].publisher.publish(
                        self.tape.get(doc),
                        Placement::default(),
                        outbox,
                    ) {
                        Ok(()) if count.is_multiple_of(16) && outbox.is_full() => break,
                        Ok(()) => continue,
                        Err(cause) => {
                            (ReadError { line: reading.documents.start_line(), cause, skippable: true }, Some(doc))
                        }
                    }
                }
                Ok(None) => {
                    if reading.documents.is_unfinished() && self.unfinished.insert(reading.name.clone()) {
                        tracing::info!("{}: the last line waits until it is finished", reading.name);
                    }
                    return self.save(&reading, reading.documents.position());
                }
                Err(error) => (error, None),
            };
            let value = error.skippable.then(|| self.dead_value(&reading, doc)).flatten();
            let refused = self.refuse(&reading.name, &error, value.as_deref(), outbox);
            if refused.is_err() || !error.skippable {
                let documents = &reading.documents;
                self.save(&reading, if error.skippable { documents.position_before() } else { documents.position() })?;
                return refused;
            }
            if outbox.is_full() {
                break;
            }
        }
        self.save(&reading, reading.documents.position())?;
        self.reading = Some(reading);
        Ok(())
    }

    fn save(&mut self, reading: &Reading, position: Position) -> Result<()> {
        let ledger = &mut self.watches[reading.target].ledger;
        if position.offset() == 0 {
            return Ok(());
        }
        // Saving now would hide the change, so the transaction is dropped and the file is opened again.
        if let Some(earlier) = ledger.files.get(&reading.name) {
            ensure!(earlier.fits(&reading.file)?, Changed(reading.name.clone()));
        }
        ledger.set(&mut self.store, &reading.name, Progress::new(&reading.file, position)?)
    }

    /// The original text, unless it may hold values to redact.
    fn dead_value(&self, reading: &Reading, doc: Option<Id>) -> Option<Vec<u8>> {
        let schema = &self.work.targets[reading.target].write_schema;
        if !schema.redacts() {
            return Some(reading.documents.raw().into());
        }
        let mut redacted = Tape::default();
        let id = schema.redact(self.tape.get(doc?), &self.salt, &mut redacted);
        Some(redacted.get(id).to_vec())
    }

    fn refuse(&self, name: &str, error: &ReadError, value: Option<&[u8]>, outbox: &mut Outbox) -> Result<()> {
        if self.work.capture.task.on_error == OnError::Stop {
            return Err(anyhow!(Refused(format!("{name}, {error}"))));
        }
        let (offset, cause) = (error.line as i64, &*error.cause);
        outbox.dead_letter(&DeadLetter { transform: "", topic: name, partition: 0, offset, cause, key: None, value });
        Ok(())
    }
}
