"""Drives another scheduler through the commands of its program in bench/peers."""

import subprocess
from dataclasses import dataclass
from functools import cache

import psutil

from . import jvm
from .costs import Cost, Meter
from .databases import Postgres
from .samples import require_once, warm_rate
from .services import ROOT
from .trial import Command, Setup, Trial, run
from .waiting import TrialError, seconds_from_now, wait_for

MYSQL_PEERS = ["quartz", "db-scheduler", "jobrunr"]
# Each one's table of jobs, and the condition for a job whose end is not yet recorded.
POSTGRES_PEERS = {
    "river": ("river_job", "state <> 'completed'"),
    "graphile": ("graphile_worker._private_jobs", "TRUE"),
}
PEERS = [*MYSQL_PEERS, *POSTGRES_PEERS]


@dataclass(frozen=True)
class Backlog:
    """What a peer did with a backlog before it was stopped."""

    runs: int
    rate: float
    cost: Cost

    def describe(self, count: int) -> str:
        stopped = f", stopped after {self.runs:,}" if self.runs < count else ""
        return f"{self.rate:,.0f} runs/s{stopped}"


def peers_on(setup: Setup) -> list[str]:
    """Returns the chosen peers that run on the engine of the setup's databases."""
    is_postgres = isinstance(setup.databases[0], Postgres)
    return [name for name in setup.peers if (name in POSTGRES_PEERS) == is_postgres]


class Peer:
    """A peer with its tables in a database that is named after the trial."""

    def __init__(self, name: str, trial: Trial, tuning: str = "tuned") -> None:
        """`tuning` is for River, and is explained in bench/peers/river/src/settings.rs."""
        self._trial = trial
        self._jobs = POSTGRES_PEERS.get(name)
        url = trial.create_database(trial.name)
        self._env = {"BENCH_SAMPLES": str(trial.samples.new_file())}
        self._command: Command
        if name in MYSQL_PEERS:
            self._command = [*jvm.command(trial.setup, "peers", "bench.peers.Main"), name]
            self._env["BENCH_JDBC_URL"] = jvm.jdbc_url(url)
        else:
            self._command = [*_build(name), *([tuning] if name == "river" else [])]
            self._env["BENCH_DATABASE_URL"] = url
        self.title = run([*self._command, "prepare"], self._env).splitlines()[-1]
        self.label = f"{self.title} on {trial.database.name}"

    def load(self, count: int, due: int, spacing: int = 0) -> None:
        run([*self._command, "load", count, due, spacing], self._env)

    def commit(self, count: int, per_second: int) -> str:
        """Like `Taskbell.commit_by_sdk`, for River."""
        return run([*self._command, "commit", count, per_second], self._env)

    def start(self, handler: str) -> psutil.Process:
        """`handler` is `no-op` or `order.close`."""
        return self._trial.start([*self._command, "work", handler], self._env, ready="peer ready")

    def run_backlog(self, count: int, handler: str) -> Backlog:
        """Runs tasks that are all due, until they have started or the peer's time is up."""
        trial = self._trial
        self.load(count, seconds_from_now(-1))
        if self._jobs:
            trial.database.use(trial.name).settle(self._jobs[0])
            # These start fast, and run much of a backlog before the harness sees that they have.
            meter = Meter(trial.database)
            meter.add_new("worker", self.start(handler))
        else:
            meter = Meter(trial.database, worker=self.start(handler))
        if not trial.wait_for_samples(1, seconds=60):
            raise TrialError(f"{self.label} ran nothing")
        if trial.wait_for_samples(count, trial.setup.peer_seconds):
            self._wait_until_recorded()
        usage = meter.stop()
        samples = trial.samples.take()
        require_once(samples)
        return Backlog(len(samples), warm_rate(samples), usage.per_run(samples))

    def _wait_until_recorded(self) -> None:
        """The peers on PostgreSQL record their jobs' ends later, in batches."""
        if self._jobs:
            sql = "SELECT EXISTS (SELECT FROM {} WHERE {})".format(*self._jobs)
            database = self._trial.database.use(self._trial.name)
            wait_for(f"{self.title} to record its jobs", lambda: not database.value(sql))


@cache
def _build(name: str) -> list[str]:
    """Builds a peer for PostgreSQL, and returns its command."""
    script = ROOT / "scripts/lib/bench-peer.sh"
    return subprocess.check_output([script, name], text=True).splitlines()
