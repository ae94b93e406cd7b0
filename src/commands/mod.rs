//! One file for each command.

mod check;
mod fields;
mod generate;
mod ingest;
mod read;
mod run;
mod status;

use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run every task of the catalog
    Run(run::Args),
    /// Validate documents from a JSON or CSV file, and append all of them or none
    Ingest(ingest::Args),
    /// Print a collection's committed documents
    Read(read::Args),
    /// Report every error in the catalog
    Check,
    /// Show each task's state and lag
    Status,
    /// Explain which fields a materialization includes, and why
    Fields(fields::Args),
    /// Write typed interfaces, and stubs for missing files
    Generate,
}

impl Command {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(session, &args),
            Self::Ingest(args) => ingest::run(session, &args),
            Self::Read(args) => read::run(session, &args),
            Self::Check => check::run(session),
            Self::Status => status::run(session),
            Self::Fields(args) => fields::run(session, &args),
            Self::Generate => generate::run(session),
        }
    }
}
