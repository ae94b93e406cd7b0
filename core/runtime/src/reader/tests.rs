//! A reader driven step by step, on an in-memory log and a clock that moves only when it is told to.

use super::read_loop::ReadLoop;
use super::{
    BatchDecoder, DecodedDelivery, FeedPlan, Message, ReadPlan, ReadStatus, Sharing, Subscriber, Subscription,
};
use crate::Progress;
use crate::threads::Step;
use derivant_catalog::{Collection, LoadOptions, OnError};
use derivant_doc::{Id, Tape};
use derivant_embedded::EmbeddedLog;
use derivant_error::{Result, transient};
use derivant_log::{NewRecord, NewTopic, Records, Signal};
use derivant_task::{Clock, Decoder, Environment, Formats, TaskGraph, Undecoded};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// One transform, which reads topic `in` and shuffles by `/k`.
pub(super) fn plan(shards: u32) -> ReadPlan {
    let transform = "{name: t, source: in, shuffle: {key: [/k]}, lambda: 'SELECT $k;'}";
    let catalog =
        format!("collections: {{in: {{}}, out: {{derive: {{using: {{sqlite: {{}}}}, transforms: [{transform}]}}}}}}");
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("flow.yaml"), catalog).unwrap();
    let loaded = derivant_catalog::load(&dir.path().join("flow.yaml"), &LoadOptions::default()).unwrap();
    let feed = TaskGraph::new(&loaded.plan, "test").get("out").unwrap().feeds[0].clone();
    ReadPlan {
        name: "out".into(),
        noun: "transform",
        shards,
        on_error: OnError::DeadLetter,
        salt: Vec::new(),
        feeds: vec![FeedPlan { feed, every_partition: true, epoch: 0, start: None, limits: None, pruning: None }],
        shufflers: None,
        time: None,
    }
}

pub(super) struct ManualClock(pub Mutex<Instant>);

impl Clock for ManualClock {
    fn now(&self) -> i64 {
        0
    }

    fn instant(&self) -> Instant {
        *self.0.lock()
    }
}

/// JSON, behind a schema registry that can be down, and that does not know the schema of `?`.
#[derive(Clone, Default)]
pub(super) struct Registry {
    is_down: Arc<AtomicBool>,
}

impl Formats for Registry {
    fn decoder(&self, _: &Collection) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(self.clone()))
    }
}

impl Decoder for Registry {
    fn value(&mut self, bytes: &[u8], tape: &mut Tape) -> Result<Option<Id>, Undecoded> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(Undecoded::Unavailable(transient!("the registry is down")));
        }
        tape.parse(bytes).map(Some).map_err(|_| Undecoded::UnknownSchema("no such schema".into()))
    }
}

struct Rig {
    environment: Environment,
    clock: Arc<ManualClock>,
    registry: Registry,
    reader: ReadLoop,
    wake: Signal,
    decoder: BatchDecoder,
    shards: Vec<Subscription>,
}

impl Rig {
    fn new(shards: u32) -> Self {
        let (clock, registry) = (Arc::new(ManualClock(Mutex::new(Instant::now()))), Registry::default());
        let environment = Environment {
            log: Arc::new(EmbeddedLog::in_memory(Arc::new(|| 1)).unwrap()),
            namespace: "test".into(),
            topic_prefix: String::new(),
            formats: Arc::new(registry.clone()),
            clock: clock.clone(),
        };
        let (plan, wake) = (plan(shards), Signal::default());
        let (subscribers, shards) = (0..shards).map(|shard| Subscriber::new(shard, vec![Progress::default()])).unzip();
        let reader = ReadLoop::new(&environment, &plan, subscribers, Sharing::default(), wake.clone());
        let decoder = BatchDecoder::new(&environment, &plan).unwrap();
        Self { environment, clock, registry, reader, wake, decoder, shards }
    }

    fn write(&self, value: &str) {
        let log = &self.environment.log;
        log.create(&NewTopic { name: "in".into(), partitions: 1, ..NewTopic::default() }).unwrap();
        let mut records = Records::default();
        records.push(NewRecord { value: Some(value.as_bytes()), ..NewRecord::default() });
        let mut producer = log.producer("writer", Duration::from_secs(60)).unwrap();
        producer.send("in", 0, &records).unwrap();
        producer.commit().unwrap();
    }

    /// Steps until the reader asks to wait, and says for how long.
    fn run(&mut self) -> Duration {
        for _ in 0..100 {
            if let Step::Wait(wait) = self.reader.step() {
                return wait;
            }
        }
        panic!("the reader never rests");
    }

    fn take_all(&mut self, shard: usize) -> Vec<DecodedDelivery> {
        let messages = std::iter::from_fn(|| self.shards[shard].take().unwrap());
        let decode = |message| match message {
            Message::Delivery(delivery) => self.decoder.decode(delivery).unwrap(),
            Message::Stop(why) => panic!("{why}"),
        };
        messages.map(decode).collect()
    }
}

fn offsets(deliveries: &[DecodedDelivery]) -> Vec<i64> {
    deliveries.iter().flat_map(|it| (0..it.len()).map(|place| it.get(place).record().offset())).collect()
}

#[test]
fn a_shard_that_takes_nothing_makes_the_reader_wait_and_wakes_it_by_taking() {
    let mut rig = Rig::new(1);
    for _ in 0..20 {
        rig.write("{}");
        rig.run();
    }
    rig.wake.wait(Duration::ZERO);
    let mut taken = offsets(&rig.take_all(0));
    assert!(taken.len() < 20 && rig.wake.wait(Duration::ZERO));
    rig.run();
    taken.extend(offsets(&rig.take_all(0)));
    assert_eq!(taken, Vec::from_iter(0..20));
}

#[test]
fn many_shards_get_each_partition_in_order_from_several_consumers_and_decoders() {
    const RECORDS: i64 = 3000;
    let mut rig = Rig::new(16);
    let log = rig.environment.log.clone();
    log.create(&NewTopic { name: "in".into(), partitions: 5, ..NewTopic::default() }).unwrap();
    let mut producer = log.producer("writer", Duration::from_secs(60)).unwrap();
    for partition in 0..5 {
        let mut records = Records::default();
        for key in 0..RECORDS {
            records.push_with(None, |bytes| bytes.extend(format!(r#"{{"k": {key:<100}}}"#).bytes()));
        }
        producer.send("in", partition, &records).unwrap();
    }
    producer.commit().unwrap();

    let mut taken = BTreeMap::<(u32, usize), Vec<i64>>::new();
    let started = Instant::now();
    while taken.values().map(Vec::len).sum::<usize>() < 5 * RECORDS as usize {
        assert!(started.elapsed() < Duration::from_secs(60), "records are missing");
        let step = rig.reader.step();
        for shard in 0..16 {
            for delivery in rig.take_all(shard) {
                for picked in (0..delivery.len()).map(|place| delivery.get(place)) {
                    taken.entry((picked.partition(), shard)).or_default().push(picked.record().offset());
                }
            }
        }
        if let Step::Wait(longest) = step {
            rig.wake.wait(longest.min(Duration::from_millis(50)));
        }
    }
    assert!(taken.values().all(|offsets| offsets.is_sorted()));
    for partition in 0..5 {
        let mut offsets: Vec<_> =
            taken.range((partition, 0)..(partition + 1, 0)).flat_map(|(_, it)| it.clone()).collect();
        offsets.sort_unstable();
        assert_eq!(offsets, Vec::from_iter(0..RECORDS));
    }
}

#[test]
fn no_shard_passes_a_record_of_an_unknown_schema_until_one_has_committed_it() {
    let mut rig = Rig::new(3);
    rig.write("?");
    rig.run();
    assert_eq!(offsets(&rig.take_all(0)), [0]);
    assert!(rig.take_all(1).is_empty() && rig.take_all(2).is_empty());

    // The first shard fails before its commit, so the next one gets the record.
    rig.shards.remove(0);
    rig.run();
    let kept = rig.take_all(0);
    assert_eq!(offsets(&kept), [0]);
    assert!(rig.take_all(1).is_empty());

    rig.shards[0].committed(kept[0].progress.clone());
    rig.run();
    let passed = rig.take_all(1);
    assert_eq!((offsets(&passed), passed[0].progress[0].offsets[&0]), (vec![], 1));
}

#[test]
fn a_missing_topic_and_a_transient_error_show_for_as_long_as_they_last() {
    let mut rig = Rig::new(1);
    let wait = rig.run();
    assert_eq!(rig.shards[0].status(), ReadStatus { error: None, missing_topics: vec!["in".into()] });

    rig.registry.is_down.store(true, Ordering::Relaxed);
    rig.write("{}");
    *rig.clock.0.lock() += wait;
    let backoff = rig.run();
    let failing = ReadStatus { error: Some("the registry is down".into()), missing_topics: vec![] };
    assert_eq!(rig.shards[0].status(), failing);

    rig.registry.is_down.store(false, Ordering::Relaxed);
    assert_eq!((rig.run(), rig.shards[0].status()), (backoff, failing));
    *rig.clock.0.lock() += backoff;
    rig.run();
    assert_eq!(rig.shards[0].status(), ReadStatus::default());
    assert_eq!(offsets(&rig.take_all(0)), [0]);
}
