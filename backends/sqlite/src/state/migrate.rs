//! The step from restoring to running, which applies the migrations that are new.

use super::codec::{self, MIGRATIONS, SEQUENCES};
use super::marks::Hook;
use super::{SQLITE_DBCONFIG_ENABLE_FKEY, State, Table};
use crate::database::Database;
use crate::guard::Role;
use crate::program::{Checked, Migration, Query};
use crate::statement::Statement;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    /// Creates the table, then its indexes.
    pub sql: Vec<String>,
}

impl Definition {
    fn entry(database: &Database, name: &str) -> Result<Vec<u8>> {
        let sql = "SELECT sql FROM sqlite_schema
                   WHERE tbl_name = ?1 COLLATE NOCASE AND type IN ('table', 'index') AND sql NOT NULL ORDER BY rowid";
        codec::to_json(&Self { name: name.into(), sql: database.texts(sql, [name])? })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Applied {
    digests: Vec<String>,
    views_and_triggers: Vec<String>,
    next_table: u32,
}

impl State {
    pub fn start(&mut self, program: &Checked) -> Result<()> {
        let applied = self.entries.get(MIGRATIONS).map(|value| codec::from_json(value)).transpose()?;
        let applied: Applied = applied.unwrap_or_default();
        refuse_changes(&applied, program)?;
        self.pending.has_work = true;
        self.suspend()?;
        self.resume(&applied)?;
        if applied.digests.len() < program.migrations.len() {
            self.migrate(applied, &program.migrations)?;
        }
        if self.has_sequences()? {
            let sql = "SELECT name, seq FROM sqlite_sequence ORDER BY rowid";
            self.sequences = Some(Statement::prepare(&self.database, sql)?);
        }
        self.hook = Some(Hook::install(&self.database, &self.tables)?);
        Ok(())
    }

    fn has_sequences(&self) -> Result<bool> {
        Ok(self.database.table_exists(None, "sqlite_sequence")?)
    }

    fn resume(&mut self, applied: &Applied) -> Result<()> {
        self.database.set_db_config(SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
        applied.views_and_triggers.iter().try_for_each(|sql| self.define(sql))?;
        if let Some(value) = self.entries.get(SEQUENCES)
            && self.has_sequences()?
        {
            let mut values = Vec::new();
            codec::read_all(codec::open(value)?.1, &mut values)?;
            self.database.execute_batch("DELETE FROM sqlite_sequence")?;
            let mut insert = Statement::prepare(&self.database, "INSERT INTO sqlite_sequence VALUES (?, ?)")?;
            values.chunks(2).try_for_each(|row| insert.execute(row.iter().copied()))?;
        }
        Ok(())
    }

    fn migrate(&mut self, mut applied: Applied, migrations: &[Migration]) -> Result<()> {
        let old: Vec<u32> = self.tables.iter().map(|table| table.id).collect();
        for migration in &migrations[applied.digests.len()..] {
            for query in &migration.queries {
                self.run(query).with_context(|| format!("the migration at {} failed", query.place(&migration.code)))?;
            }
            let unmet = |cause| anyhow!("the migration at {} failed: {cause}", migration.code.span);
            self.database.check_deferred_keys().map_err(unmet)?;
            applied.digests.push(migration.digest.clone());
        }
        // A table's SQL also changes with its indexes, and with the names in its foreign keys.
        for at in (0..self.tables.len()).rev() {
            let table = &self.tables[at];
            if self.entries.get(&codec::table_key(table.id)) != Some(&Definition::entry(&self.database, &table.name)?) {
                self.retire(at)?;
            }
        }
        // Only now, when no `ROLLBACK TO` in a migration can bring these entries back.
        for id in old {
            if self.tables.iter().all(|table| table.id != id) {
                self.keep_and_log(&codec::table_key(id), None)?;
            }
        }
        self.pending.first_new_table.get_or_insert(applied.next_table);
        for name in self.database.tables()? {
            if self.tables.iter().all(|table| table.name != name) {
                let id = applied.next_table;
                applied.next_table += 1;
                self.keep_and_log(&codec::table_key(id), Some(&Definition::entry(&self.database, &name)?))?;
                self.tables.push(Table::open(&self.database, id, &name)?);
            }
        }
        let sql = "SELECT sql FROM sqlite_schema WHERE type IN ('view', 'trigger') ORDER BY rowid";
        applied.views_and_triggers = self.database.texts(sql, [])?;
        self.keep_and_log(MIGRATIONS, Some(&codec::to_json(&applied)?))
    }

    fn run(&mut self, query: &Query) -> Result<()> {
        let database = self.database.clone();
        let (statement, access) = database.acting_as(Role::Migration, || Statement::prepare(&database, &query.sql));
        for at in (0..self.tables.len()).rev() {
            if access.writes.contains(&self.tables[at].name.to_ascii_lowercase()) {
                self.retire(at)?;
            }
        }
        Ok(database.acting_as(Role::Migration, || statement?.execute([])).0?)
    }

    /// Notes a table's keys for deletion from the changelog, while its rows are still as they were logged.
    fn retire(&mut self, at: usize) -> Result<()> {
        let mut table = self.tables.remove(at);
        let (keys, lengths) = &mut self.pending.retired;
        table.scan(&mut |row| {
            keys.extend_from_slice(row.key);
            lengths.push(row.key.len() as u32);
        })
    }
}

fn refuse_changes(applied: &Applied, program: &Checked) -> Result<()> {
    let (name, have, stored) = (&program.derivation.task.name, program.migrations.len(), applied.digests.len());
    ensure!(
        have >= stored,
        "the state of `{name}` has {stored} migrations applied, but this catalog lists only {have}. Run the newer \
         catalog, put the missing migrations back, or raise the collection's `reset` to rebuild it"
    );
    match program.migrations.iter().zip(&applied.digests).find(|(migration, digest)| migration.digest != **digest) {
        Some((edited, _)) => bail!(
            "the migration at {} was edited after `{name}` applied it. Put it back and append a new migration that \
             makes the change, or raise the collection's `reset` to rebuild it",
            edited.code.span
        ),
        None => Ok(()),
    }
}
