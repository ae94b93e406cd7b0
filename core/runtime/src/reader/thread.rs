//! A reader's thread, which does nothing but take steps and sleep between them.

use super::plan::ReadPlan;
use super::read_loop::ReadLoop;
use super::sharing::Sharing;
use super::subscription::Subscriber;
use crate::threads::Step;
use derivant_log::Signal;
use derivant_task::Environment;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread::JoinHandle;

pub(crate) struct Reader {
    controls: StopOnDrop,
    thread: JoinHandle<Vec<Subscriber>>,
}

#[derive(Default)]
struct Controls {
    is_stopped: AtomicBool,
    wake: Signal,
    distance: AtomicI64,
}

struct StopOnDrop(Arc<Controls>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::Release);
        self.0.wake.raise();
    }
}

impl Reader {
    pub fn start(
        environment: &Environment,
        plan: &ReadPlan,
        subscribers: Vec<Subscriber>,
        sharing: Sharing,
    ) -> std::io::Result<Self> {
        let distance = subscribers.first().map_or(0, Subscriber::distance).into();
        let controls = Arc::new(Controls { distance, ..Controls::default() });
        let environment = environment.clone();
        let plan = plan.clone();
        let shared = controls.clone();
        let thread = crate::threads::spawn("reader", move || {
            let mut reader = ReadLoop::new(&environment, &plan, subscribers, sharing, shared.wake.clone());
            while !shared.is_stopped.load(Ordering::Acquire) {
                let step = reader.step();
                shared.distance.store(reader.distance(), Ordering::Relaxed);
                match step {
                    Step::Again => {}
                    Step::Wait(longest) => _ = shared.wake.wait(longest),
                    Step::Done => break,
                }
            }
            reader.into_subscribers()
        })?;
        Ok(Self { controls: StopOnDrop(controls), thread })
    }

    /// As [`Subscriber::distance`].
    pub fn distance(&self) -> i64 {
        self.controls.0.distance.load(Ordering::Relaxed)
    }

    /// Gives back the subscribers, for another reader to serve.
    pub fn stop(self) -> Vec<Subscriber> {
        drop(self.controls);
        self.thread.join().unwrap_or_default()
    }
}
