"""Sets up Taskbell for a trial: creates its apps, starts its processes and inserts tasks."""

import hashlib
import json
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, OpenerDirector, build_opener

import psutil

from . import jvm
from .samples import Sample, require_once_and_not_early
from .services import ROOT
from .trial import Command, Trial, run
from .waiting import SECOND, TrialError, now, wait_for

ID = "CONCAT('order-', LPAD(CONCAT(n), 9, '0'))"
PYTHON_WORKERS = ROOT / "bench/workers/python"


@dataclass(frozen=True)
class Tasks:
    """Rows numbered from `first`, due `spacing` microseconds apart."""

    count: int
    # None leaves the rows without a time.
    due: int | None
    spacing: int = 0
    first: int = 0
    type: str = "order"
    priority: int = 2
    mutex: str | None = None
    cron: str | None = None
    millis: int = 0
    # A row's group is its number modulo this. With 0, no row has a group.
    groups: int = 0
    options: str | None = None


class Taskbell:
    """Taskbell with its default settings, except for the workers' slots."""

    def __init__(
        self,
        trial: Trial,
        apps: int = 1,
        lock_url: str | None = None,
        has_gateway: bool = False,
        has_console: bool = False,
        has_broker: bool = True,
    ) -> None:
        self.trial = trial
        self.apps = [f"{trial.name}_{number}" for number in range(apps)]
        self._urls = [trial.create_database(app) for app in self.apps]
        broker = trial.setup.services.get("rabbitmq") if has_broker else None
        # The broker's process by its name, for a `Meter`.
        self.broker = {"RabbitMQ": broker.process} if broker else {}
        self._settings = {
            **({"TASKBELL_BROKER_URL": broker.url} if broker else {}),
            "TASKBELL_LISTEN": f"127.0.0.1:{free_port() if has_gateway or has_console else 0}",
            **({"TASKBELL_LOCK_URL": lock_url} if lock_url else {}),
        }
        self._config = trial.folder / "taskbell.toml"
        self._token, self._gateway_token = secrets.token_hex(), secrets.token_hex()
        tables = zip(self.apps, self._urls, strict=True)
        lines = [f'apps.{app}.database_url = "{url}"' for app, url in tables]
        if has_gateway:
            lines.append(f'apps.{self.apps[0]}.gateway_token = "{self._gateway_token}"')
        if has_console:
            lines += _accounts(self._binary("taskbell"), self._token)
        self._config.write_text("\n".join(lines))
        run([self._binary("taskbell"), "migrate", "--config", self._config], {})

    @property
    def url(self) -> str:
        """The server's address, which is known only if it has a gateway or a console."""
        return f"http://{self._settings['TASKBELL_LISTEN']}"

    def command(self, *arguments: str) -> str:
        settings = {"TASKBELL_URL": self.url, "TASKBELL_TOKEN": self._token}
        return run([self._binary("taskbell"), *arguments], settings)

    def sign_in(self) -> OpenerDirector:
        browser = build_opener(HTTPCookieProcessor())
        page = browser.open(f"{self.url}/login").read().decode()
        form_token = page.split('name="form_token" value="')[1].split('"')[0]
        form = {"name": "admin", "password": self._token, "form_token": form_token}
        browser.open(f"{self.url}/login", urlencode(form).encode())
        return browser

    def start_server(self) -> psutil.Process:
        command: Command = [self._binary("taskbell"), "server", "--config", self._config]
        return self.trial.start(command, self._settings, ready="serving app")

    def start_worker(
        self, app: int = 0, slots: int | None = None, millis: int = 0
    ) -> psutil.Process:
        """`millis` is the least time that a no-op handler takes."""
        slowness = [f"--millis={millis}"] if millis else []
        return self._start_sdk_worker(app, [slots or self.trial.setup.slots, *slowness])

    def start_worker_of_kind(
        self, kind: str, slots: int | None, reuse_threads: bool
    ) -> psutil.Process:
        """Starts a worker that `--workers` can name. None leaves its slots at their default."""
        if kind == "rust":
            return self._start_sdk_worker(0, [slots] if slots else [])
        env = {
            **self._client_settings(),
            "BENCH_SAMPLES": str(self.trial.samples.new_file()),
            "BENCH_JDBC_URL": jvm.jdbc_url(self._urls[0]),
            "BENCH_REUSE_THREADS": f"{reuse_threads:d}",
        }
        command: Command = [sys.executable, PYTHON_WORKERS / "python_worker.py"]
        if kind != "python":
            main = f"bench.workers.{kind.title()}Worker"
            command = jvm.command(self.trial.setup, "workers/java", main)
        arguments = [slots] if slots else []
        return self.trial.start([*command, *arguments], env, ready="connected to ws:")

    def start(self) -> tuple[psutil.Process, psutil.Process]:
        return self.start_server(), self.start_worker()

    def schedule_by_sdk(self, count: int, per_second: int) -> None:
        run([self._binary("bench-worker"), "schedule", count, per_second], self._worker_settings(0))

    def commit_by_sdk(self, count: int, per_second: int) -> str:
        """Saves each task for now in a transaction of its own. In the output that it returns, a
        line `ID TIME` says when each commit began.
        """
        command: Command = [self._binary("bench-worker"), "commit", count, per_second]
        return run(command, self._worker_settings(0))

    def signal_by_sdk(self, kind: str, count: int, per_second: int) -> None:
        if kind == "rust":
            command: Command = [self._binary("bench-worker"), "signal"]
            env = self._worker_settings(0)
        else:
            command = [sys.executable, PYTHON_WORKERS / "send_signals.py"]
            env = self._client_settings()
        run([*command, count, per_second], env)

    def close_orders_bare(self, count: int, connections: int) -> None:
        """Runs the order timeout's statements in the first app's database, with no scheduler."""
        arguments: Command = ["bare", self.trial.samples.new_file(), count, connections]
        run([self._binary("bench-worker"), *arguments], self._worker_settings(0))

    def set_limit(self, limit: Mapping[str, int | str]) -> None:
        """Limits the default type of `Tasks`."""
        self.trial.database.run(
            f"INSERT INTO {self.apps[0]}.TaskControl (kind, name, value) VALUES ('limit', %s, %s)",
            Tasks.type,
            json.dumps({"kind": "limit", "task_type": Tasks.type, **limit}),
        )

    def insert(self, tasks: Tasks, app: int = 0) -> None:
        database = self.trial.database
        due = "NULL"
        if tasks.due is not None:
            due = database.time(f"{tasks.due} + (n - {tasks.first}) * {tasks.spacing}")
        group = f"CONCAT('merchant-', MOD(n, {tasks.groups}))" if tasks.groups else "NULL"
        data = f"""CONCAT('{{"id": ', n, ', "millis": {tasks.millis}}}')"""
        database.insert_numbered(
            self.apps[app],
            "Task (id, type, priority, mutexId, cronString, options, groupId, nextTriggerTime, "
            "dataMap)",
            f"{ID}, %s, %s, %s, %s, %s, {group}, {due}, {data}",
            range(tasks.first, tasks.first + tasks.count),
            *(tasks.type, tasks.priority, tasks.mutex, tasks.cron, tasks.options),
        )

    def insert_backlog(self, tasks: Tasks) -> None:
        self.insert(tasks)
        self.trial.database.settle("Task")

    def insert_ahead(self, tasks: Tasks, app: int = 0) -> None:
        """Inserts tasks for a running server, and fails unless that ends a second before they are
        due.
        """
        self.insert(tasks, app)
        if tasks.due is None or now() > tasks.due - SECOND:
            raise TrialError("the rows took too long to insert; is the machine busy?")

    def insert_history(self, count: int, days: int) -> None:
        """Inserts one success for each of the first `count` ids, spread over the last `days`."""
        spacing = days * 86_400 * SECOND // count
        ended = self.trial.database.time(f"{now()} - ({count} - n) * {spacing}")
        self.trial.database.insert_numbered(
            self.apps[0],
            "TaskHistory (taskId, type, round, shard, attempt, outcome, data, "
            "worker, via, fencingToken, roundId, origin, scheduledAt, startedAt, endedAt)",
            f"{ID}, 'order', 0, 0, 1, 'succeeded', JSON_OBJECT('id', n, 'millis', 0), 'host-1-1', "
            f"'queue', n, UUID(), 'schedule', {ended}, {ended}, {ended}",
            range(count),
        )

    def oldest_history_id(self) -> int:
        return int(self.trial.database.value(f"SELECT MIN(id) FROM {self.apps[0]}.TaskHistory"))

    def collect(self, count: int, seconds: float = 120) -> list[Sample]:
        """Waits until that many runs have started and none is left open."""
        samples = self.trial.collect(count, seconds)
        database = self.trial.database.use(self.apps[0])
        try:
            require_once_and_not_early(samples)
        except TrialError as error:
            causes = database.run(
                "SELECT DISTINCT outcome, error FROM TaskHistory "
                "WHERE outcome <> 'succeeded' LIMIT 3"
            )
            raise TrialError(f"{error}; attempts that did not succeed: {causes}") from None
        open_runs = "SELECT COUNT(*) FROM TaskRun"
        wait_for("runs to be recorded", lambda: database.value(open_runs) == 0)
        return samples

    def require_history(self, count: int) -> None:
        recorded = self.trial.database.use(self.apps[0]).value("SELECT COUNT(*) FROM TaskHistory")
        if recorded != count:
            raise TrialError(f"the history has {recorded} rows for {count} runs")

    def _start_sdk_worker(self, app: int, arguments: Command) -> psutil.Process:
        samples = self.trial.samples.new_file()
        command: Command = [self._binary("bench-worker"), "work", samples, *arguments]
        return self.trial.start(command, self._worker_settings(app), ready="worker has started")

    def _worker_settings(self, app: int) -> dict[str, str]:
        own = {"TASKBELL_APP": self.apps[app], "TASKBELL_DATABASE_URL": self._urls[app]}
        return {**self._settings, **own}

    def _client_settings(self) -> dict[str, str]:
        """The settings of a Java or Python program."""
        return {
            "TASKBELL_GATEWAY_URL": f"ws://{self._settings['TASKBELL_LISTEN']}",
            "TASKBELL_GATEWAY_TOKEN": self._gateway_token,
            "TASKBELL_APP": self.apps[0],
            "BENCH_DATABASE_URL": self._urls[0],
            "PYTHONPATH": str(ROOT / "clients/python/src"),
        }

    def _binary(self, name: str) -> Path:
        return self.trial.setup.binaries / name


def _accounts(taskbell: Path, secret: str) -> list[str]:
    """The settings for an admin whose password and API token are `secret`."""
    user: list[str | Path] = [taskbell, "access", "user", "admin", "--role=admin"]
    return [
        f'cookie_secret = "{secrets.token_hex()}"',
        f'tokens.admin.hash = "sha256:{hashlib.sha256(secret.encode()).hexdigest()}"',
        'tokens.admin.role = "admin"',
        subprocess.run(user, input=secret, capture_output=True, text=True, check=True).stdout,
    ]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
