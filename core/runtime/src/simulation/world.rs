//! One run: a stretch of random work and faults, then a calm in which the results are completed and checked.

use super::clock::VirtualClock;
use super::log::MemoryLog;
use super::model::{self, Event};
use super::pipeline::{Catalog, Counted, Database, Json, NAMESPACE};
use super::store::Disk;
use super::worker::{SimulatedTask, SimulatedWorker};
use crate::stored::changelog::{Ending, read_last_commits};
use derivant_error::Result;
use derivant_log::{Log, NewTopic};
use derivant_task::Environment;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

const MACHINES: usize = 3;
const PARTITIONS: u32 = 3;
const ACTIONS: usize = 250;
/// Far more rounds than catching up needs.
const LONGEST_CALM: usize = 5000;

pub struct World {
    pub log: MemoryLog,
    pub environment: Environment,
    pub database: Arc<Mutex<Database>>,
    machines: Vec<Machine>,
    /// Every version so far. A machine may start with any of them.
    pub catalogs: Vec<Catalog>,
    events: Vec<Event>,
}

#[derive(Default)]
struct Machine {
    disk: Disk,
    running: Option<(Catalog, SimulatedWorker)>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        // The runtime's own jitter comes from this generator too.
        fastrand::seed(seed);
        let clock = Arc::new(VirtualClock::new());
        let log = MemoryLog::new(&clock);
        log.create(&NewTopic { name: "events".into(), partitions: PARTITIONS, ..NewTopic::default() }).unwrap();
        let shards = fastrand::u32(1..=4);
        Self {
            environment: Environment {
                log: Arc::new(log.clone()),
                namespace: NAMESPACE.into(),
                topic_prefix: String::new(),
                formats: Arc::new(Json),
                clock,
            },
            log,
            database: Arc::default(),
            machines: (0..MACHINES).map(|_| Machine::default()).collect(),
            catalogs: vec![Catalog {
                version: 0,
                reset: 0,
                shards,
                table_shards: 2,
                shuffle_key: "/user",
                has_copy: false,
                table_backfill: 0,
            }],
            events: Vec::new(),
        }
    }

    /// Panics if anything goes wrong. Returns the results, in the order in which they were written.
    pub fn run(mut self) -> Vec<Counted> {
        self.start(0, self.latest()).unwrap();
        self.set_fault_rate(*fastrand::choice(&[0.0, 0.02, 0.1]).unwrap());
        for _ in 0..ACTIONS {
            self.act();
            self.check_stops();
        }
        self.catch_up();
        self.check_results()
    }

    fn latest(&self) -> Catalog {
        *self.catalogs.last().unwrap()
    }

    fn set_fault_rate(&self, rate: f64) {
        self.log.set_fault_rate(rate);
        self.database.lock().fault_rate = rate;
    }

    fn act(&mut self) {
        let machine = fastrand::usize(..MACHINES);
        match fastrand::u32(..200) {
            0..24 => self.write_events(),
            24..44 => self.environment.clock.sleep(Duration::from_millis(fastrand::u64(..1500))),
            44..54 => self.with_task(machine, |task| task.hold(fastrand::u32(..task.shard_count()))),
            54..58 => self.with_task(machine, |task| task.release(fastrand::u32(..task.shard_count()))),
            58..62 => self.with_task(machine, SimulatedTask::regroup),
            62..65 => self.log.compact(),
            65..68 => self.crash(machine),
            68..73 => self.restart(machine),
            73..76 => self.change_catalog(machine),
            76 => self.try_unsafe_change(),
            _ => {
                for task in self.machines[machine].running.iter_mut().flat_map(|(_, worker)| &mut worker.tasks) {
                    task.step(0.8);
                    task.step(0.5);
                }
            }
        }
    }

    fn with_task(&mut self, machine: usize, act: impl FnOnce(&mut SimulatedTask)) {
        if let Some((_, worker)) = &mut self.machines[machine].running {
            let task = fastrand::usize(..worker.tasks.len());
            act(&mut worker.tasks[task]);
        }
    }

    fn write_events(&mut self) {
        for _ in 0..fastrand::usize(1..6) {
            let user = (fastrand::u8(..15) > 0).then(|| format!("user-{}", fastrand::u8(..7)));
            let event = Event { id: self.events.len() as u64, partition: fastrand::u32(..PARTITIONS), user };
            self.log.append("events", event.partition, &event.to_json());
            self.events.push(event);
        }
    }

    fn crash(&mut self, machine: usize) {
        let machine = &mut self.machines[machine];
        machine.running = None;
        if fastrand::bool() {
            machine.disk.lock().clear();
        }
    }

    /// With some of the shards, which others may hold too.
    fn start(&mut self, machine: usize, catalog: Catalog) -> Result<()> {
        let machine = &mut self.machines[machine];
        machine.running = None;
        let mut worker = SimulatedWorker::start(&self.environment, &catalog.tasks(&machine.disk, &self.database))?;
        for task in &mut worker.tasks {
            (0..task.shard_count()).filter(|_| fastrand::bool()).for_each(|shard| task.hold(shard));
        }
        machine.running = Some((catalog, worker));
        Ok(())
    }

    fn restart(&mut self, machine: usize) {
        let catalog = if fastrand::u8(..4) == 0 { *fastrand::choice(&self.catalogs).unwrap() } else { self.latest() };
        if let Err(error) = self.start(machine, catalog) {
            assert!(error.is_transient() || !self.is_current(catalog), "a current catalog was refused: {error}");
        }
    }

    fn change_catalog(&mut self, machine: usize) {
        let mut catalog = self.latest();
        catalog.version += 1;
        match fastrand::u8(..7) {
            0 => {
                catalog.reset += 1;
                catalog.shards = fastrand::u32(1..=4);
            }
            1 => catalog.table_backfill += 1,
            2 => catalog.has_copy = !catalog.has_copy,
            3 if catalog.shards <= 4 => catalog.shards *= fastrand::u32(2..=3),
            4 if catalog.table_shards <= 4 => catalog.table_shards *= 2,
            _ => {}
        }
        self.catalogs.push(catalog);
        if let Err(error) = self.start(machine, catalog) {
            assert!(error.is_transient(), "a safe change was refused: {error}");
        }
    }

    fn try_unsafe_change(&mut self) {
        // A reset that no worker has carried out yet would make any change safe.
        let Some((catalog, _)) = self.machines.iter().find_map(|machine| machine.running.as_ref()) else { return };
        let tasks = Catalog { shuffle_key: "/id", ..*catalog }.tasks(&Disk::default(), &self.database);
        let events_and_results = || ["events", "counted", "copied"].map(|topic| self.log.values(topic));
        let is_settled = self
            .catalogs
            .iter()
            .all(|it| (it.reset, it.shards, it.table_shards) == (catalog.reset, catalog.shards, catalog.table_shards));
        let before = (events_and_results(), self.log.outline());
        assert!(SimulatedWorker::start(&self.environment, &tasks).is_err(), "a new shuffle key was let through");
        // Any admission finishes a reset or a split that another left half done.
        assert!(!is_settled || before == (events_and_results(), self.log.outline()), "a refusal changed the log");
    }

    /// Whether no later catalog has rebuilt or split anything.
    fn is_current(&self, catalog: Catalog) -> bool {
        let set_up = |it: Catalog| (it.reset, it.table_backfill, it.shards, it.table_shards);
        set_up(catalog) == set_up(self.latest())
    }

    /// Only a rebuild or a split by a later catalog may stop a shard.
    fn check_stops(&self) {
        for (catalog, worker) in self.machines.iter().filter_map(|machine| machine.running.as_ref()) {
            let stops: Vec<_> = worker.tasks.iter().flat_map(|task| &task.stops).collect();
            assert!(stops.is_empty() || !self.is_current(*catalog), "{}", stops[0]);
        }
    }

    fn catch_up(&mut self) {
        self.set_fault_rate(0.0);
        self.machines.iter_mut().for_each(|machine| machine.running = None);
        let machine = fastrand::usize(..MACHINES);
        self.start(machine, Catalog { has_copy: true, ..self.latest() }).unwrap();
        let tasks = &mut self.machines[machine].running.as_mut().unwrap().1.tasks;
        for task in tasks.iter_mut() {
            (0..task.shard_count()).for_each(|shard| task.hold(shard));
        }
        // It has caught up once a long while passes with nothing to do.
        let mut idle_rounds = 0;
        for _ in 0..LONGEST_CALM {
            let busy_tasks = tasks.iter_mut().map(|task| task.step(1.0)).filter(|&is_busy| is_busy).count();
            idle_rounds = if busy_tasks > 0 { 0 } else { idle_rounds + 1 };
            if idle_rounds == 4 {
                return self.check_stops();
            } else if idle_rounds > 1 {
                self.environment.clock.sleep(Duration::from_secs(6));
            }
        }
        panic!("the worker never caught up");
    }

    fn check_results(&self) -> Vec<Counted> {
        let last_reset = self.catalogs.iter().find(|catalog| catalog.reset == self.latest().reset).unwrap();
        let results = model::parse(&self.log.values("counted"));
        model::check_counts(&self.events, &results, last_reset.version);
        model::check_dead_letters(&self.events, self.log.values("counted.dead-letter"));

        let wanted = model::sorted(results.clone());
        assert_eq!(model::sorted(model::parse(&self.log.values("copied"))), wanted, "the copy differs");
        assert_eq!(model::sorted(model::parse(&self.database.lock().rows)), wanted, "the table differs");
        results
    }
}

#[test]
fn a_shard_that_is_told_to_leave_at_any_step_of_its_takeover_records_a_clean_end() {
    for steps in 1..6 {
        let World { environment, database, catalogs, .. } = World::new(0);
        let tasks = catalogs[0].tasks(&Disk::default(), &database);
        let task = &mut SimulatedWorker::start(&environment, &tasks).unwrap().tasks[0];
        task.hold(0);
        (0..steps).for_each(|_| _ = task.step(1.0));
        task.release(0);
        (0..100).for_each(|_| _ = task.step(1.0));
        let last_commits = read_last_commits(&*environment.log, task.changelog()).unwrap();
        assert_eq!(last_commits[0].ending, Some(Ending::Clean), "after {steps} steps");
    }
}
