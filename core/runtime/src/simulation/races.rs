//! Workers whose admissions overlap, which the world's workers never do, since it starts them one at a time.

use super::log::Call;
use super::pipeline::Catalog;
use super::store::Disk;
use super::worker::SimulatedWorker;
use super::world::World;
use crate::admission::{AttemptRecord, TaskRecord, foresee, specs_to_run};
use crate::stored::registry::Registry;
use derivant_log::Log;
use derivant_task::Environment;

#[test]
fn a_reset_that_another_worker_finishes_meanwhile_is_no_cause_for_refusal() {
    for is_forecast in [false, true] {
        let World { log, environment, database, catalogs, .. } = World::new(0);
        let tasks = move || catalogs[0].tasks(&Disk::default(), &database);
        SimulatedWorker::start(&environment, &tasks()).unwrap();
        // Half-way through a reset, the task has given up its old topic and does not own a new one yet.
        log.delete("counted").unwrap();
        let give_up_topic = |registry: &mut Registry| {
            let mut record = TaskRecord::read(registry, "counted")?.unwrap();
            record.topics.remove("counted");
            record.write(registry, "counted")
        };
        Registry::update(&environment, give_up_topic).unwrap();

        let (their_log, their_environment, their_tasks) = (log.clone(), environment.clone(), tasks.clone());
        log.interrupt(Call::Describe { topic: "counted".into() }, move || {
            SimulatedWorker::start(&their_environment, &their_tasks()).unwrap();
            their_log.append("counted", 0, b"{}");
        });
        if is_forecast {
            let specs = specs_to_run(&environment, &tasks()).unwrap();
            foresee(&environment, &specs, &[]).unwrap().verdict.unwrap();
        } else {
            SimulatedWorker::start(&environment, &tasks()).unwrap();
        }
        assert_eq!(log.values("counted"), [b"{}"]);
    }
}

/// The seconds that a worker takes to split a task, when a rival begins the same split just before `call`, and then dies.
fn seconds_to_outwait_a_rival(call: impl FnOnce(&Environment) -> Call) -> u64 {
    let World { log, environment, database, catalogs, .. } = World::new(0);
    let start = |catalog: Catalog| SimulatedWorker::start(&environment, &catalog.tasks(&Disk::default(), &database));
    start(catalogs[0]).unwrap();

    let their_environment = environment.clone();
    let begin_split = |registry: &mut Registry| {
        let mut record = TaskRecord::read(registry, "counted")?.unwrap();
        record.attempt = Some(AttemptRecord { id: Some("rival".into()), generation: 2, ..AttemptRecord::default() });
        record.write(registry, "counted")
    };
    log.interrupt(call(&environment), move || Registry::update(&their_environment, begin_split).unwrap());
    let began = environment.clock.instant();
    start(Catalog { shards: catalogs[0].shards * 2, ..catalogs[0] }).unwrap();
    (environment.clock.instant() - began).as_secs()
}

#[test]
fn losing_the_race_to_begin_a_split_does_not_lengthen_the_wait_for_the_winner() {
    let first_save = |environment: &Environment| Call::Commit { transactional_id: Registry::topic_name(environment) };
    let seconds = seconds_to_outwait_a_rival(first_save);
    assert!((10..20).contains(&seconds), "{seconds}");
}

#[test]
fn having_a_split_taken_over_doubles_the_wait() {
    let new_changelog = |environment: &Environment| Call::Describe { topic: environment.changelog("counted", 1) };
    let seconds = seconds_to_outwait_a_rival(new_changelog);
    assert!((20..30).contains(&seconds), "{seconds}");
}
