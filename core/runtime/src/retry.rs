//! Telling passing troubles from permanent ones, and waiting between tries.

use derivant_lambda::Fault;
use derivant_log::LogError;
use derivant_state::StoreFailed;
use std::time::{Duration, Instant};

/// An error with no log error inside it is permanent.
pub fn is_passing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(LogError::Passing(_) | LogError::Fenced | LogError::OutOfRange))
}

/// Repeats `attempt` through passing troubles, until `should_give_up` says that the last is to be returned.
pub fn persevere<T>(
    should_give_up: impl Fn() -> bool,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut backoff = Backoff::default();
    loop {
        let error = match attempt() {
            Err(error) if is_passing(&error) && !should_give_up() => error,
            outcome => return outcome,
        };
        tracing::warn!("{error:#}; trying again");
        let until = Instant::now() + backoff.next();
        while Instant::now() < until {
            if should_give_up() {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// A [`Fault`] that `?` can make from the log's errors.
#[derive(Debug)]
pub(crate) enum Trouble {
    Passing(anyhow::Error),
    Permanent(anyhow::Error),
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Self {
        if is_passing(&error) { Self::Passing(error) } else { Self::Permanent(error) }
    }
}

impl From<LogError> for Trouble {
    fn from(error: LogError) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Retry(error) => Self::Passing(error),
            Fault::Stop(error) if error.is::<StoreFailed>() => Self::Passing(error),
            Fault::Stop(error) => Self::Permanent(error),
            Fault::Record { cause, .. } => Self::Permanent(anyhow::Error::msg(cause)),
        }
    }
}

impl Trouble {
    pub fn into_error(self) -> anyhow::Error {
        let (Self::Passing(error) | Self::Permanent(error)) = self;
        error
    }
}

/// Doubles up to five seconds. The jitter parts two workers that keep fencing each other.
#[derive(Default)]
pub(crate) struct Backoff {
    tries: u32,
}

impl Backoff {
    pub fn next(&mut self) -> Duration {
        let longest = (100u64 << self.tries.min(6)).min(5000);
        self.tries += 1;
        Duration::from_millis(fastrand::u64(longest / 2..=longest))
    }

    pub fn tries(&self) -> u32 {
        self.tries
    }
}
