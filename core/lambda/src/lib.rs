//! The interface between the runtime and a language, and what the languages share.

mod backend;
mod class_state;
mod io;
pub mod metadata;
pub mod naming;
mod state;
mod watchdog;

pub use backend::{Backend, Generated, Instance, Limits, OnState, Program, ShardSpec, Shuffler, Undo};
pub use io::{Fault, Input, Outputs};
pub use state::{State, StateError};
pub use watchdog::Watchdog;
