"""Waits for a task to end, and reads its result."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from . import _scheduling
from ._data import convert
from ._databases import adapt, run_sync
from ._durations import Duration, to_duration
from ._errors import NoSuchTask, TaskFailed
from ._schema import explaining_missing_tables
from ._store import Progress
from ._text import check_id
from ._values import decode

MIN_POLL_INTERVAL = 0.01
MAX_POLL_INTERVAL = 0.5
IN_TRANSACTION = (
    "the connection has an open transaction, in which the task would never end: "
    "commit or roll back first"
)
# It is one statement, so that it reads one snapshot also in autocommit mode.
PROGRESS = """
SELECT
  CASE
    WHEN t.openRound IS NOT NULL OR COALESCE(t.status, 0) NOT IN (3, 4, 5) THEN 'unfinished'
    WHEN t.requested AND t.status <> 5
      AND EXISTS (SELECT 1 FROM TaskRequest AS q WHERE q.taskId = t.id) THEN 'unfinished'
    WHEN t.status = 3 THEN 'succeeded'
    ELSE 'failed'
  END AS state,
  CASE WHEN t.status = 3 THEN (
    SELECT h.result FROM {history} WHERE h.taskId = t.id AND h.round = t.round - 1
    AND h.outcome = 'succeeded' ORDER BY h.id DESC LIMIT 1
  ) END AS result,
  CASE WHEN t.status IN (4, 5) THEN (
    SELECT h.error FROM {history} WHERE h.taskId = t.id AND h.error IS NOT NULL
    ORDER BY h.id DESC LIMIT 1
  ) END AS error
FROM Task AS t WHERE t.id = ?
"""
HISTORY = {
    "mysql": "TaskHistory AS h FORCE INDEX (IX_TaskHistory_task)",
    "postgres": "TaskHistory AS h",
    "sqlite": "TaskHistory AS h",
}


def wait_for_result(connection: object, id: str, timeout: Duration, *, as_type: Any = Any) -> Any:
    """Waits until a task has ended, and returns what its handler gave to `set_result`, or None.

    It polls on `connection`, which must have no open transaction. It raises `TaskFailed`,
    `NoSuchTask` or `TimeoutError`.
    """
    id, pauses = check_id(id), _pauses(id, timeout)
    while (progress := _poll(connection, id)).state == "unfinished":
        time.sleep(next(pauses))
    return _result(id, progress, as_type)


async def await_for_result(
    connection: object, id: str, timeout: Duration, *, as_type: Any = Any
) -> Any:
    """`wait_for_result`, for an `AsyncConnection` or `AsyncSession`."""
    id, pauses = check_id(id), _pauses(id, timeout)
    while (progress := await run_sync(connection, lambda c: _poll(c, id))).state == "unfinished":
        await asyncio.sleep(next(pauses))
    return _result(id, progress, as_type)


def _pauses(id: str, timeout: Duration) -> Iterator[float]:
    """Checks the timeout at once. The iterator raises `TimeoutError` when it has passed."""
    length = to_duration("timeout", timeout).total_seconds()
    deadline = time.monotonic() + length

    def pauses() -> Iterator[float]:
        pause = MIN_POLL_INTERVAL
        while (left := deadline - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 2, MAX_POLL_INTERVAL)
        raise TimeoutError(f"the task {id!r} has not ended within {length:g} s")

    return pauses()


def _poll(connection: object, id: str) -> Progress:
    database = adapt(connection)
    if _scheduling.test_store:
        return _scheduling.test_store.progress(id)
    if not database.begin_reading():
        raise RuntimeError(IN_TRANSACTION)
    try:
        with explaining_missing_tables():
            rows = database.query(PROGRESS.format(history=HISTORY[database.engine]), [id])
    finally:
        database.abort()
    return Progress(*rows[0]) if rows else Progress("missing")


def _result(id: str, progress: Progress, as_type: Any) -> Any:
    if progress.state == "missing":
        raise NoSuchTask(f"no such task: {id!r}")
    if progress.state == "failed":
        raise TaskFailed(id, progress.error)
    return convert(decode(progress.result or "null"), as_type, "result")
