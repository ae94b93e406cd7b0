//! Files as a source and as a destination.

mod capture;
mod capture_folder;
mod capture_progress;

pub use capture::FileCapture;

mod destination;
mod destination_journal;

pub use destination::destination_task;
