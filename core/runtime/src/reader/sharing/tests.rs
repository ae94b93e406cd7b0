//! Members that are polled by hand, on an in-memory log and a clock that moves only when it is told to.

use super::{Member, Sharing};
use crate::reader::tests::{ManualClock, Registry};
use derivant_embedded::EmbeddedLog;
use derivant_error::Error;
use derivant_log::{NewTopic, Records, Signal};
use derivant_task::Environment;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const PARTITIONS: u32 = 2;
const RECORD_BYTES: usize = 100;
const BUDGET: usize = 300_000;

struct Rig {
    environment: Environment,
    clock: Arc<ManualClock>,
    sharing: Sharing,
}

struct Reader {
    member: Member,
    wake: Signal,
    /// By partition: the offset that it must get next.
    next: [i64; PARTITIONS as usize],
}

impl Rig {
    fn new() -> Self {
        let clock = Arc::new(ManualClock(Mutex::new(Instant::now())));
        let environment = Environment {
            log: Arc::new(EmbeddedLog::in_memory(Arc::new(|| 1)).unwrap()),
            namespace: "test".into(),
            topic_prefix: String::new(),
            formats: Arc::new(Registry::default()),
            clock: clock.clone(),
        };
        let rig = Self { environment, clock, sharing: Sharing::within(BUDGET) };
        rig.create_topic();
        rig
    }

    fn create_topic(&self) {
        let topic = NewTopic { name: "in".into(), partitions: PARTITIONS, ..NewTopic::default() };
        self.environment.log.create(&topic).unwrap();
    }

    /// To each partition.
    fn write(&self, count: usize) {
        let mut records = Records::default();
        (0..count).for_each(|_| _ = records.push_with(None, |bytes| bytes.extend([b' '; RECORD_BYTES])));
        let mut producer = self.environment.log.producer("writer", Duration::from_secs(60)).unwrap();
        (0..PARTITIONS).for_each(|partition| producer.send("in", partition, &records).unwrap());
        producer.commit().unwrap();
    }

    fn reader_at(&self, offset: i64) -> Reader {
        let info = self.environment.log.describe("in").unwrap().unwrap();
        let starts: Vec<_> = (0..PARTITIONS).map(|partition| (partition, offset)).collect();
        let wake = Signal::default();
        let member = self.sharing.join(&self.environment, "in", &info, &starts, &wake).unwrap();
        Reader { member, wake, next: [offset; _] }
    }

    fn wait(&self, millis: u64) {
        *self.clock.0.lock() += Duration::from_millis(millis);
    }

    fn consumers(&self) -> usize {
        self.sharing.topics.lock().iter().filter_map(|topic| topic.upgrade()).map(|topic| topic.convoys().len()).sum()
    }

    fn held_bytes(&self) -> usize {
        self.sharing.budget.used.load(Relaxed)
    }
}

impl Reader {
    /// Checks that no record is missed or repeated. True if it is at the partition's end.
    fn poll(&mut self, slot: usize) -> bool {
        let fetch = self.member.poll(slot).unwrap();
        for record in fetch.records.iter().flat_map(|records| records.iter()) {
            assert_eq!(record.offset(), self.next[slot]);
            self.next[slot] += 1;
        }
        assert_eq!(fetch.polled.next, self.next[slot]);
        fetch.polled.at_end
    }

    /// Polls for as long as it is woken, as a reader would.
    fn run(&mut self) {
        while self.wake.wait(Duration::ZERO) {
            (0..self.next.len()).for_each(|slot| _ = self.poll(slot));
        }
    }
}

#[test]
fn readers_that_start_together_have_one_consumer_and_the_same_batches() {
    let rig = Rig::new();
    rig.write(10);
    let (mut first, mut second, mut further) = (rig.reader_at(0), rig.reader_at(0), rig.reader_at(4));
    let [one, other] = [&mut first, &mut second].map(|reader| reader.member.poll(0).unwrap());
    assert!(Arc::ptr_eq(&one.records.unwrap(), &other.records.unwrap()));
    assert!(Arc::ptr_eq(&one.documents.unwrap(), &other.documents.unwrap()));
    further.run();
    assert_eq!((further.next, rig.consumers()), ([10, 10], 1));
    drop((first, second));
    assert_eq!(rig.held_bytes(), 0);
}

#[test]
fn a_reader_that_stalls_is_waited_for_briefly_and_comes_back_at_the_end() {
    let rig = Rig::new();
    (0..20).for_each(|_| rig.write(1000));
    let (mut quick, mut stalled) = (rig.reader_at(0), rig.reader_at(0));
    quick.run();
    assert!(quick.next[0] < 10_000 && quick.member.patience() < Duration::from_secs(1));

    rig.wait(200);
    quick.wake.raise();
    quick.run();
    assert_eq!((quick.next, rig.held_bytes()), ([20_000; 2], 0));

    stalled.run();
    assert_eq!((stalled.next, rig.consumers()), ([20_000; 2], 2));
    rig.wait(100);
    rig.write(1);
    stalled.run();
    quick.run();
    assert_eq!((quick.next, stalled.next, rig.consumers()), ([20_001; 2], [20_001; 2], 1));
}

#[test]
fn a_reader_on_a_backlog_waits_for_one_that_starts_later_but_not_for_one_that_it_has_left_behind() {
    let rig = Rig::new();
    (0..40).for_each(|_| rig.write(1000));
    let mut early = rig.reader_at(0);
    early.poll(0);
    let mut late = rig.reader_at(0);
    assert_eq!(rig.consumers(), 2);
    rig.wait(100);
    early.run();
    assert_eq!(rig.consumers(), 1);

    rig.wait(200);
    early.poll(0);
    late.poll(0);
    rig.wait(100);
    early.poll(0);
    assert!(rig.consumers() == 2 && early.next[0] < 40_000);
}

#[test]
fn a_live_reader_does_not_wait_for_one_on_a_backlog() {
    let rig = Rig::new();
    (0..5).for_each(|_| rig.write(1000));
    let mut live = rig.reader_at(5000);
    live.run();
    let _backfill = rig.reader_at(0);
    rig.wait(100);
    rig.write(1);
    live.run();
    assert_eq!((live.next, rig.consumers()), ([5001; 2], 2));
}

#[test]
fn records_of_a_deleted_topic_never_reach_a_reader_of_the_new_one() {
    let rig = Rig::new();
    rig.write(10);
    let (mut first, _second) = (rig.reader_at(0), rig.reader_at(0));
    first.poll(0);
    rig.environment.log.delete("in").unwrap();
    rig.create_topic();
    rig.write(3);
    let mut new = rig.reader_at(0);
    new.run();
    assert_eq!(new.next, [3, 3]);
}

#[test]
fn an_error_goes_only_to_the_readers_that_need_those_records() {
    let rig = Rig::new();
    rig.write(10);
    let (mut behind, mut ahead) = (rig.reader_at(0), rig.reader_at(8));
    rig.environment.log.trim("in", 0, 5).unwrap();
    ahead.run();
    assert_eq!(ahead.next, [10, 10]);
    assert_eq!(behind.member.poll(0).err(), Some(Error::OutOfRange));
}

#[test]
fn every_reader_gets_every_record_once_whatever_their_paces() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rig = Rig::new();
        let mut written = 0;
        let mut readers = vec![rig.reader_at(0)];
        for _ in 0..400 {
            // Earlier readers are chosen more often, so later ones fall behind.
            let reader = rng.usize(..readers.len()).min(rng.usize(..readers.len()));
            match rng.u32(..100) {
                0..10 => {
                    let count = rng.usize(1..900);
                    rig.write(count);
                    written += count as i64;
                }
                10..25 => rig.wait(rng.u64(..400)),
                25..29 => readers.push(rig.reader_at(rng.i64(0..=written))),
                29..31 if readers.len() > 1 => drop(readers.remove(reader)),
                _ => _ = readers[reader].poll(rng.usize(..PARTITIONS as usize)),
            }
        }
        readers.iter().for_each(|reader| reader.wake.raise());
        for _ in 0..30 {
            rig.wait(100);
            rig.write(1);
            written += 1;
            readers.iter_mut().for_each(Reader::run);
        }
        let ends: Vec<_> = readers.iter().map(|reader| reader.next).collect();
        assert_eq!(ends, vec![[written; 2]; readers.len()], "seed {seed}");
        assert_eq!(rig.consumers(), 1, "seed {seed}");
        drop(readers);
        assert_eq!(rig.held_bytes(), 0, "seed {seed}");
    }
}
