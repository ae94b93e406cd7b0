//! Where a shard resumes in a feed's topic, or why it cannot.

use super::{FeedPlan, ReadPlan};
use crate::Progress;
use derivant_log::{Bounds, TopicInfo};

pub(super) struct Topic {
    pub info: TopicInfo,
    pub bounds: Vec<Bounds>,
    pub compacted: bool,
}

/// Gives `progress` an offset for each partition that the shard reads. The error is why the shard must stop.
pub(super) fn place(
    reading: &ReadPlan,
    plan: &FeedPlan,
    shard: u32,
    topic: Option<&Topic>,
    progress: &mut Progress,
) -> Result<(), String> {
    let (name, feed) = (plan.feed.topic(), format!("{} `{}`", reading.noun, plan.feed.name));
    let afresh = format!("to read it from its start, raise `backfill` on {feed}, or `reset` on `{}`", reading.name);
    let topic = match (topic, &progress.topic_id) {
        (None, None) => return Ok(()),
        (None, Some(_)) => return Err(format!("topic `{name}` has been deleted\n  hint: once it is back, {afresh}")),
        (Some(topic), Some(id)) if topic.info.id != *id => {
            return Err(format!("topic `{name}` was deleted and created again\n  hint: {afresh}"));
        }
        (Some(topic), _) => topic,
    };
    let source = &plan.feed.source.collection;
    let needs_history = plan.feed.needs_history && source.read_schema.reduces();
    if needs_history && topic.compacted {
        return Err(format!(
            "topic `{name}` is compacted, which drops partial results that `{}` must reduce\n  \
             hint: give the topic `cleanup.policy=delete`",
            source.name
        ));
    }
    progress.topic_id = Some(topic.info.id.clone());
    progress.every_partition = plan.every_partition;
    for (partition, bounds) in (0..).zip(&topic.bounds) {
        if !plan.every_partition && partition % reading.shards != shard {
            continue;
        }
        let recorded_start = plan.start.as_ref().and_then(|start| start.get(partition as usize));
        let first =
            recorded_start.map_or(if needs_history { 0 } else { bounds.start }, |start| bounds.start.max(*start));
        let offset = progress.offsets.entry(partition).or_insert(first.min(bounds.end));
        let place = format!("topic `{name}` partition {partition}");
        if *offset > bounds.end {
            return Err(format!(
                "{place} ends at offset {}, but had been read up to {offset}: it has lost records, or was created \
                 again\n  hint: {afresh}",
                bounds.end
            ));
        }
        if *offset < bounds.start {
            let gap = format!("offsets {offset} to {} of {place} were deleted before they were read", bounds.start - 1);
            if !source.topic.skip_gaps {
                return Err(format!(
                    "{gap}\n  hint: to accept the gap, give `{}` `topic: {{onGap: skip}}`",
                    source.name
                ));
            }
            tracing::warn!("{}: {gap}; skipping the gap", reading.name);
            *offset = bounds.start;
        }
    }
    Ok(())
}
