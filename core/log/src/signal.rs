//! A flag that one thread sleeps on and others raise.

use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Signal(Arc<(Mutex<bool>, Condvar)>);

impl Signal {
    pub fn raise(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    /// Waits until the flag is up or the time has passed, and lowers it. True if it was up.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut raised = self.0.0.lock();
        self.0.1.wait_while_for(&mut raised, |raised| !*raised, timeout);
        std::mem::take(&mut *raised)
    }
}
