"""Measures the CPU time and the database's work that each run costs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from .databases import Database
from .results import Results
from .samples import Sample
from .trial import cpu_seconds
from .waiting import SECOND, TrialError, now


@dataclass(frozen=True)
class Cost:
    """The average for one run."""

    cpu_micros: dict[str, float]
    # Like `Database.counters`.
    counts: dict[str, float]

    def report(self, results: Results, unit: str = "a run") -> None:
        shares = ", ".join(f"{name} {micros:.0f}" for name, micros in self.cpu_micros.items())
        counts = ", ".join(f"{count:,.2f} {name}" for name, count in self.counts.items())
        results.add(f"… {unit}'s cost", f"µs of CPU: {shares}; {counts}")


@dataclass(frozen=True)
class Usage:
    """The totals between two times."""

    times: range
    cpu_seconds: dict[str, float]
    counts: dict[str, int]

    def per_run(self, samples: Sequence[Sample]) -> Cost:
        runs = sum(sample.started in self.times for sample in samples)
        if not runs:
            raise TrialError("no run started while the cost was measured")
        micros = {name: seconds * SECOND / runs for name, seconds in self.cpu_seconds.items()}
        return Cost(micros, {name: count / runs for name, count in self.counts.items()})


class Meter:
    """Counts from its creation, for the database and the named processes."""

    def __init__(self, database: Database, **processes: psutil.Process) -> None:
        self._database = database
        self._processes = {"database": database.process, **processes}
        self._cpu = {name: cpu_seconds(process) for name, process in self._processes.items()}
        self._commands_cpu = _commands_cpu_seconds()
        self._counters = database.counters()
        self._began = now()

    def add_new(self, name: str, process: psutil.Process) -> None:
        """Adds a process that started after the meter."""
        self._processes[name] = process
        self._cpu[name] = 0

    def stop(self, commands: str | None = None) -> Usage:
        """`commands` is a name for the commands that ran to their end, if they should count."""
        cpu = {name: cpu_seconds(one) - self._cpu[name] for name, one in self._processes.items()}
        if commands:
            cpu[commands] = _commands_cpu_seconds() - self._commands_cpu
        counters = self._database.counters()
        counts = {name: total - self._counters[name] for name, total in counters.items()}
        return Usage(range(self._began, now()), cpu, counts)


def _commands_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
