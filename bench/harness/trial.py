"""A trial's databases, processes and samples, which are removed when it ends."""

import ctypes
import os
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from .databases import Database, Postgres
from .samples import Sample, SampleReader
from .services import Service
from .waiting import TrialError, poll_until, wait_for

Command = Sequence[str | Path | int]

LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Setup:
    """The services and settings that all trials share."""

    # MariaDB, followed by MySQL if it is used.
    databases: Sequence[Database]
    # None if no trial needs it.
    postgres: Postgres | None
    services: Mapping[str, Service]
    # Holds copies of the binaries and the jars, so that a later build cannot affect a trial.
    binaries: Path
    slots: int
    workers: Sequence[str]
    peers: Sequence[str]
    peer_seconds: float
    scale: float

    def scaled(self, count: int) -> int:
        return max(10, round(count * self.scale))

    def on_postgres(self) -> "Setup":
        assert self.postgres is not None
        return replace(self, databases=[self.postgres])


class Trial:
    def __init__(self, setup: Setup, database: Database, cleanup: ExitStack) -> None:
        self.setup = setup
        self.database = database
        self._cleanup = cleanup
        self.name = f"bench_{uuid.uuid4().hex[:8]}"
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix=self.name)))
        self.samples = SampleReader(self.folder / "samples")
        self._started: list[tuple[subprocess.Popen[bytes], Path]] = []

    def create_database(self, name: str) -> str:
        """Creates a database for this trial, and returns its URL."""
        self.database.run(f"CREATE DATABASE {name}")
        self._cleanup.callback(self.database.drop, name)
        return self.database.url_of(name)

    def start(self, command: Command, env: Mapping[str, str], ready: str) -> psutil.Process:
        """Returns once the process has printed `ready`."""
        log = self.folder / f"{len(self._started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                env=_environment(env),
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._cleanup.callback(_kill, process)
        self._started.append((process, log))
        wait_for(
            f"{command[0]} to start", lambda: self._check_running() and ready in log.read_text()
        )
        return psutil.Process(process.pid)

    def stop(self, process: psutil.Process) -> None:
        """Lets a process from `start` shut down, so that it leaves no leases."""
        entry = next(entry for entry in self._started if entry[0].pid == process.pid)
        self._started.remove(entry)
        entry[0].terminate()
        wait_for("a process to stop", lambda: entry[0].poll() is not None)

    def collect(self, count: int, seconds: float = 120) -> list[Sample]:
        if not self.wait_for_samples(count, seconds):
            raise TrialError(f"{self.samples.count()} of {count} runs started in {seconds:g} s")
        return self.samples.take()

    def wait_for_samples(self, count: int, seconds: float) -> bool:
        return poll_until(seconds, lambda: self._check_running() and self.samples.count() >= count)

    def _check_running(self) -> bool:
        for process, log in self._started:
            if process.poll() is not None:
                raise TrialError(f"{process.args!r} ended:\n{log.read_text()[-2000:]}")
        return True


@contextmanager
def begin(setup: Setup, database: Database | None = None) -> Iterator[Trial]:
    wait_for_idle_cpu()
    with ExitStack() as cleanup:
        yield Trial(setup, database or setup.databases[0], cleanup)


def run(command: Command, env: Mapping[str, str]) -> str:
    """Runs a command to its end, and returns its standard output."""
    words = [str(word) for word in command]
    ended = subprocess.run(words, env=_environment(env), capture_output=True, text=True)
    if ended.returncode != 0:
        raise TrialError(f"{words} failed:\n{ended.stdout[-1000:]}{ended.stderr[-2000:]}")
    return ended.stdout


def cpu_seconds(process: psutil.Process) -> float:
    """Returns the CPU time of a process and its children, including those that have ended."""
    while True:
        ended = _ended_children_seconds(process)
        # PostgreSQL has a child for each session. If one ends meanwhile, its time moves to its
        # parent, and would be counted twice or not at all.
        with suppress(psutil.NoSuchProcess, OSError):
            children = process.children(recursive=True)
            running = sum(_own_seconds(one) + _ended_children_seconds(one) for one in children)
            if ended == _ended_children_seconds(process):
                return _own_seconds(process) + running + ended


def _own_seconds(process: psutil.Process) -> float:
    """psutil rounds down to 10 ms, which would add up over PostgreSQL's many processes."""
    clock = ctypes.c_int()
    if LIBC.clock_getcpuclockid(process.pid, ctypes.byref(clock)) != 0:
        raise psutil.NoSuchProcess(process.pid)
    return time.clock_gettime(clock.value)


def _ended_children_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.children_user + times.children_system


def peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def _environment(added: Mapping[str, str]) -> dict[str, str]:
    """Drops the caller's Taskbell and Rust variables, so that the defaults are measured."""
    own = ("TASKBELL_", "RUST_")
    kept = {name: text for name, text in os.environ.items() if not name.startswith(own)}
    return {**kept, **added}


def wait_for_idle_cpu() -> None:
    """Waits for the CPU to be idle, as a database keeps cleaning up for a while after a trial."""
    poll_until(10, lambda: psutil.cpu_percent(0.5) < 10)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
