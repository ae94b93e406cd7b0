//! Materializations: field selection, full reduction and the Sink trait.
