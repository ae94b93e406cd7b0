//! A log in memory that behaves as Kafka does, and fails as Kafka can.

use super::clock::VirtualClock;
use derivant_error::{Error, Result, transient};
use derivant_log::{
    Bounds, Consumer, Log, NewRecord, NewTopic, OnLease, Polled, Producer, Receipt, Record, Records, Signal, TopicInfo,
    TopicPolicy,
};
use derivant_task::Clock;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct MemoryLog {
    broker: Arc<Mutex<Broker>>,
    clock: Arc<VirtualClock>,
}

#[derive(Default)]
struct Broker {
    topics: BTreeMap<String, Topic>,
    topics_created: u64,
    /// By transactional id: the one producer that may commit.
    epochs: BTreeMap<String, u64>,
    /// The chance that a call fails.
    fault_rate: f64,
    /// What happens just before each of these calls is next made.
    interruptions: BTreeMap<Call, Box<dyn FnOnce() + Send>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Describe { topic: String },
    Commit { transactional_id: String },
}

struct Topic {
    id: String,
    config: BTreeMap<String, String>,
    partitions: Vec<Partition>,
    /// Each partition ends in a record whose transaction is still open.
    has_open_transaction: bool,
    is_unreachable: bool,
}

#[derive(Clone, Default)]
struct Partition {
    records: Records,
    end: i64,
}

impl Broker {
    fn strikes(&self) -> bool {
        fastrand::f64() < self.fault_rate
    }

    /// For calls that only ask. They are many, so each fails more rarely.
    fn may_time_out(&self) -> Result<()> {
        if fastrand::f64() < self.fault_rate / 20.0 { Err(transient!("the broker does not answer")) } else { Ok(()) }
    }

    fn topic(&self, name: &str) -> Result<&Topic> {
        let topic = self.topics.get(name).ok_or_else(|| transient!("topic `{name}` does not exist"))?;
        if topic.is_unreachable { Err(transient!("the leaders of topic `{name}` do not answer")) } else { Ok(topic) }
    }
}

impl Topic {
    fn is_compacted(&self) -> bool {
        self.config.get("cleanup.policy").is_some_and(|policy| policy == "compact")
    }
}

impl Partition {
    fn append(&mut self, record: Record<'_>, now: i64) {
        let timestamp = if record.timestamp() == 0 { now } else { record.timestamp() };
        self.records.push(NewRecord { offset: self.end, timestamp, key: record.key(), value: record.value() });
        for (name, value) in record.headers() {
            self.records.push_header(name, value);
        }
        self.end += 1;
    }

    /// Drops some outdated records, as a cleaner that is part-way through does.
    fn compact(&mut self) {
        let last: BTreeMap<_, _> = self.records.iter().map(|record| (record.key(), record.offset())).collect();
        let mut kept = Records::default();
        for record in
            self.records.iter().filter(|record| last[&record.key()] == record.offset() || fastrand::u8(..4) == 0)
        {
            kept.push_copy(record);
        }
        self.records = kept;
    }
}

impl MemoryLog {
    pub fn new(clock: &Arc<VirtualClock>) -> Self {
        Self { broker: Arc::default(), clock: clock.clone() }
    }

    pub fn set_fault_rate(&self, rate: f64) {
        self.broker.lock().fault_rate = rate;
    }

    /// Lets another worker act just before the next such call.
    pub fn interrupt(&self, call: Call, act: impl FnOnce() + Send + 'static) {
        self.broker.lock().interruptions.insert(call, Box::new(act));
    }

    fn give_way(&self, call: Call) {
        let interruption = self.broker.lock().interruptions.remove(&call);
        if let Some(act) = interruption {
            act();
        }
    }

    /// Writes as another program would, which no fault touches.
    pub fn append(&self, topic: &str, partition: u32, value: &[u8]) {
        self.append_at(topic, partition, 0, value);
    }

    pub fn append_at(&self, topic: &str, partition: u32, timestamp: i64, value: &[u8]) {
        let mut records = Records::default();
        records.push(NewRecord { timestamp, value: Some(value), ..NewRecord::default() });
        let mut broker = self.broker.lock();
        broker.topics.get_mut(topic).unwrap().partitions[partition as usize].append(records.get(0), self.clock.now());
    }

    pub fn set_open_transaction(&self, topic: &str, is_open: bool) {
        self.broker.lock().topics.get_mut(topic).unwrap().has_open_transaction = is_open;
    }

    /// Its consumers notice nothing, as Kafka's do not. They only get no records.
    pub fn set_unreachable(&self, topic: &str, is_unreachable: bool) {
        self.broker.lock().topics.get_mut(topic).unwrap().is_unreachable = is_unreachable;
    }

    /// The values of each partition in turn. None if the topic does not exist.
    pub fn values(&self, topic: &str) -> Vec<Vec<u8>> {
        self.timed_values(topic).into_iter().map(|(_, value)| value).collect()
    }

    /// As [`MemoryLog::values`], each with its record's time.
    pub fn timed_values(&self, topic: &str) -> Vec<(i64, Vec<u8>)> {
        let broker = self.broker.lock();
        let partitions = broker.topics.get(topic).into_iter().flat_map(|topic| &topic.partitions);
        partitions
            .flat_map(|partition| partition.records.iter())
            .filter_map(|it| Some((it.time(), it.value()?.into())))
            .collect()
    }

    /// Each topic's id and ends, which change with anything that is done to it.
    pub fn outline(&self) -> Vec<(String, Vec<i64>)> {
        let ends = |topic: &Topic| (topic.id.clone(), topic.partitions.iter().map(|it| it.end).collect());
        self.broker.lock().topics.values().map(ends).collect()
    }

    pub fn compact(&self) {
        for topic in self.broker.lock().topics.values_mut().filter(|topic| topic.is_compacted()) {
            topic.partitions.iter_mut().for_each(Partition::compact);
        }
    }
}

impl Log for MemoryLog {
    fn id(&self) -> &str {
        "simulated"
    }

    fn describe(&self, topic: &str) -> Result<Option<TopicInfo>> {
        self.give_way(Call::Describe { topic: topic.into() });
        let broker = self.broker.lock();
        broker.may_time_out()?;
        Ok(broker.topics.get(topic).map(|it| TopicInfo { id: it.id.clone(), partitions: it.partitions.len() as u32 }))
    }

    fn policy(&self, topic: &str) -> Result<TopicPolicy> {
        let broker = self.broker.lock();
        let topic = broker.topic(topic)?;
        Ok(TopicPolicy { config: topic.config.clone(), compacted: topic.is_compacted(), max_record_bytes: 1 << 20 })
    }

    fn create(&self, topic: &NewTopic) -> Result<bool> {
        let mut broker = self.broker.lock();
        broker.may_time_out()?;
        if broker.topics.contains_key(&topic.name) {
            return Ok(false);
        }
        broker.topics_created += 1;
        let id = broker.topics_created.to_string();
        let partitions = vec![Partition::default(); topic.partitions as usize];
        broker.topics.insert(
            topic.name.clone(),
            Topic { id, config: topic.config.clone(), partitions, has_open_transaction: false, is_unreachable: false },
        );
        Ok(true)
    }

    fn grow(&self, topic: &str, partitions: u32) -> Result<()> {
        let mut broker = self.broker.lock();
        broker.may_time_out()?;
        let present = &mut broker.topics.get_mut(topic).unwrap().partitions;
        present.resize(present.len().max(partitions as usize), Partition::default());
        Ok(())
    }

    fn delete(&self, topic: &str) -> Result<()> {
        let mut broker = self.broker.lock();
        broker.topics.remove(topic);
        if broker.strikes() { Err(transient!("the reply to a deletion was lost")) } else { Ok(()) }
    }

    fn bounds(&self, topic: &str) -> Result<Vec<Bounds>> {
        let broker = self.broker.lock();
        broker.may_time_out()?;
        let topic = broker.topic(topic)?;
        let open = i64::from(topic.has_open_transaction);
        Ok(topic.partitions.iter().map(|it| Bounds { start: 0, stable_end: it.end, end: it.end + open }).collect())
    }

    fn trim(&self, _topic: &str, _partition: u32, _offset: i64) -> Result<()> {
        unreachable!("only a supervisor trims")
    }

    fn consumer(&self, topic: &str, starts: &[(u32, i64)], _wake: Signal) -> Result<Box<dyn Consumer>> {
        let topic_id = self.broker.lock().topic(topic)?.id.clone();
        Ok(Box::new(MemoryConsumer { log: self.clone(), topic: topic.into(), topic_id, positions: starts.into() }))
    }

    fn producer(&self, id: &str, _timeout: Duration) -> Result<Box<dyn Producer>> {
        let mut broker = self.broker.lock();
        let epoch = broker.epochs.entry(id.into()).or_default();
        *epoch += 1;
        Ok(Box::new(MemoryProducer { log: self.clone(), id: id.into(), epoch: *epoch, pending: Vec::new() }))
    }

    fn lease(&self, _group: &str, _member: &str, _topic: &str, _on_change: OnLease) -> Result<Box<dyn Send>> {
        unreachable!("the simulation hands out shards itself")
    }

    fn report_progress(&self, _group: &str, _topic: &str, _offsets: &[(u32, i64)]) {}
}

struct MemoryConsumer {
    log: MemoryLog,
    topic: String,
    topic_id: String,
    positions: Vec<(u32, i64)>,
}

impl Consumer for MemoryConsumer {
    fn poll(&mut self, index: usize, into: &mut Records) -> Result<Polled> {
        let broker = self.log.broker.lock();
        broker.may_time_out()?;
        let (partition, next) = &mut self.positions[index];
        let topic =
            broker.topics.get(&self.topic).filter(|topic| topic.id == self.topic_id).ok_or(Error::OutOfRange)?;
        let partition = &topic.partitions[*partition as usize];
        let mut unread = partition.records.iter().filter(|record| record.offset() >= *next);
        unread.by_ref().take(fastrand::usize(1..12)).for_each(|record| into.push_copy(record));
        *next = unread.next().map_or(partition.end, Record::offset);
        Ok(Polled { next: *next, at_end: *next == partition.end })
    }
}

struct MemoryProducer {
    log: MemoryLog,
    id: String,
    epoch: u64,
    pending: Vec<(String, u32, Records)>,
}

impl Producer for MemoryProducer {
    fn send(&mut self, topic: &str, partition: u32, records: &Records) -> Result<()> {
        self.pending.push((topic.into(), partition, records.clone()));
        Ok(())
    }

    fn commit(&mut self) -> Result<Receipt> {
        self.log.give_way(Call::Commit { transactional_id: self.id.clone() });
        let pending = std::mem::take(&mut self.pending);
        let mut broker = self.log.broker.lock();
        if broker.epochs[&self.id] != self.epoch {
            return Err(Error::Fenced);
        }
        for (topic, partition, _) in &pending {
            if broker.topic(topic)?.partitions.len() <= *partition as usize {
                return Err(transient!("topic `{topic}` has no partition {partition}"));
            }
        }
        if broker.strikes() {
            return Err(transient!("the commit request was lost"));
        }

        let mut last_offset = None;
        for (topic, partition, records) in &pending {
            let partition = &mut broker.topics.get_mut(topic).unwrap().partitions[*partition as usize];
            records.iter().for_each(|record| partition.append(record, self.log.clock.now()));
            last_offset = Some(partition.end - 1);
            // The transaction's marker takes an offset.
            partition.end += 1;
        }
        if broker.strikes() {
            return Err(transient!("the reply to the commit was lost"));
        }
        Ok(Receipt { last_offset, reusable: !broker.strikes(), throttled: Duration::ZERO })
    }
}
