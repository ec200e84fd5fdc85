"""The fault harness's Python worker. It follows the same scripts as tests/java/chaos.

A task's data has the fields that `Kind::script` in workload.rs writes, and may have a `pause` from
faults/commits.rs and a `refund` from refunds.rs.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
import pymysql

from taskbell import Run, StepUnknown, Suspended, Worker

APP = os.environ["TASKBELL_APP"]
EVENT_LOG = os.open(Path(os.environ["TEST_FOLDER"], "ledger"), os.O_WRONLY | os.O_APPEND)
STEP_LOG = os.open(Path(os.environ["TEST_FOLDER"], "steps"), os.O_WRONLY | os.O_APPEND)
PAUSE_POLL_SECONDS = 0.01


def record(run: Run, event: str) -> None:
    entry = {
        "event": event,
        "at": datetime.now(UTC).isoformat(),
        "app": APP,
        "pid": os.getpid(),
        "task": run.task_id,
        "task_type": run.type,
        "round": run.round,
        "shard": run.shard.index,
        "shards": run.shard.count,
        "attempt": run.attempt,
        "token": run.fencing_token,
        "scheduled_at": run.scheduled_at.isoformat(),
        "data": json.dumps(run.data),
        "context": run.context,
    }
    os.write(EVENT_LOG, f"{json.dumps(entry)}\n".encode())


def record_step(run: Run, event: str, step: str, value: int | None = None) -> None:
    entry = {
        "event": event,
        "at": datetime.now(UTC).isoformat(),
        "app": APP,
        "task": run.task_id,
        "token": run.fencing_token,
        "step": step,
        "value": value,
    }
    os.write(STEP_LOG, f"{json.dumps(entry)}\n".encode())


def pause_at(point: str, run: Run) -> None:
    """Waits for the harness. If cancelled, it goes on to commit, as a careless handler would."""
    pause = run.data.get("pause")
    if pause and (pause["point"], pause["pid"]) == (point, os.getpid()):
        marker = Path(pause["folder"], str(run.fencing_token))
        with suppress(FileNotFoundError):
            marker.touch()
        while marker.exists() and not run.cancelled:
            time.sleep(PAUSE_POLL_SECONDS)
        marker.unlink(missing_ok=True)


def pause_around(commit: Callable[[], None], run: Run | None) -> None:
    """Pauses around the commit of a run or a step, which the client makes itself."""
    if run:
        pause_at("before_commit", run)
    commit()
    if run:
        pause_at("after_commit", run)


class MySqlConnection(pymysql.Connection):
    pausing: Run | None = None

    def commit(self) -> None:
        pause_around(super().commit, self.pausing)


class PostgresConnection(psycopg.Connection):
    pausing: Run | None = None

    def commit(self) -> None:
        pause_around(super().commit, self.pausing)


Connection = MySqlConnection | PostgresConnection


@contextmanager
def connected() -> Iterator[Connection]:
    """Connects without TLS, because the harness's proxy must see a COMMIT."""
    db: Connection
    login: dict[str, Any] = {
        "host": "127.0.0.1",
        "port": int(os.environ["TEST_DATABASE_PORT"]),
        "user": os.environ["TEST_DATABASE_USER"],
        "password": os.environ["TEST_DATABASE_PASSWORD"],
    }
    if os.environ["TEST_DATABASE_ENGINE"] == "postgres":
        db = PostgresConnection.connect(**login, dbname=APP, sslmode="disable")
    else:
        db = MySqlConnection(**login, database=APP, ssl_disabled=True)
    try:
        yield db
    finally:
        # PyMySQL refuses to close a connection twice.
        with suppress(pymysql.Error):
            db.close()


# Commits its block with a checkpoint or, given None, with the run.
Transaction = Callable[[Run, Connection, int | None], AbstractContextManager[object]]


def managed(run: Run, db: Connection, checkpoint: int | None) -> AbstractContextManager[object]:
    return run.transaction(db) if checkpoint is None else run.transaction(db, checkpoint=checkpoint)


@contextmanager
def bare(run: Run, db: Connection, checkpoint: int | None) -> Iterator[None]:
    yield
    if checkpoint is None:
        run.complete(db)
    else:
        run.checkpoint(checkpoint, connection=db)
    db.commit()


def insert_effect(run: Run, db: Connection, checkpoint: int | None) -> None:
    insert = "INSERT INTO Effect (task, token, checkpoint) VALUES (%s, %s, %s)"
    db.cursor().execute(insert, (run.task_id, run.fencing_token, checkpoint))


def write_effect(run: Run, db: Connection, checkpoint: int | None) -> None:
    insert_effect(run, db, checkpoint)
    if millis := run.data["sleep" if run.attempt == 1 else "retrySleep"]:
        run.sleep(millis / 1000)


class Refund:
    """The steps of tests/src/script/refund.rs."""

    def __init__(self, run: Run, db: Connection) -> None:
        self.run = run
        self.db = db
        self.script = run.data["refund"]

    def follow(self) -> None:
        run, db = self.run, self.db
        if self.script["writesFirst"]:
            insert_effect(run, db, 1)
        self.returned("reserve", run.step("reserve", self.reserve, connection=db))
        db.pausing = None
        try:
            self.returned("bank", run.step_once("bank", self.call_bank))
        except StepUnknown:
            self.returned("bank", None)
            self.returned("ask", run.step("ask", lambda _key: self.worked("ask")))
        record_step(run, "Began", "delay")
        run.delay("delay", self.duration("delay"))
        self.returned("delay", None)
        record_step(run, "Began", "answer")
        try:
            self.returned("answer", run.wait_for_signal("answer", self.duration("timeout")))
        except Suspended:
            time.sleep(self.duration("unwind").total_seconds())
            raise
        self.returned("book", run.step("book", self.book, connection=db))

    def reserve(self, _key: str) -> int:
        if not self.script["writesFirst"]:
            insert_effect(self.run, self.db, 1)
        self.run.sleep(self.duration("work"))
        if self.run.attempt > 1:
            self.run.sleep(self.run.data["retrySleep"] / 1000)
        pause_at("before_mark", self.run)
        self.db.pausing = self.run
        return self.worked("reserve")

    def call_bank(self, _key: str) -> int:
        token = self.worked("bank")
        self.run.sleep(self.duration("work"))
        if self.script["callFails"] and self.run.attempt == 1:
            raise RuntimeError("on purpose")
        return token

    def book(self, _key: str) -> int:
        insert_effect(self.run, self.db, 2)
        return self.worked("book")

    def duration(self, field: str) -> timedelta:
        return timedelta(milliseconds=self.script[field])

    def worked(self, step: str) -> int:
        record_step(self.run, "Worked", step)
        return self.run.fencing_token

    def returned(self, step: str, value: int | None) -> None:
        record_step(self.run, "Returned", step, value)


def follow_script(transaction: Transaction, run: Run) -> None:
    record(run, "Started")
    with ExitStack() as work:
        work.callback(record, run, "Stopped")
        with connected() as db:
            if "refund" in run.data:
                Refund(run, db).follow()
            for checkpoint in range((run.last_checkpoint or 0) + 1, run.data["checkpoints"] + 1):
                with transaction(run, db, checkpoint):
                    write_effect(run, db, checkpoint)
            # As in Rust and in a @Transactional method, the handler stops before the last mark.
            with transaction(run, db, None), work:
                write_effect(run, db, None)
                if run.attempt <= run.data["failures"]:
                    raise RuntimeError("on purpose")
                pause_at("before_mark", run)
                db.pausing = run


logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
worker = Worker(slots=32)
worker.handler("python-transaction")(partial(follow_script, managed))
worker.handler("python-complete")(partial(follow_script, bare))
worker.run()
