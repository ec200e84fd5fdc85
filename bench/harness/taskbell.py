"""Sets up Taskbell for a trial: creates its apps, starts its processes and inserts tasks."""

from dataclasses import dataclass
from pathlib import Path

import psutil

from .samples import Sample, require_once_and_not_early
from .trial import Command, Trial, run
from .waiting import SECOND, TrialError, now, wait_for

ROWS_PER_INSERT = 100_000
# Selects the numbers from 0 to 99,999.
NUMBERS = (
    "WITH digit (d) AS (SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 "
    "UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9) "
    "SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS i "
    "FROM digit AS a, digit AS b, digit AS c, digit AS e, digit AS f"
)
EPOCH = "TIMESTAMP '1970-01-01 00:00:00'"
ID = "CONCAT('order-', LPAD(n, 9, '0'))"


@dataclass(frozen=True)
class Tasks:
    """Rows numbered from `first`, due `spacing` microseconds apart."""

    count: int
    due: int
    spacing: int = 0
    first: int = 0
    type: str = "order"
    priority: int = 2
    mutex: str | None = None
    cron: str | None = None
    millis: int = 0


class Taskbell:
    """Taskbell with its default settings, except for the workers' slots."""

    def __init__(self, trial: Trial, apps: int = 1, lock_url: str | None = None) -> None:
        self.trial = trial
        self.apps = [f"{trial.name}_{number}" for number in range(apps)]
        self._urls = [trial.create_database(app) for app in self.apps]
        self._settings = {
            "TASKBELL_BROKER_URL": trial.setup.services["rabbitmq"].url,
            "TASKBELL_LISTEN": "127.0.0.1:0",
            **({"TASKBELL_LOCK_URL": lock_url} if lock_url else {}),
        }
        self._config = trial.folder / "taskbell.toml"
        tables = zip(self.apps, self._urls, strict=True)
        self._config.write_text("".join(f'apps.{a}.database_url = "{u}"\n' for a, u in tables))
        run([self._binary("taskbell"), "migrate", "--config", self._config], {})

    def start_server(self) -> psutil.Process:
        command: Command = [self._binary("taskbell"), "server", "--config", self._config]
        return self.trial.start(command, self._settings, ready="serving app")

    def start_worker(self, app: int = 0, slots: int | None = None) -> psutil.Process:
        samples = self.trial.samples.folder / str(now())
        command: Command = [
            self._binary("bench-worker"),
            "work",
            slots or self.trial.setup.slots,
            samples,
        ]
        return self.trial.start(command, self._worker_settings(app), ready="worker has started")

    def start(self) -> tuple[psutil.Process, psutil.Process]:
        return self.start_server(), self.start_worker()

    def schedule_by_sdk(self, count: int, per_second: int) -> None:
        run([self._binary("bench-worker"), "schedule", count, per_second], self._worker_settings(0))

    def insert(self, tasks: Tasks, app: int = 0) -> None:
        self._insert_numbered(
            f"{self.apps[app]}.Task "
            "(id, type, priority, mutexId, cronString, nextTriggerTime, dataMap)",
            f"{ID}, %s, %s, %s, %s, {EPOCH} + INTERVAL %s + n * %s MICROSECOND, "
            "JSON_OBJECT('id', n, 'millis', %s)",
            range(tasks.first, tasks.first + tasks.count),
            *(tasks.type, tasks.priority, tasks.mutex, tasks.cron),
            *(tasks.due - tasks.first * tasks.spacing, tasks.spacing, tasks.millis),
        )

    def insert_ahead(self, tasks: Tasks, app: int = 0) -> None:
        """Inserts tasks for a running server, and fails unless that ends a second before they are
        due.
        """
        self.insert(tasks, app)
        if now() > tasks.due - SECOND:
            raise TrialError("the rows took too long to insert; is the machine busy?")

    def insert_history(self, count: int, days: int) -> None:
        """Inserts one success for each of the first `count` ids, spread over the last `days`."""
        spacing = days * 86_400 * SECOND // count
        ended = f"{EPOCH} + INTERVAL {now()} - ({count} - n) * {spacing} MICROSECOND"
        self._insert_numbered(
            f"{self.apps[0]}.TaskHistory (taskId, type, round, shard, attempt, outcome, data, "
            "worker, via, fencingToken, roundId, origin, scheduledAt, startedAt, endedAt)",
            f"{ID}, 'order', 0, 0, 1, 'succeeded', JSON_OBJECT('id', n, 'millis', 0), 'host-1-1', "
            f"'queue', n, UUID(), 'schedule', {ended}, {ended}, {ended}",
            range(count),
        )

    def oldest_history_id(self) -> int:
        return int(self.trial.database.value(f"SELECT MIN(id) FROM {self.apps[0]}.TaskHistory"))

    def collect(self, count: int) -> list[Sample]:
        """Waits until that many runs have started and none is left open."""
        samples = self.trial.collect(count)
        require_once_and_not_early(samples)
        open_runs = f"SELECT COUNT(*) FROM {self.apps[0]}.TaskRun"
        wait_for("runs to be recorded", lambda: self.trial.database.value(open_runs) == 0)
        return samples

    def _insert_numbered(self, into: str, cells: str, numbers: range, *arguments: object) -> None:
        self.trial.database.run(f"USE {self.apps[0]}")
        for first in numbers[::ROWS_PER_INSERT]:
            rows = f"SELECT {first} + i AS n FROM ({NUMBERS}) AS numbers"
            self.trial.database.run(
                f"INSERT INTO {into} SELECT {cells} FROM ({rows}) AS numbered "
                f"WHERE n < {numbers.stop} ORDER BY n",
                *arguments,
            )

    def _worker_settings(self, app: int) -> dict[str, str]:
        own = {"TASKBELL_APP": self.apps[app], "TASKBELL_DATABASE_URL": self._urls[app]}
        return {**self._settings, **own}

    def _binary(self, name: str) -> Path:
        return self.trial.setup.binaries / name
