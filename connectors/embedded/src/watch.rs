//! Tells consumers of news: at once for this process's commits, and by asking the file for other processes'.

use crate::Shared;
use derivant_log::Signal;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

const FOREIGN_INTERVAL: Duration = Duration::from_millis(25);

pub struct Watch {
    topic: String,
    wake: Signal,
    generation: AtomicU64,
}

impl Watch {
    /// Rises whenever the topic may have changed.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn wake(&self) {
        self.wake.raise();
    }
}

pub struct Watches {
    all: Mutex<Vec<Weak<Watch>>>,
    thread: Once,
}

impl Watches {
    pub fn new() -> Self {
        Self { all: Mutex::default(), thread: Once::new() }
    }

    pub fn notify(&self, changed: impl Fn(&str) -> bool) {
        self.all.lock().retain(|watch| {
            let Some(watch) = watch.upgrade() else { return false };
            if changed(&watch.topic) {
                watch.generation.fetch_add(1, Ordering::Release);
                watch.wake();
            }
            true
        });
    }
}

pub fn watch(shared: &Arc<Shared>, topic: &str, wake: Signal) -> Arc<Watch> {
    let watch = Arc::new(Watch { topic: topic.into(), wake, generation: AtomicU64::new(0) });
    let mut all = shared.watches.all.lock();
    all.retain(|watch| watch.strong_count() > 0);
    all.push(Arc::downgrade(&watch));
    if shared.database.is_file() {
        let weak = Arc::downgrade(shared);
        shared.watches.thread.call_once(|| drop(std::thread::spawn(move || follow_other_processes(&weak))));
    }
    watch
}

fn follow_other_processes(shared: &Weak<Shared>) {
    let mut seen = None;
    while let Some(shared) = shared.upgrade() {
        let version = shared.database.foreign_version().ok();
        if std::mem::replace(&mut seen, version) != version {
            shared.watches.notify(|_| true);
        }
        drop(shared);
        std::thread::sleep(FOREIGN_INTERVAL);
    }
}
