//! Metrics, traces and logs, for OpenTelemetry and Prometheus.
