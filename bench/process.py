"""What a command costs, its child processes included."""

import contextlib
import ctypes
import os
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_bytes: int


def measure(command: list[str], log: Path) -> Cost:
    """Runs the command with its output in `log`. This process must have no other children meanwhile."""
    # An orphan's CPU time then counts too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    done, samples = threading.Event(), [0]

    def sample_memory() -> None:
        while not done.wait(0.2):
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                # One process's peak is known exactly at its end. Several share pages, so those are divided among them.
                if len(family) > 1:
                    samples.append(sum(member.memory_full_info().pss for member in family))

    threading.Thread(target=sample_memory, daemon=True).start()
    with log.open("w") as output:
        started = time.monotonic()
        child = subprocess.Popen(command, stdout=output, stderr=output)
    _, status, usage = os.wait4(child.pid, 0)
    wall, usages = time.monotonic() - started, [usage]
    done.set()
    with contextlib.suppress(ChildProcessError):
        while True:
            usages.append(os.wait4(-1, 0)[2])
    if status != 0:
        raise RuntimeError(f"{command[0]} failed:\n{log.read_text()[-4000:]}")
    cpu = sum(used.ru_utime + used.ru_stime for used in usages)
    return Cost(cpu, wall, max(usage.ru_maxrss << 10, *samples))
