//! Catalog YAML to a checked plan, with diagnostics.

mod diagnostics;
mod plan;

pub use diagnostics::*;
pub use plan::*;
