//! The catalog's materializations as tasks.

use crate::session::Session;
use anyhow::{Context, Result, bail};
use derivant_catalog::{Destination, Format, Materialization, Plan, Setting};
use derivant_doc::Value;
use derivant_formats::{AvroWriter, Decoders};
use derivant_lambda::Fault;
use derivant_materialize::{Encoder, Encoders};
use derivant_runtime::Task;
use derivant_schema::Shape;
use std::sync::Arc;

pub fn tasks(session: &Session, plan: &Plan) -> Result<Vec<Task>> {
    let specs = plan.materializations.iter();
    specs.map(|(name, spec)| task(session, plan, spec).with_context(|| format!("materialization `{name}`"))).collect()
}

fn task(session: &Session, plan: &Plan, spec: &Arc<Materialization>) -> Result<Task> {
    let namespace = &session.settings.namespace;
    let locate = |path: &Setting| anyhow::Ok(std::path::absolute(spec.dir.join(path.resolve()?))?);
    Ok(match &spec.endpoint {
        Destination::Kafka => derivant_materialize::topic_task(plan, spec, Arc::new(Avro(session.formats.clone()))),
        Destination::Postgres { url, .. } => derivant_sql::postgres_task(plan, spec, namespace, &url.resolve()?)?,
        Destination::Sqlite { path, .. } => derivant_sql::sqlite_task(plan, spec, namespace, locate(path)?),
        Destination::File { directory } => derivant_file::destination_task(plan, spec, namespace, locate(directory)?),
        Destination::Unsupported(connector) => {
            bail!("there is no connector like `{connector}`: use `kafka`, `postgres`, `sqlite` or `file`")
        }
    })
}

struct Avro<T>(T);

impl Encoders for Avro<Arc<Decoders>> {
    fn encoder(&self, _: Format, topic: &str, shape: &Shape) -> Result<Box<dyn Encoder>, Fault> {
        Ok(Box::new(Avro(AvroWriter::register(&self.0, topic, shape)?)))
    }
}

impl Encoder for Avro<AvroWriter> {
    fn encode(&mut self, doc: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        self.0.write(doc, out)
    }
}
