//! Whether all that is due has been committed, here and on other workers.
//!
//! Checkpoints are read first and the topics' ends after them. Work in flight is on records past a checkpoint, so if
//! no record lies past any checkpoint, nothing is in flight and nothing more can be caused.

use crate::changelog::{Standing, read_standings};
use crate::reader::FeedPlan;
use crate::retry::is_passing;
use crate::worker::Running;
use crate::{Phase, Progress, ShardStatus, Worker};
use anyhow::Result;
use derivant_log::Bounds;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settled {
    /// The messages of stopped shards, each once.
    pub errors: Vec<String>,
    /// By task: when its earliest delayed read falls due.
    pub held: BTreeMap<String, i64>,
}

impl Worker {
    /// `None` while anything due is unread. A stopped shard counts as finished.
    pub fn settled(&self) -> Result<Option<Settled>> {
        match self.try_settled() {
            Err(error) if is_passing(&error) => Ok(None),
            outcome => outcome,
        }
    }

    fn try_settled(&self) -> Result<Option<Settled>> {
        let tasks = self.running();
        let Some(standings) = self.standings(&tasks)? else { return Ok(None) };
        let (mut settled, now) = (Settled::default(), self.site.clock.now());
        let mut ends: BTreeMap<&str, Vec<Bounds>> = BTreeMap::new();
        // Limits are known without asking the log, so they are compared first.
        for with_limits in [true, false] {
            for (task, standings) in tasks.iter().zip(&standings) {
                let reading = &task.admitted.reading;
                for (shard, standing) in (0..).zip(standings).filter(|(_, standing)| standing.error().is_none()) {
                    let Some(checkpoint) =
                        standing.checkpoint.as_ref().filter(|it| it.drained || !reading.feeds.is_empty())
                    else {
                        return Ok(None);
                    };
                    for plan in reading.feeds.iter().filter(|plan| plan.limits.is_some() == with_limits) {
                        let progress =
                            checkpoint.feeds.get(&plan.feed.name).filter(|progress| progress.epoch == plan.epoch);
                        let Some(progress) = progress else { return Ok(None) };
                        for (partition, end) in (0..).zip(self.ends(plan, &mut ends)?) {
                            if (plan.every_partition || partition % reading.shards == shard)
                                && !has_read(progress, partition, end, now)
                            {
                                return Ok(None);
                            }
                        }
                        if let Some(&due) = progress.due.values().min() {
                            let earliest = settled.held.entry(task.admitted.task.name().into()).or_insert(due);
                            *earliest = due.min(*earliest);
                        }
                    }
                }
            }
        }
        for error in standings.iter().flatten().filter_map(Standing::error) {
            if !settled.errors.iter().any(|known| known == error) {
                settled.errors.push(error.into());
            }
        }
        Ok((self.standings(&tasks)? == Some(standings)).then_some(settled))
    }

    fn ends<'a>(&self, plan: &'a FeedPlan, known: &mut BTreeMap<&'a str, Vec<Bounds>>) -> Result<Vec<i64>> {
        if let Some(limits) = &plan.limits {
            return Ok(limits.clone());
        }
        let (log, topic) = (&self.site.log, plan.feed.topic());
        if !known.contains_key(topic) {
            known.insert(topic, log.describe(topic)?.map(|_| log.bounds(topic)).transpose()?.unwrap_or_default());
        }
        Ok(known[topic].iter().map(|bounds| bounds.end).collect())
    }

    /// By task and shard. `None` while one of this worker's shards has yet to start.
    fn standings(&self, tasks: &[Arc<Running>]) -> Result<Option<Vec<Vec<Standing>>>> {
        tasks.iter().map(|task| self.task_standings(task)).collect()
    }

    fn task_standings(&self, task: &Running) -> Result<Option<Vec<Standing>>> {
        let snapshot = task.snapshot();
        if snapshot.failure.is_some() {
            return Ok(Some(vec![Standing { checkpoint: None, ending: snapshot.failure }]));
        }
        let is_started = |shard: &ShardStatus| match shard.phase {
            Phase::Running => shard.is_placed || task.admitted.task.feeds.is_empty(),
            phase => phase == Phase::Stopped,
        };
        let Some(held) = snapshot.shards.filter(|held| held.values().all(is_started)) else {
            return Ok(None);
        };
        let mut standings = if held.len() == snapshot.shard_count as usize {
            vec![Standing::default(); held.len()]
        } else {
            read_standings(&*self.site.log, &task.admitted.changelog)?
        };
        for (index, shard) in held {
            if let Some(standing) = standings.get_mut(index as usize) {
                *standing = Standing { checkpoint: shard.checkpoint, ending: shard.error };
            }
        }
        Ok(Some(standings))
    }
}

fn has_read(progress: &Progress, partition: u32, end: i64, now: i64) -> bool {
    progress.offsets.get(&partition).is_some_and(|&offset| offset >= end)
        || progress.due.get(&partition).is_some_and(|&due| due > now)
}
