//! `derivant schema`

use std::io::Write;

pub fn run() -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&derivant_catalog::json_schema())?)?)
}
