//! Runs the plan of a view, one task for each of its steps.
//!
//! ```text
//! source, exchange  -->  nodes, in a dataflow  -->  exchange, or the view's output
//!                        `-- state
//! ```
//!
//! All that moves is a `row` with a weight: 1 adds it, and -1 takes it back. `step` is the operator that ties them
//! together, `route` finds a row's shard, and `failure` applies `onError`.

mod bytes;
mod dataflow;
mod division;
mod exchange;
mod failure;
mod nodes;
mod output;
mod route;
mod row;
mod source;
mod state;
mod step;

use derivant_catalog::{Diagnostics, View};
use derivant_derive::Prepared;
use derivant_error::{Result, bail};
use derivant_task::{Shuffler, Task, TaskSpec, Work};
use derivant_view::{Input, ViewPlan};
use std::sync::Arc;
use step::{Shard, Step};

/// Has SQLite compile every expression of the view. `None` if it cannot.
pub fn prepare(view: &View, diagnostics: &mut Diagnostics) -> Option<Prepared> {
    if let Err(error) = view.plan.steps.iter().try_for_each(|step| dataflow::Dataflow::new(step, false).map(drop)) {
        diagnostics.error(&view.query.span, format!("SQLite cannot run the query: {error}"), "in this view");
        return None;
    }
    let plan = view.plan.clone();
    Some(Prepared::View(Arc::new(move |spec| step_task(&plan, spec))))
}

fn step_task(plan: &Arc<ViewPlan>, spec: &TaskSpec) -> Task {
    let index = spec.view_step.unwrap_or_default();
    let culprits = failure::Culprits::default();
    let divided = plan.clone();
    let shared = (plan.clone(), Arc::new(spec.clone()));
    let (plan, step_spec) = shared.clone();
    let work = Work::operator(move |shard| {
        let shard =
            Shard { index: shard.index, count: shard.count, dir: shard.dir.as_deref(), outlets: &shard.outlets };
        Step::open(&plan, index, &step_spec, &culprits, &shard)
    });
    let (plan, step_spec) = shared;
    let shufflers = move |feed: usize| -> Result<Box<dyn Shuffler>> {
        let Input::Source(scan) = &plan.steps[index].inputs[feed] else { bail!("a step routes its own rows") };
        Ok(Box::new(route::Router::new(&step_spec.feeds[feed].source.collection, scan)?))
    };
    let mut spec = spec.clone();
    for (feed, input) in spec.feeds.iter_mut().zip(&divided.steps[index].inputs) {
        if let Input::Source(scan) = input {
            feed.reads = source::properties_read(&feed.source.collection, scan);
        }
    }
    spec.dividers = Some(Arc::new(move |family| Box::new(division::StepDivider::new(&divided, index, family))));
    Task { spec, work, shufflers: Some(Arc::new(shufflers)) }
}

#[cfg(test)]
mod tests;
