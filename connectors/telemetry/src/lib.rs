//! Metrics, traces and logs, for OpenTelemetry and Prometheus.

mod logging;

pub use logging::{is_logging, start_logging};
