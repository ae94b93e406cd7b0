//! Catalog YAML to a checked plan, with diagnostics.

mod code;
mod diagnostics;
mod load;
mod plan;
mod setting;

pub use diagnostics::*;
pub use load::*;
pub use plan::*;
pub use setting::SettingError;
