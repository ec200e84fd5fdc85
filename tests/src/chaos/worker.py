"""The fault harness's Python worker. It follows the same scripts as tests/java/chaos.

A task's data has the fields that `Kind::script` in workload.rs writes, and may have a `pause` from
faults/commits.rs.
"""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pymysql

from taskbell import Run, Worker

APP = os.environ["TASKBELL_APP"]
EVENT_LOG = os.open(Path(os.environ["TEST_FOLDER"], "ledger"), os.O_WRONLY | os.O_APPEND)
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


class Connection(pymysql.Connection):
    """Pauses around the commit that completes a run, which `run.transaction` makes itself."""

    completing: Run | None = None

    def commit(self) -> None:
        if run := self.completing:
            pause_at("before_commit", run)
        super().commit()
        if run:
            pause_at("after_commit", run)


@contextmanager
def connected() -> Iterator[Connection]:
    db = Connection(
        host="127.0.0.1",
        port=int(os.environ["TEST_DATABASE_PORT"]),
        user=os.environ["TEST_DATABASE_USER"],
        password=os.environ["TEST_DATABASE_PASSWORD"],
        database=APP,
        # The harness's proxy must see a COMMIT.
        ssl_disabled=True,
    )
    try:
        yield db
    finally:
        if db.open:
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


def write_effect(run: Run, db: Connection, checkpoint: int | None) -> None:
    insert = "INSERT INTO Effect (task, token, checkpoint) VALUES (%s, %s, %s)"
    db.cursor().execute(insert, (run.task_id, run.fencing_token, checkpoint))
    if millis := run.data["sleep" if run.attempt == 1 else "retrySleep"]:
        run.sleep(millis / 1000)


def follow_script(transaction: Transaction, run: Run) -> None:
    record(run, "Started")
    with ExitStack() as work:
        work.callback(record, run, "Stopped")
        with connected() as db:
            for checkpoint in range((run.last_checkpoint or 0) + 1, run.data["checkpoints"] + 1):
                with transaction(run, db, checkpoint):
                    write_effect(run, db, checkpoint)
            # As in Rust and in a @Transactional method, the handler stops before the last mark.
            with transaction(run, db, None), work:
                write_effect(run, db, None)
                if run.attempt <= run.data["failures"]:
                    raise RuntimeError("on purpose")
                pause_at("before_mark", run)
                db.completing = run


logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
worker = Worker(slots=32)
worker.handler("python-transaction")(partial(follow_script, managed))
worker.handler("python-complete")(partial(follow_script, bare))
worker.run()
