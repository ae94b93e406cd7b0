//! The log in a local file, for running with no broker.
