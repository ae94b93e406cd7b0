//! A reader's open topics: consumers for each feed, and a cursor for each partition that a subscriber reads.

use super::compaction::{CompactionWatch, DEFAULT_RETENTION};
use super::cursor::Cursor;
use super::decoders::Decoders;
use super::fetcher::Fetcher;
use super::merge::Lane;
use super::placement::{Topic, accept_gap, needs_history, place};
use super::plan::{FeedPlan, ReadPlan};
use super::sharing::Sharing;
use super::subscription::Subscriber;
use crate::Progress;
use derivant_catalog::Writer;
use derivant_error::Result;
use derivant_log::{Log, Signal, TopicInfo};
use derivant_task::Environment;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A Kafka client follows a topic that is created again, at its old offsets. But it first meets a fetch error, and
/// backs off for longer than this (users cannot shorten that), and then makes a few round trips. So records that come
/// within this time and those trips of an answer about the topic's identity are from the same topic.
const RECHECK_BUSY: Duration = Duration::from_millis(40);
const RECHECK_MISSING: Duration = Duration::from_millis(250);
const RECHECK_IDLE: Duration = Duration::from_secs(2);
/// A task that has kept no time so far finds out where it stands from this many of the offsets that it has passed.
const RECALLED_OFFSETS: i64 = 100;
/// A Kafka client checks and decompresses on one thread for each broker, which can feed about this many shards.
const SHARDS_PER_CONSUMER: usize = 8;
const MOST_CONSUMERS: usize = 4;

pub(super) struct Sources {
    environment: Environment,
    plan: Arc<ReadPlan>,
    feeds: Vec<OpenFeed>,
    pub cursors: Vec<Cursor>,
    /// By the wall clock, just before the log was first asked.
    pub opened_at: i64,
    /// By cursor. Set where compaction can remove deletes.
    watches: Vec<Option<CompactionWatch>>,
    /// When the topics' identities were last asked for, and how long the answer took.
    checked: Instant,
    round_trip: Duration,
    /// A new client has no error to back off from, so its first records are always checked.
    has_fetched: bool,
}

struct OpenFeed {
    /// `None` while its topic is missing.
    info: Option<TopicInfo>,
    /// Its cursors are dealt out among these in turn. There are none if it has no cursors.
    fetchers: Vec<Fetcher>,
    cursors: Range<usize>,
    /// By partition, when it was opened.
    ends: Vec<i64>,
    /// If it has watches: when to note its partitions' ends again.
    next_note: Option<i64>,
}

impl OpenFeed {
    /// For the cursor with this index among the reader's.
    fn fetcher_of(&mut self, cursor: usize) -> &mut Fetcher {
        let count = self.fetchers.len();
        &mut self.fetchers[(cursor - self.cursors.start) % count]
    }
}

pub(super) enum Filled {
    Nothing,
    Records {
        bytes: usize,
    },
    /// This shard must stop, and the others must be placed again.
    Gap {
        shard: u32,
        why: String,
    },
}

impl Sources {
    /// Stops and removes the subscribers that cannot resume.
    pub fn open(
        environment: &Environment,
        plan: &Arc<ReadPlan>,
        subscribers: &mut Vec<Subscriber>,
        sharing: &Sharing,
        wake: &Signal,
    ) -> Result<Self> {
        let log = &*environment.log;
        let checked = environment.clock.instant();
        let opened_at = environment.clock.now();
        let topics = plan.feeds.iter().map(|feed| look_up(log, feed)).collect::<Result<Vec<_>>>()?;
        subscribers.retain_mut(|subscriber| {
            let mut feeds = plan.feeds.iter().zip(&topics).zip(&mut subscriber.progress);
            let placed = feeds.try_for_each(|((feed, topic), progress)| {
                place(plan, feed, subscriber.shard, topic.as_ref(), progress)
            });
            placed.map_err(|why| subscriber.stop(why)).is_ok()
        });
        let mut sources = Self {
            environment: environment.clone(),
            plan: plan.clone(),
            feeds: Vec::new(),
            cursors: Vec::new(),
            opened_at,
            watches: Vec::new(),
            checked,
            round_trip: Duration::ZERO,
            has_fetched: false,
        };
        for topic in topics {
            sources.open_feed(topic, subscribers, sharing, wake)?;
        }
        Ok(sources)
    }

    fn open_feed(
        &mut self,
        topic: Option<Topic>,
        subscribers: &[Subscriber],
        sharing: &Sharing,
        wake: &Signal,
    ) -> Result<()> {
        let feed = self.feeds.len();
        let first_cursor = self.cursors.len();
        let now = self.environment.clock.now();
        let plan = &self.plan.feeds[feed];
        let shards = self.plan.shards;
        let retention = topic.as_ref().and_then(|topic| topic.delete_retention);
        let mut starts = vec![Vec::new(); (subscribers.len() / SHARDS_PER_CONSUMER).clamp(1, MOST_CONSUMERS)];
        for (partition, bounds) in (0..).zip(topic.iter().flat_map(|topic| &topic.bounds)) {
            let readers = subscribers.iter().filter(|it| plan.every_partition || partition % shards == it.shard);
            let mut floors = vec![None; shards as usize];
            for reader in readers.clone() {
                floors[reader.shard as usize] = reader.progress[feed].offsets.get(&partition).copied();
            }
            let Some(mut next) = floors.iter().flatten().copied().min() else { continue };
            if self.plan.has_own_times(feed)
                && readers.clone().any(|it| !it.progress[feed].times.contains_key(&partition))
            {
                let first = plan.start.as_ref().and_then(|start| start.get(partition as usize)).copied();
                next = next.min((next - RECALLED_OFFSETS).max(bounds.start).max(first.unwrap_or(0)));
            }
            let consumer = (self.cursors.len() - first_cursor) % starts.len();
            let cursor = Cursor::new(feed, partition, starts[consumer].len(), floors, next, plan.limit(partition));
            starts[consumer].push((partition, cursor.position()));
            self.cursors.push(cursor);
            let recorded = readers.map(|it| (it.shard, it.progress[feed].complete_at.get(&partition).copied()));
            self.watches.push(retention.map(|retention| CompactionWatch::new(retention, recorded, now)));
        }
        starts.retain(|starts| !starts.is_empty());
        // A reader's several consumers rest and wake together, which they could not do if each had other readers too.
        let is_only_consumer = self.plan.feeds.len() == 1 && starts.len() == 1;
        let shared = topic.as_ref().map(|topic| &topic.info).filter(|info| is_only_consumer && may_share(plan, info));
        let open = |starts: &Vec<_>| match shared {
            Some(info) => sharing.join(&self.environment, plan.feed.topic(), info, starts, wake).map(Fetcher::Shared),
            None => self.environment.log.consumer(plan.feed.topic(), starts, wake.clone()).map(Fetcher::Own),
        };
        let fetchers = starts.iter().map(open).collect::<Result<_>>()?;
        self.feeds.push(OpenFeed {
            ends: topic.iter().flat_map(|topic| &topic.bounds).map(|bounds| bounds.end).collect(),
            info: topic.map(|topic| topic.info),
            fetchers,
            cursors: first_cursor..self.cursors.len(),
            next_note: (retention.is_some() && !starts.is_empty()).then_some(now),
        });
        Ok(())
    }

    pub fn missing_topics(&self) -> Vec<String> {
        let missing = self.plan.feeds.iter().zip(&self.feeds).filter(|(_, open)| open.info.is_none());
        let mut names: Vec<String> = missing.map(|(plan, _)| plan.feed.topic().into()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Polls the cursors that have run dry.
    ///
    /// After news it asks the others again: whatever was committed before those records is then in hand too.
    pub fn fill(&mut self, decoders: &mut Decoders) -> Result<Filled> {
        let mut filled = Filled::Nothing;
        let mut bytes = 0;
        loop {
            let mut has_news = false;
            for (index, cursor) in self.cursors.iter_mut().enumerate().filter(|(_, it)| it.needs_batch()) {
                let fetcher = self.feeds[cursor.feed].fetcher_of(index);
                let from = cursor.next;
                if let Some(batch) = cursor.poll(fetcher, &self.plan.feeds[cursor.feed].feed, decoders)? {
                    bytes += batch.records.size();
                    has_news = true;
                }
                if let Some(watch) = &mut self.watches[index]
                    && let Some(gap) = missed_deletes(&self.plan, cursor, from, watch, self.environment.clock.now())
                {
                    return Ok(gap);
                }
            }
            if !has_news {
                self.read_ahead(decoders);
                return Ok(filled);
            }
            filled = Filled::Records { bytes };
        }
    }

    /// Keeps the decoders busy with the batches that follow those in hand.
    fn read_ahead(&mut self, decoders: &mut Decoders) {
        let backlogged = self.cursors.iter().filter(|cursor| !cursor.at_end).count();
        for (index, cursor) in self.cursors.iter_mut().enumerate().filter(|(_, cursor)| !cursor.at_end) {
            // One with nothing at all is left to `fill`, since nothing would wake the reader for a batch left raw.
            if cursor.fetched.is_none() && cursor.ahead.is_empty() {
                continue;
            }
            let fetcher = self.feeds[cursor.feed].fetcher_of(index);
            let depth = decoders.depth(cursor.feed, backlogged);
            cursor.ahead.top_up(depth, fetcher, &self.plan.feeds[cursor.feed].feed, decoders);
        }
    }

    /// Whether a topic has come, gone, grown or been created again. It asks the log only when an answer is due.
    pub fn have_changed(&mut self, has_news: bool) -> Result<bool> {
        let asked = self.environment.clock.instant();
        let trusted = if has_news { RECHECK_BUSY + self.round_trip * 4 } else { self.idle_recheck() };
        let is_first_news = has_news && !self.has_fetched;
        self.has_fetched |= has_news;
        let mut fetchers = self.feeds.iter_mut().flat_map(|feed| &mut feed.fetchers);
        let is_new_client = fetchers.any(Fetcher::take_has_changed_consumer) || is_first_news;
        if asked.duration_since(self.checked) < trusted && !is_new_client {
            return Ok(false);
        }
        for (plan, open) in self.plan.feeds.iter().zip(&self.feeds) {
            if self.environment.log.describe(plan.feed.topic())? != open.info {
                return Ok(true);
            }
        }
        self.checked = asked;
        self.round_trip = self.environment.clock.instant().duration_since(asked);
        Ok(false)
    }

    fn idle_recheck(&self) -> Duration {
        if self.feeds.iter().any(|feed| feed.info.is_none()) { RECHECK_MISSING } else { RECHECK_IDLE }
    }

    /// Tells the watches of compacted topics where their partitions end, when that is due, and how far the reader is.
    pub fn watch_compaction(&mut self, now: i64) -> Result<()> {
        for (plan, open) in self.plan.feeds.iter().zip(&mut self.feeds) {
            let Some(due) = open.next_note else { continue };
            let bounds = if due <= now { self.environment.log.bounds(plan.feed.topic())? } else { Vec::new() };
            for index in open.cursors.clone() {
                let (cursor, Some(watch)) = (&self.cursors[index], &mut self.watches[index]) else { continue };
                if let Some(bounds) = bounds.get(cursor.partition as usize) {
                    watch.note_end(bounds.stable_end, now);
                    open.next_note = Some(now + watch.interval());
                }
                watch.reach(cursor.position());
            }
        }
        Ok(())
    }

    pub fn lanes(&self) -> Vec<Lane<'_>> {
        self.cursors.iter().map(|cursor| cursor.lane(&self.plan.feeds[cursor.feed].feed)).collect()
    }

    /// Whether there are records that have not been routed.
    pub fn is_behind(&self) -> bool {
        !self.cursors.iter().all(Cursor::is_drained)
    }

    /// By partition, with open transactions inside them. A topic that is missing has none.
    pub fn ends_at_opening(&self, feed: usize) -> &[i64] {
        &self.feeds[feed].ends
    }

    /// As [`Sources::ends_at_opening`], but now.
    pub fn ask_ends(&self, feed: usize) -> Result<Vec<i64>> {
        if self.feeds[feed].info.is_none() {
            return Ok(Vec::new());
        }
        Ok(self.environment.log.bounds(self.plan.feeds[feed].feed.topic())?.iter().map(|bounds| bounds.end).collect())
    }

    /// Where a subscriber stands once it has been sent all that has been routed.
    pub fn progress_of(&self, subscriber: &Subscriber) -> Vec<Progress> {
        let mut progress = subscriber.progress.clone();
        for (cursor, watch) in self.cursors.iter().zip(&self.watches) {
            let Some(floor) = cursor.floors[subscriber.shard as usize] else { continue };
            let feed = &mut progress[cursor.feed];
            feed.offsets.insert(cursor.partition, cursor.position().max(floor));
            if let Some(time) = watch.as_ref().and_then(|watch| watch.complete_at(subscriber.shard)) {
                feed.complete_at.insert(cursor.partition, time);
            }
        }
        progress
    }

    /// How long the reader may sleep if no record comes.
    pub fn patience(&self) -> Duration {
        let clock = &self.environment.clock;
        let soonest = self.feeds.iter().filter_map(|feed| feed.next_note).min();
        let longest = soonest.map_or(Duration::MAX, |time| clock.pause_until(time)).min(self.idle_recheck());
        self.feeds.iter().flat_map(|feed| &feed.fetchers).map(Fetcher::patience).fold(longest, Duration::min)
    }
}

/// A topic with no id could not be told from one that has been created again in its place.
fn may_share(plan: &FeedPlan, info: &TopicInfo) -> bool {
    !info.id.is_empty() && plan.feed.via.is_none() && !plan.feed.source.collection.topic.is_pattern()
}

/// `None` if the feed's topic does not exist.
fn look_up(log: &dyn Log, plan: &FeedPlan) -> Result<Option<Topic>> {
    let name = plan.feed.topic();
    let collection = &plan.feed.source.collection;
    let Some(info) = log.describe(name)? else { return Ok(None) };
    let may_have_tombstones = collection.key.is_some() && collection.writer == Writer::Others;
    let compaction_matters = plan.feed.via.is_none() && (needs_history(plan) || may_have_tombstones);
    let policy = match compaction_matters.then(|| log.policy(name)).transpose() {
        // Being allowed to read a topic does not mean being allowed to see its settings.
        Err(error) if !error.is_transient() && !needs_history(plan) => {
            tracing::warn!("deletes that compaction removes from topic `{name}` will not be noticed: {error}");
            None
        }
        policy => policy?,
    };
    let compacted = policy.filter(|policy| policy.compacted);
    let delete_retention = compacted.map(|policy| policy.number("delete.retention.ms").unwrap_or(DEFAULT_RETENTION));
    Ok(Some(Topic { info, bounds: log.bounds(name)?, delete_retention }))
}

/// Looks at what a cursor has just fetched from offset `from`, for a shard that is too late to pass a missing offset.
fn missed_deletes(
    reading: &ReadPlan,
    cursor: &Cursor,
    from: i64,
    watch: &mut CompactionWatch,
    now: i64,
) -> Option<Filled> {
    watch.reach(from);
    for (shard, floor) in (0..).zip(&cursor.floors) {
        // A shard that has read nothing has nothing to delete.
        let Some(floor) = floor.filter(|&floor| floor.max(from) > 0 && watch.is_late(shard, now)) else { continue };
        let Some(missing) = first_missing(cursor, floor.max(from)) else { continue };
        let plan = &reading.feeds[cursor.feed];
        let gap = format!(
            "topic `{}` is compacted, and partition {} was not read to its end within its `delete.retention.ms`, so \
             deletes from offset {missing} on may have been removed before they were read",
            plan.feed.topic(),
            cursor.partition
        );
        match accept_gap(reading, plan, &gap) {
            Ok(()) => watch.forgive(shard, now),
            Err(why) => return Some(Filled::Gap { shard, why }),
        }
    }
    None
}

/// The first offset from `from` on that the cursor has passed without a record.
fn first_missing(cursor: &Cursor, from: i64) -> Option<i64> {
    let mut expected = from;
    let records = cursor.fetched.iter().flat_map(|fetched| fetched.batch().records.iter());
    for record in records.filter(|record| record.offset() >= from) {
        if record.offset() > expected {
            return Some(expected);
        }
        expected += 1;
    }
    // Compaction never removes a partition's last offset, so if that has no record it is a transaction's marker.
    let last_marker = i64::from(cursor.at_end);
    (expected < cursor.next - last_marker).then_some(expected)
}
