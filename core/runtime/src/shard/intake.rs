//! Making a delivery's records into inputs: each is checked, and gets its time.

use super::pass::{Flow, Origin, Pass};
use super::timekeeper::Timekeeper;
use crate::reader::{Checked, DecodedDelivery};
use crate::watermark::tolerance;
use derivant_error::Result;
use derivant_task::{Feed, Input};
use std::ops::Range;

/// One transaction's work on one delivery. A place is the index of a record in it.
pub(super) struct Intake<'a> {
    feeds: &'a [Feed],
    delivery: &'a DecodedDelivery,
    /// Those that have not been given to the task's work. If it takes them in time order, that is all of them.
    pub inputs: Vec<Input<'a>>,
    /// By input.
    places: Vec<usize>,
}

impl<'a> Intake<'a> {
    pub fn new(feeds: &'a [Feed], delivery: &'a DecodedDelivery) -> Self {
        let (inputs, places) = (Vec::with_capacity(delivery.len()), Vec::with_capacity(delivery.len()));
        Self { feeds, delivery, inputs, places }
    }

    /// `Break` has the place of the first record that it has not taken. `seen` is the first not yet looked at.
    pub fn take(
        &mut self,
        places: Range<usize>,
        seen: &mut usize,
        time: Option<&Timekeeper>,
        pass: &mut Pass<'_>,
    ) -> Result<Flow> {
        let now = pass.tenure.setup.environment.clock.now();
        let delay_and_horizon =
            |feed: &Feed| (feed.delay.as_millis() as i64, now + tolerance(&feed.source.collection.event_time));
        let limits: Vec<_> = self.feeds.iter().map(delay_and_horizon).collect();
        let may_wait = time.is_some_and(Timekeeper::is_ordered);
        let mut is_ordered = may_wait && !pass.tenure.body.takes_any_order();
        if !places.is_empty() || !self.delivery.behind {
            pass.tenure.inferences.switch_pruning(&pass.tenure.setup.admitted.reading, self.delivery.behind);
        }
        for place in places.clone() {
            let picked = self.delivery.get(place);
            let feed = &self.feeds[picked.feed()];
            match picked.check(feed) {
                Checked::Doc { doc, time: own_time } => {
                    pass.tenure.inferences.widen_source(picked.feed(), doc, picked.extent(), self.delivery.behind);
                    let (delay, horizon) = limits[picked.feed()];
                    let mut input = Input {
                        transform: picked.feed(),
                        doc,
                        shuffle_key: picked.shuffle_key(),
                        topic: &feed.source.collection.topic.name,
                        origin: None,
                        partition: picked.partition(),
                        record: picked.record(),
                        time: own_time,
                        due: own_time.saturating_add(delay),
                        is_late: false,
                        is_future: false,
                    };
                    if let Some(time) = time {
                        time.judge(&mut input, horizon);
                    }
                    if input.is_future && may_wait && !is_ordered {
                        // Even work that takes any order must not have it yet.
                        if let Flow::Break(untaken) = self.give(place, pass)? {
                            return Ok(Flow::Break(untaken));
                        }
                        is_ordered = true;
                    }
                    self.places.push(place);
                    self.inputs.push(input);
                }
                Checked::UnkeyedTombstone if place >= *seen => {
                    pass.transaction.counts.skipped_tombstones += 1;
                    *seen = place + 1;
                }
                Checked::UnkeyedTombstone | Checked::Skipped => {}
                Checked::Bad(cause) => {
                    let mut flow = if is_ordered { Flow::Continue(()) } else { self.give(place, pass)? };
                    if flow.is_continue() {
                        let (feed, partition, record) = (picked.feed(), picked.partition(), picked.record());
                        let origin = Origin { feed, partition, record, has_key: picked.shuffle_key().is_some() };
                        flow = pass.reject(origin, &cause)?.map_break(|passed| place + passed);
                    }
                    if flow.is_break() {
                        return Ok(flow);
                    }
                }
            }
        }
        if is_ordered { Ok(Flow::Continue(())) } else { self.give(places.end, pass) }
    }

    /// `end` is the place that follows the inputs.
    fn give(&mut self, end: usize, pass: &mut Pass<'_>) -> Result<Flow> {
        let flow = pass.process(&self.inputs)?.map_break(|done| self.places.get(done).copied().unwrap_or(end));
        self.inputs.clear();
        self.places.clear();
        Ok(flow)
    }
}
