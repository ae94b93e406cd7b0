//! Other programs, and plain HTTP.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

/// Standard output, or standard error if it fails.
#[track_caller]
pub fn pipe(command: &mut Command, input: &str) -> Result<String, String> {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = command.stdin(stdin).output();
    let output = output.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; run scripts/setup.sh test"));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The status and body, or `None` if nothing listens.
pub fn get(url: &str) -> Option<(u16, String)> {
    let request = ureq::get(url).config().http_status_as_error(false).timeout_global(Some(super::PATIENCE)).build();
    let mut response = request.call().ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}

/// Writes `key.pem` and `certificate.pem`, which is for 127.0.0.1.
pub fn self_signed_certificate(dir: &Path) {
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=loopback \
        -addext subjectAltName=IP:127.0.0.1";
    pipe(Command::new("openssl").args(request.split(' ')).current_dir(dir), "").unwrap();
}

/// librdkafka gives each client one main thread.
pub fn kafka_clients(worker: &super::Worker) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", worker.pid())).unwrap().flatten();
    let names = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.trim() == "rdk:main").count()
}
