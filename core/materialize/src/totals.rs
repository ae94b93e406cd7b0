//! A collection's current values in key order, in bounded memory: reduced as the `kafka` endpoint does it, against a
//! store in a temporary folder, and then sorted in runs.

use crate::current::Current;
use crate::shelf::Shelf;
use anyhow::{Context, Error, Result};
use derivant_catalog::Collection;
use derivant_doc::{Doc, Id, Key, Tape, Value};
use derivant_state::{KeyedStore, Store};
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Split, Write};
use std::sync::Arc;
use tempfile::TempDir;

/// Past this many bytes, values spill to disk.
const BUDGET: usize = 256 << 20;

pub struct Totals {
    collection: Arc<Collection>,
    current: Current,
    shelf: Shelf,
    /// Opened once the values outgrow memory.
    spilled: Option<(KeyedStore, TempDir)>,
    key: Vec<u8>,
    pub(crate) budget: usize,
}

impl Totals {
    pub fn new(collection: Arc<Collection>) -> Self {
        let (current, shelf) = (Current::new(collection.read_schema.clone()), Shelf::new("", 0, true));
        Self { collection, current, shelf, spilled: None, key: Vec::new(), budget: BUDGET }
    }

    /// Takes the collection's valid documents, in order.
    pub fn add(&mut self, doc: Value<'_>) -> Result<()> {
        let Collection { name, key, .. } = &*self.collection;
        self.key.clear();
        key.as_ref().with_context(|| format!("`{name}` has no key to reduce by"))?.write(doc, &mut self.key);
        let slot = match self.current.find(&self.key) {
            Some(slot) => slot,
            None => self.load()?,
        };
        let reduced = self.current.reduce(slot, doc, 0, |_| Ok(())).map_err(Error::msg);
        reduced.with_context(|| format!("key `{:.200}` cannot be reduced", String::from_utf8_lossy(&self.key)))?;
        if self.current.size() > self.budget { self.spill() } else { Ok(()) }
    }

    fn load(&mut self) -> Result<usize> {
        let (slot, mut restored) = (self.current.insert(&self.key), Ok(()));
        if let Some((store, _)) = &mut self.spilled {
            let key = [&self.key[..]].into_iter();
            self.shelf.load(store, key, &mut |_, stored| restored = self.current.restore(slot, stored))?;
        }
        restored.map(|()| slot)
    }

    fn spill(&mut self) -> Result<()> {
        let (store, _) = match &mut self.spilled {
            Some(spilled) => spilled,
            None => {
                let dir = TempDir::new().context("cannot make a temporary folder")?;
                self.spilled.insert((KeyedStore::open(Some(dir.path()))?, dir))
            }
        };
        self.current.rows()?.iter().for_each(|row| self.shelf.save(store, row));
        self.current.clear();
        store.commit(b"spilled")
    }

    /// Emits the value of each live key.
    pub fn finish(mut self, mut emit: impl FnMut(Value<'_>) -> Result<()>) -> Result<()> {
        let Some(key) = self.collection.key.clone() else { return Ok(()) };
        if self.spilled.is_some() {
            self.spill()?;
        }
        let Some((store, _)) = &mut self.spilled else {
            let mut rows = self.current.rows()?;
            rows.sort_unstable_by(|left, right| key.compare(left.doc, right.doc));
            return rows.iter().filter(|row| !row.deleted).try_for_each(|row| emit(row.doc));
        };

        let mut sorter = Sorter { key: &key, tape: Tape::default(), docs: Vec::new(), runs: BinaryHeap::new() };
        let mut pushed = Ok(());
        self.shelf.scan(store, |json| {
            pushed = sorter.push(json, self.budget);
            pushed.is_ok()
        })?;
        pushed?;
        sorter.end_run()?;
        while let Some(run) = sorter.runs.pop() {
            emit(run.first.root())?;
            sorter.runs.extend(Run::read(&key, run.rest)?);
        }
        Ok(())
    }
}

struct Sorter<'a> {
    key: &'a Key,
    tape: Tape,
    docs: Vec<Id>,
    runs: BinaryHeap<Run<'a>>,
}

impl Sorter<'_> {
    fn push(&mut self, json: &[u8], budget: usize) -> Result<()> {
        self.docs.push(self.tape.parse(json)?);
        if self.tape.size() > budget { self.end_run() } else { Ok(()) }
    }

    fn end_run(&mut self) -> Result<()> {
        self.docs.sort_unstable_by(|&left, &right| self.key.compare(self.tape.get(left), self.tape.get(right)));
        let mut file = BufWriter::new(tempfile::tempfile().context("cannot make a temporary file")?);
        self.docs.drain(..).try_for_each(|doc| writeln!(file, "{}", self.tape.get(doc)))?;
        self.tape.clear();
        let mut file = file.into_inner()?;
        file.rewind()?;
        self.runs.extend(Run::read(self.key, BufReader::new(file).split(b'\n'))?);
        Ok(())
    }
}

/// Sorted documents. The run with the least first key is the greatest, and so tops the heap.
struct Run<'a> {
    key: &'a Key,
    first: Doc,
    rest: Split<BufReader<File>>,
}

impl<'a> Run<'a> {
    fn read(key: &'a Key, mut rest: Split<BufReader<File>>) -> Result<Option<Self>> {
        rest.next().map(|line| Ok(Self { key, first: Doc::parse(&line?)?, rest })).transpose()
    }
}

impl Ord for Run<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.compare(other.first.root(), self.first.root())
    }
}

impl PartialOrd for Run<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run<'_> {}
