//! Shows progress as the offsets of groups that have no members, for tools such as `kafka-consumer-groups`.

use crate::admin::{self, Admin};
use crate::client::{self, Event};
use crate::failure::{Failure, Outcome};
use crate::native::{Owned, array, c_string};
use parking_lot::{Condvar, Mutex};
use rdkafka::{Offset, bindings as ffi};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Unchanged offsets are sent again this often, which mends a lost report and keeps them from expiring.
const REFRESH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Progress {
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    /// By group, topic and partition.
    sent: HashMap<(String, String, u32), (i64, Instant)>,
    unanswered: usize,
    warned: bool,
}

impl Progress {
    pub fn report(&self, admin: &Admin, group: &str, topic: &str, offsets: &[(u32, i64)]) {
        let (Ok(group_id), Ok(_)) = (c_string(group), c_string(topic)) else { return };
        let mut state = self.state.lock();
        let changed = offsets.iter().filter(|&&(partition, offset)| {
            let key = (group.to_owned(), topic.to_owned(), partition);
            let known = state.sent.get(&key).is_some_and(|(sent, time)| *sent == offset && time.elapsed() < REFRESH);
            if !known {
                state.sent.insert(key, (offset, Instant::now()));
            }
            !known
        });
        let list = admin::offset_list(topic, changed.map(|&(partition, offset)| (partition, Offset::Offset(offset))));
        if list.count() == 0 {
            return;
        }
        state.unanswered += 1;
        // SAFETY: the client is live, and arguments are copied.
        unsafe {
            let request = ffi::rd_kafka_AlterConsumerGroupOffsets_new(group_id.as_ptr(), list.ptr());
            let request = Owned::new(request, ffi::rd_kafka_AlterConsumerGroupOffsets_destroy);
            let (options, queue) = (admin.options(), admin.0.background_queue());
            ffi::rd_kafka_AlterConsumerGroupOffsets(admin.0.ptr(), &mut request.ptr(), 1, options.ptr(), queue.ptr());
        }
    }

    pub fn on_answer(&self, event: &Event) {
        let mut state = self.state.lock();
        state.unanswered = state.unanswered.saturating_sub(1);
        self.answered.notify_all();
        match check_answer(event).map_err(|failure| failure.during("show progress as a consumer group's offsets")) {
            Ok(()) => {}
            Err(derivant_log::LogError::Permanent(_)) if state.warned => {}
            Err(derivant_log::LogError::Permanent(error)) => {
                state.warned = true;
                tracing::warn!("{error}");
            }
            Err(_) => state.sent.clear(),
        }
    }

    /// Gives the last reports a moment to land.
    pub fn finish(&self) {
        self.answered.wait_while_for(&mut self.state.lock(), |state| state.unanswered > 0, Duration::from_secs(2));
    }
}

fn check_answer(event: &Event) -> Outcome {
    client::event_outcome(event)?;
    // SAFETY: results are read while their event lives.
    unsafe {
        for &group in array(|count| ffi::rd_kafka_AlterConsumerGroupOffsets_result_groups(event.ptr(), count)) {
            Failure::check_borrowed(ffi::rd_kafka_group_result_error(group))?;
            admin::check_partitions(ffi::rd_kafka_group_result_partitions(group))?;
        }
    }
    Ok(())
}
