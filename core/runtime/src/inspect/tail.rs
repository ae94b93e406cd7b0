//! Reading a collection outside any task: as a transform would see it, but joining no group and committing nothing.

use crate::Progress;
use crate::reader::{BatchDecoder, Checked, FeedPlan, Message, ReadPlan, Reader, Sharing, Subscriber, Subscription};
use crate::stored::registry::Registry;
use derivant_catalog::{Collection, EventTime, OnError, Selector, Source};
use derivant_doc::Value;
use derivant_error::{Error, Result};
use derivant_task::{Environment, Feed, Routing, redacts_on_read};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct TailOptions {
    /// Goes on past what is committed at the start.
    pub follow: bool,
    /// Starts this many offsets before each partition's end.
    pub last: Option<i64>,
    /// The documents will be reduced fully, so the topic must hold them all.
    pub needs_history: bool,
}

/// Where a record is in its topic.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub partition: u32,
    pub offset: i64,
    /// The record's own, in milliseconds since 1970.
    pub time: i64,
}

pub struct Tail {
    plan: ReadPlan,
    decoder: BatchDecoder,
    reader: Option<Reader>,
    subscription: Subscription,
}

impl Tail {
    /// `None` if the topic does not exist and is not to be followed.
    pub fn open(environment: &Environment, collection: &Arc<Collection>, options: TailOptions) -> Result<Option<Self>> {
        let topic = &collection.topic.name;
        let bounds = match environment.log.describe(topic)? {
            Some(_) => environment.log.decided_bounds(topic)?,
            None if options.follow => Vec::new(),
            None => return Ok(None),
        };
        let start = options.last.map(|last| bounds.iter().map(|bounds| bounds.stable_end - last).collect());
        let limits = (!options.follow).then(|| bounds.iter().map(|bounds| bounds.stable_end).collect());
        Self::start(environment, collection, options.needs_history, start, limits).map(Some)
    }

    /// Reads only these offsets. There is a range for each partition, which may be empty.
    pub fn open_ranges(environment: &Environment, collection: &Arc<Collection>, ranges: &[Range<i64>]) -> Result<Self> {
        let (start, limits) = ranges.iter().map(|range| (range.start, range.end)).unzip();
        Self::start(environment, collection, false, Some(start), Some(limits))
    }

    fn start(
        environment: &Environment,
        collection: &Arc<Collection>,
        needs_history: bool,
        start: Option<Vec<i64>>,
        limits: Option<Vec<i64>>,
    ) -> Result<Self> {
        let source = Source {
            // A document is shown whatever its time field holds.
            collection: Arc::new(Collection { event_time: EventTime::default(), ..(**collection).clone() }),
            selector: Selector::default(),
            not_before: None,
            not_after: None,
            priority: 0,
            backfill: 0,
            count_again: false,
        };
        let feed = FeedPlan {
            feed: Feed { needs_history, ..Feed::new(&collection.name, &source, Routing::Any) },
            every_partition: false,
            epoch: 0,
            start,
            limits,
            pruning: None,
        };
        // Until a writer has stored the salt there is none to agree with, and reading must not create one.
        let stored_salt =
            redacts_on_read(collection).then(|| Registry::read(environment)?.get::<String>("salt")).transpose()?;
        let salt = stored_salt.flatten().unwrap_or_else(|| uuid::Uuid::new_v4().to_string()).into_bytes();
        let plan = ReadPlan {
            name: collection.name.clone(),
            noun: "collection",
            shards: 1,
            on_error: OnError::Stop,
            salt,
            feeds: vec![feed],
            shufflers: None,
            time: None,
        };
        let (subscriber, subscription) = Subscriber::new(0, vec![Progress::default()]);
        let decoder = BatchDecoder::new(environment, &plan)?;
        let reader = Some(Reader::start(environment, &plan, vec![subscriber], Sharing::default())?);
        Ok(Self { plan, decoder, reader, subscription })
    }

    /// Hands over what arrives within `wait`, in order of time: each valid document, or where a record is and why it
    /// is not one. False once the end has been reached.
    pub fn next(
        &mut self,
        wait: Duration,
        mut each: impl FnMut(Result<Value<'_>, String>) -> Result<()>,
    ) -> Result<bool> {
        self.next_placed(wait, |_, doc| each(doc))
    }

    /// As [`Tail::next`], with each record's place.
    pub fn next_placed(
        &mut self,
        wait: Duration,
        mut each: impl FnMut(Place, Result<Value<'_>, String>) -> Result<()>,
    ) -> Result<bool> {
        if self.subscription.bell().recv_timeout(wait).is_err() {
            return Ok(true);
        }
        let delivery = match self.subscription.take()? {
            Some(Message::Delivery(delivery)) => self.decoder.decode(delivery)?,
            Some(Message::Stop(why)) => return Err(Error::Permanent(why)),
            None => return Ok(true),
        };
        let plan = &self.plan.feeds[0];
        for picked in (0..delivery.len()).map(|place| delivery.get(place)) {
            let (partition, offset) = (picked.partition(), picked.record().offset());
            let place = Place { partition, offset, time: picked.time() };
            match picked.check(&plan.feed) {
                Checked::Doc { doc, .. } => each(place, Ok(doc))?,
                Checked::Skipped | Checked::UnkeyedTombstone => {}
                Checked::Bad(cause) => {
                    let topic = plan.feed.topic();
                    each(place, Err(format!("{topic} partition {partition}, offset {offset}: {cause}")))?;
                }
            }
        }
        let has_more = |(partition, offset): (&u32, &i64)| *offset < plan.limit(*partition);
        Ok(plan.limits.is_none() || delivery.progress[0].offsets.iter().any(has_more))
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.stop();
        }
    }
}
