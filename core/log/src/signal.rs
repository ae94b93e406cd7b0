//! A flag that one thread sleeps on and others raise.

use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::Duration;

/// Clones share the flag.
#[derive(Clone, Default)]
pub struct Signal(Arc<Flag>);

#[derive(Default)]
struct Flag {
    is_raised: Mutex<bool>,
    changed: Condvar,
    listeners: Mutex<Vec<Signal>>,
}

impl Signal {
    pub fn raise(&self) {
        *self.0.is_raised.lock() = true;
        self.0.changed.notify_all();
        self.0.listeners.lock().iter().for_each(Self::raise);
    }

    /// From now on, raising it raises just these too. None of them may lead back to it.
    pub fn pass_on_to(&self, listeners: Vec<Self>) {
        *self.0.listeners.lock() = listeners;
    }

    /// Whether one is a clone of the other.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Waits until the flag is up or the time has passed, and lowers it. True if it was up.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut is_raised = self.0.is_raised.lock();
        self.0.changed.wait_while_for(&mut is_raised, |is_raised| !*is_raised, timeout);
        std::mem::take(&mut *is_raised)
    }
}
