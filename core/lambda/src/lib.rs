//! The interface between the runtime and a language, and what the languages share.

mod backend;
mod io;

pub use backend::{Backend, Generated, Instance, Limits, OnState, Program, ShardSpec, Shuffler, Undo};
pub use io::{Fault, Input, Outputs};
