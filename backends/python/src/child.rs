//! One `derivant-python` process: starting it, asking it things, relaying what it prints, and explaining its death.

use crate::interpreter::Interpreter;
use crate::wire::{self, Body, Channel, Module, Reply, Request};
use anyhow::{Context, Result, anyhow, ensure};
use derivant_lambda::Fault;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, PipeReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

const EXECUTABLE: &str = "derivant-python";
/// Longer printed lines are logged in pieces.
const LINE_BYTES: u64 = 16 << 10;
/// How long a child gets to close its store and finish printing.
const GRACE: Duration = Duration::from_secs(5);

/// What it takes to start a derivation's children.
pub struct Launcher {
    pub task: String,
    pub interpreter: Interpreter,
    pub module: Box<Module>,
}

impl Launcher {
    pub fn spawn(&self, configure: impl FnOnce(&mut Command)) -> Result<Child> {
        let executable = std::env::current_exe()?.with_file_name(EXECUTABLE);
        ensure!(executable.exists(), "{} is missing: install it beside `derivant`", executable.display());
        let (ours, theirs) = UnixStream::pair()?;
        let (printed, print_end) = std::io::pipe()?;
        let mut command = Command::new(&executable);
        command
            .arg(wire::VERSION)
            .arg(&self.interpreter.executable)
            // The executable is linked to no libpython, and takes Python's symbols from this one.
            .env("LD_PRELOAD", self.interpreter.library()?)
            .stdin(OwnedFd::from(theirs))
            .stdout(print_end.try_clone()?)
            .stderr(print_end)
            // A terminal sends Ctrl-C to the worker's group, and the worker needs its children to finish a commit.
            .process_group(0);
        configure(&mut command);
        let process = command.spawn().with_context(|| format!("cannot start {}", executable.display()))?;
        let (send_tail, tail) = mpsc::channel();
        let task = self.task.clone();
        std::thread::Builder::new().name("python-log".into()).spawn(move || send_tail.send(relay(printed, &task)))?;
        let leader = Pid::from_child(&process);
        // A process that a lambda forked would keep the socket open, and hide the child's death.
        let undertaker = std::thread::Builder::new().name("python-wait".into()).spawn(move || {
            _ = retry_on_intr(|| waitid(WaitId::Pid(leader), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            _ = kill_process_group(leader, Signal::KILL);
        })?;
        Ok(Child {
            process,
            undertaker: Some(undertaker),
            channel: Channel::new(ours),
            tail,
            module_file: self.module.path.clone(),
            module_shown: self.module.shown.clone(),
            request: Body::default(),
            reply: Body::default(),
        })
    }
}

/// Logs each line until the pipe closes, and returns the last few.
fn relay(printed: PipeReader, task: &str) -> VecDeque<String> {
    let (mut printed, mut line, mut tail) = (BufReader::new(printed), Vec::new(), VecDeque::new());
    while printed.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
        tracing::info!(task, "{text}");
        if tail.len() == 200 {
            tail.pop_front();
        }
        tail.push_back(text);
        line.clear();
    }
    tail
}

pub struct Child {
    process: std::process::Child,
    undertaker: Option<std::thread::JoinHandle<()>>,
    channel: Channel,
    tail: mpsc::Receiver<VecDeque<String>>,
    module_file: PathBuf,
    module_shown: String,
    /// Sent with the next request, and then cleared.
    pub request: Body,
    pub reply: Body,
}

impl Child {
    /// [`Fault::Retry`] means that the child has died.
    pub fn ask(&mut self, request: &Request) -> Result<Reply, Fault> {
        let sent = self.channel.send(request, &self.request);
        self.request.clear();
        match sent.and_then(|()| self.channel.receive(&mut self.reply)) {
            Ok(Reply::Failed(cause)) => Err(Fault::Stop(anyhow!(cause))),
            Ok(Reply::StoreFailed(cause)) => Err(Fault::Stop(anyhow!(cause).context(derivant_state::StoreFailed))),
            Ok(Reply::TimedOut(cause)) => Err(Fault::Stop(anyhow!("{}{cause}", self.finish().1))),
            Ok(reply) => Ok(reply),
            Err(_) => {
                let (status, place) = self.finish();
                Err(Fault::Retry(anyhow!("{place}the Python process ended unexpectedly ({status})")))
            }
        }
    }

    /// Ends the child. Returns its exit status and, as a prefix, the user's line that it died on, if it printed one.
    fn finish(&mut self) -> (String, String) {
        // It closes its store and exits when it has no more to read.
        _ = self.channel.socket().shutdown(Shutdown::Write);
        let tail = self.tail.recv_timeout(GRACE).unwrap_or_default();
        _ = self.process.kill();
        _ = self.undertaker.take().map(std::thread::JoinHandle::join);
        let status = self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        // How the loader and the child itself say that it cannot start.
        if let Some(complaint) = tail.back().filter(|line| line.contains(&format!("{EXECUTABLE}: "))) {
            return (complaint.clone(), String::new());
        }
        let dump = tail.iter().rposition(|line| line.ends_with("(most recent call first):")).unwrap_or(tail.len());
        (status, tail.range(dump..).find_map(|line| self.place_in(line)).unwrap_or_default())
    }

    /// Reads a frame of the stack that Python's `faulthandler` prints.
    fn place_in(&self, frame: &str) -> Option<String> {
        let (file, rest) = frame.strip_prefix("  File \"")?.split_once("\", line ")?;
        let neighbour = Path::new(file).strip_prefix(self.module_file.parent()?).ok()?;
        // Python and its packages may be installed under the module's folder too.
        let rooted = format!("/{}", neighbour.display());
        if rooted.contains("/.") || rooted.contains("/lib/python3") {
            return None;
        }
        let shown = Path::new(&self.module_shown).with_file_name(neighbour);
        Some(format!("{}:{}: ", shown.display(), rest.split(' ').next()?))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.finish();
    }
}
