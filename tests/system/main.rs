//! End-to-end tests: the `derivant` binary on real parts. They share one binary, and so one Kafka broker.

mod captures_file;
mod captures_http;
mod catalogs;
mod changes;
mod commands;
mod confluent;
mod formats;
mod harness;
mod ingest;
mod languages;
mod log;
mod log_embedded;
mod log_kafka;
mod materialize;
mod materialize_postgres;
mod materialize_sql;
mod on_error;
mod python;
mod recovery;
mod sources;
mod transforms;
