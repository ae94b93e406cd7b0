//! Admission, readers and shards on one thread, with a log in memory and a virtual clock.
//!
//! A seed decides everything: what is written, which step runs next, and which faults strike. Workers crash, lose their
//! disks, hold one shard at once and run different catalogs; commits fail, and their replies are lost. Then the faults
//! end, one worker catches up, and the results are checked against a plain model.
//!
//! `make simulate` tries `SEEDS` seeds. A failure prints its seed, and `SEED=N make simulate` repeats it.

mod clock;
mod log;
mod model;
mod pipeline;
mod races;
mod store;
mod timed;
mod worker;
mod world;

use std::ops::Range;
use std::panic::RefUnwindSafe;
use world::World;

fn run_world(seed: u64) {
    World::new(seed).run();
}

fn try_seeds(seeds: Range<u64>, run: impl Fn(u64) + RefUnwindSafe) {
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| run(seed));
        assert!(outcome.is_ok(), "seed {seed} failed; repeat it with `SEED={seed} make simulate`");
    }
}

/// A simulation whose runs take `cost` times as long tries that many times fewer seeds.
fn seeds_from_environment(cost: u64) -> Range<u64> {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    match variable("SEED") {
        Some(seed) => seed..seed + variable("SEEDS").unwrap_or(1),
        None => 0..variable("SEEDS").unwrap_or(100_000).div_ceil(cost),
    }
}

#[test]
fn results_are_exact_for_two_hundred_seeds() {
    try_seeds(0..200, run_world);
}

#[test]
fn a_backfill_may_follow_a_reset_that_a_fault_cut_short() {
    try_seeds(99_812..99_813, run_world);
}

#[test]
fn a_seed_repeats_its_run() {
    for seed in 0..3 {
        assert_eq!(World::new(seed).run(), World::new(seed).run());
    }
    assert_ne!(World::new(0).run(), World::new(1).run());
}

#[test]
#[ignore = "it is long: run `make simulate`"]
fn results_are_exact_for_many_seeds() {
    try_seeds(seeds_from_environment(1), run_world);
}
