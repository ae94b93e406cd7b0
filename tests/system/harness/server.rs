//! A server process that cannot outlive the tests, even when it is never dropped.

use super::eventually;
use rustix::process::{Pid, Signal, kill_process};
use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// The first of `count` free ports in a row, below the range that the system hands out.
pub fn free_ports(count: u16) -> u16 {
    let is_free = |first: &u16| (0..count).all(|index| TcpListener::bind(("127.0.0.1", first + index)).is_ok());
    std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).find(is_free).unwrap()
}

pub struct Server {
    child: Child,
    reaper: Child,
    kill: Signal,
}

impl Server {
    /// Logs to `server.log` in `dir`. If the tests end first, the server gets `kill` and `dir` is removed.
    pub fn start(command: &mut Command, dir: &Path, kill: Signal, mut is_ready: impl FnMut() -> bool) -> Self {
        let path = dir.join("server.log");
        let log = File::options().create(true).append(true).open(&path).unwrap();
        let child = command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let child =
            child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; run scripts/setup.sh test"));
        // Its input closes when this process ends, however that happens.
        let reaper = Command::new("sh")
            .args(["-c", r#"trap '' INT TERM HUP; read -r _ || { kill "-$1" "$2"; sleep 1; rm -rf "$3"; }"#, "reaper"])
            .args([kill.as_raw().to_string(), child.id().to_string()])
            .arg(dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self { child, reaper, kill };
        eventually("a server to start", || {
            if let Some(status) = server.child.try_wait().unwrap() {
                panic!("{command:?} ended with {status}:\n{}", std::fs::read_to_string(&path).unwrap());
            }
            is_ready().then_some(())
        });
        server
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<std::process::ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once it has exited.
    pub fn stop(mut self, signal: Signal) {
        self.end(signal);
    }

    fn end(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(signal);
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end(self.kill);
        let _ = self.reaper.stdin.take().unwrap().write_all(b"\n");
        let _ = self.reaper.wait();
    }
}
