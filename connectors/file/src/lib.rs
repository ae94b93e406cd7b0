//! Files as a source and as a destination.
