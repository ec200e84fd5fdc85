"""Drives another scheduler through the commands of `Main` in bench/peers."""

from dataclasses import dataclass

import psutil

from . import jvm
from .costs import Cost, Meter
from .samples import require_once, warm_rate
from .trial import Trial, run
from .waiting import TrialError, seconds_from_now

# What each peer promises for the order timeout's writes, as bench/peers sets it up.
PEERS = {"quartz": "at least once", "db-scheduler": "exactly once", "jobrunr": "at least once"}


@dataclass(frozen=True)
class Backlog:
    """What a peer did with a backlog before it was stopped."""

    runs: int
    rate: float
    cost: Cost

    def describe(self, count: int) -> str:
        stopped = f", stopped after {self.runs:,}" if self.runs < count else ""
        return f"{self.rate:,.0f} runs/s{stopped}"


class Peer:
    """A peer with its tables in a database that is named after the trial."""

    def __init__(self, name: str, trial: Trial) -> None:
        self._trial = trial
        self._command = [*jvm.command(trial.setup, "peers", "bench.peers.Main"), name]
        self._env = {
            "BENCH_JDBC_URL": jvm.jdbc_url(trial.create_database(trial.name)),
            "BENCH_SAMPLES": str(trial.samples.new_file()),
        }
        title = run([*self._command, "prepare"], self._env).splitlines()[-1]
        self.label = f"{title} on {trial.database.name}"

    def load(self, count: int, due: int, spacing: int = 0) -> None:
        run([*self._command, "load", count, due, spacing], self._env)

    def start(self, handler: str) -> psutil.Process:
        """`handler` is `no-op` or `order.close`."""
        return self._trial.start([*self._command, "work", handler], self._env, ready="peer ready")

    def run_backlog(self, count: int, handler: str) -> Backlog:
        """Runs tasks that are all due, until they have started or the peer's time is up."""
        trial = self._trial
        self.load(count, seconds_from_now(-1))
        meter = Meter(trial.database, worker=self.start(handler))
        if not trial.wait_for_samples(1, seconds=60):
            raise TrialError(f"{self.label} ran nothing")
        trial.wait_for_samples(count, trial.setup.peer_seconds)
        usage = meter.stop()
        samples = trial.samples.take()
        require_once(samples)
        return Backlog(len(samples), warm_rate(samples), usage.per_run(samples))
