//! `derivant completions`

use clap::CommandFactory;
use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "derivant", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
