"""What a command costs, its child processes included."""

import contextlib
import ctypes
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

PR_SET_CHILD_SUBREAPER = 36
PATIENCE_SECONDS = 300

# As on Ctrl-C, so that the `with` blocks end their processes, which the signal does not reach.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_bytes: int


class Process:
    """A command in a session of its own, which is killed on leaving a `with` block."""

    def __init__(self, command: list[str], log: Path, stdout: Path | None = None) -> None:
        # An orphan's CPU time then counts too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.name, self.log = command[0], log
        with log.open("a") as errors, (stdout or log).open("a") as output:
            self.started = time.monotonic()
            self.child = subprocess.Popen(command, stdout=output, stderr=errors, start_new_session=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def family(self) -> list[psutil.Process]:
        first = psutil.Process(self.child.pid)
        return [first, *first.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return sum(sum(member.cpu_times()[:4]) for member in self.family())

    def memory_bytes(self) -> int:
        """Pages that several processes share are divided among them."""
        return sum(member.memory_full_info().pss for member in self.family())

    def has_ended(self) -> bool:
        return os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{self.name} {what}:\n{self.log.read_text()[-4000:]}")

    def run_until(self, is_done: Callable[[], object], pause: float = 0.05) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            if self.has_ended() or time.monotonic() > deadline:
                raise self.failure("ended or stalled")
            time.sleep(pause)

    def reap(self) -> Cost:
        _, self.child.returncode, usage = os.wait4(self.child.pid, 0)
        wall, usages = time.monotonic() - self.started, [usage]
        for orphan in psutil.Process().children():
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                if os.getsid(orphan.pid) == self.child.pid:
                    usages.append(os.wait4(orphan.pid, 0)[2])
        return Cost(sum(used.ru_utime + used.ru_stime for used in usages), wall, usage.ru_maxrss << 10)

    def wait(self) -> Cost:
        cost = self.reap()
        if self.child.returncode != 0:
            raise self.failure(f"ended with wait status {self.child.returncode}")
        return cost

    def terminate(self) -> None:
        os.kill(self.child.pid, signal.SIGTERM)

    def kill(self) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.reap()


def measure(command: list[str], log: Path, stdout: Path | None = None) -> Cost:
    """Runs the command to its end, with its output in `log`."""
    done, samples = threading.Event(), [0]

    def sample_memory() -> None:
        while not done.wait(0.2):
            # One process's peak is known exactly at its end.
            with contextlib.suppress(psutil.Error):
                if len(process.family()) > 1:
                    samples.append(process.memory_bytes())

    with Process(command, log, stdout) as process:
        threading.Thread(target=sample_memory, daemon=True).start()
        try:
            cost = process.wait()
        finally:
            done.set()
    return Cost(cost.cpu_seconds, cost.wall_seconds, max(cost.peak_bytes, *samples))
