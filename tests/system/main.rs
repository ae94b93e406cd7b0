//! End-to-end tests: the `derivant` binary on real parts. They share one binary, and so one Kafka broker.

mod harness;
mod log;
mod log_embedded;
mod log_kafka;
