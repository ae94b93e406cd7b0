//! The `file` endpoint: each binding appends JSON lines to a file of its own.

use crate::destination_journal::{Journal, Target};
use derivant_catalog::{Materialization, Plan, topic_name};
use derivant_lambda::Fault;
use derivant_materialize::{RecordForm, Row, Sink};
use derivant_runtime::{Destination, Outbox, ShardContext, Task};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub fn destination_task(plan: &Plan, spec: &Arc<Materialization>, namespace: &str, folder: PathBuf) -> Task {
    let (owned, journal) = (spec.clone(), format!(".{namespace}.{}", topic_name(&spec.task.name)));
    let task = derivant_materialize::task(plan, spec, move |shard: &ShardContext| {
        let files = owned.bindings.iter().map(|binding| match Path::new(&binding.resource).extension() {
            Some(_) => binding.resource.clone(),
            None => format!("{}.jsonl", binding.resource),
        });
        let targets = files.zip(&owned.bindings).zip(&shard.epochs).map(|((file, binding), &epoch)| Target {
            file,
            binding: binding.resource.clone(),
            epoch,
        });
        Ok(Files {
            journal: Journal::open(&folder, &journal, shard.index, targets.collect())?,
            forms: owned.bindings.iter().map(|binding| RecordForm::new(&owned.endpoint, binding)).collect(),
            lines: vec![Vec::new(); owned.bindings.len()],
            count: 0,
        })
    });
    // Shards take turns at the files, so more of them would mostly queue.
    Task { shards: spec.task.shards.or(Some(1)), ..task }
}

struct Files {
    journal: Journal,
    /// These two are by binding.
    forms: Vec<RecordForm>,
    lines: Vec<Vec<u8>>,
    count: usize,
}

impl Sink for Files {
    fn destination(&mut self) -> Option<&mut dyn Destination> {
        Some(self)
    }

    fn start(&mut self) -> Result<(), Fault> {
        self.journal.claim()
    }

    fn write(&mut self, rows: &[Vec<Row<'_>>], _: &mut Outbox) -> Result<(), Fault> {
        for ((form, lines), rows) in self.forms.iter_mut().zip(&mut self.lines).zip(rows) {
            lines.clear();
            for row in rows {
                form.apply(row).write(lines);
                lines.push(b'\n');
            }
        }
        self.count = rows.iter().map(Vec::len).sum();
        Ok(())
    }
}

impl Destination for Files {
    fn recover(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.journal.take_over()?.map(String::into_bytes))
    }

    fn commit(&mut self, checkpoint: &[u8]) -> Result<(), Fault> {
        self.journal.commit(&String::from_utf8_lossy(checkpoint), &self.lines)
    }

    fn written(&self) -> (u64, u64) {
        (self.count as u64, self.lines.iter().map(Vec::len).sum::<usize>() as u64)
    }
}
