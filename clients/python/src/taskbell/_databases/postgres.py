"""Where psycopg 3, psycopg2 and asyncpg differ. A `connection` may be SQLAlchemy's proxy of one."""

import inspect
import itertools
import re
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from enum import IntEnum
from typing import Any

SERIALIZATION_FAILURE = "40001"
IN_FAILED_TRANSACTION = "25P02"
ABORTED = (
    "a failed statement has aborted the transaction, so none of its writes can commit: "
    "let the error through, or run that statement in a savepoint"
)


class Status(IntEnum):
    """As in libpq."""

    IDLE = 0
    # A command is in progress, such as in a pipeline.
    ACTIVE = 1
    OPEN = 2
    ABORTED = 3
    CLOSED = 4


def driver_of(connection: Any) -> Any:
    return getattr(connection, "driver_connection", connection)


def status(connection: Any) -> Status:
    """Needs no round trip. With asyncpg, an aborted transaction counts as open."""
    driver = driver_of(connection)
    if _is_psycopg(driver):
        return Status(driver.pgconn.transaction_status)
    if _is_asyncpg(driver):
        if driver.is_closed():
            return Status.CLOSED
        return Status.OPEN if driver.is_in_transaction() else Status.IDLE
    return Status.CLOSED if driver.closed else Status(driver.get_transaction_status())


def hides_aborts(connection: Any) -> bool:
    return _is_asyncpg(driver_of(connection))


def in_transaction(connection: Any) -> bool:
    return not connection.autocommit or status(connection) in (Status.OPEN, Status.ABORTED)


def is_in_block(connection: Any) -> bool:
    """Whether psycopg's `with connection.transaction()` is open."""
    return bool(getattr(driver_of(connection), "_num_transactions", 0))


def sqlstate(error: BaseException) -> str | None:
    """SQLAlchemy's and Django's errors have the driver's as their cause."""
    errors, names = (error, error.__cause__), ("sqlstate", "pgcode")
    return next(filter(None, (getattr(e, name, None) for e in errors for name in names)), None)


def spell(connection: Any, sql: str) -> str:
    if not _is_asyncpg(driver_of(connection)):
        return sql.replace("?", "%s")
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def execute(connection: Any, sql: str, parameters: Sequence[object]) -> tuple[int, Iterable[Any]]:
    driver = driver_of(connection)
    with closing(_plain_cursor(connection)) as cursor, without_preparing(driver):
        # In a pipeline, the result arrives only when a nested one ends.
        is_pipeline = _is_sync_psycopg(driver) and driver.pgconn.pipeline_status
        with driver.pipeline() if is_pipeline else nullcontext():
            cursor.execute(spell(driver, sql), tuple(parameters))
        return cursor.rowcount, cursor.fetchall() if cursor.description else []


@contextmanager
def without_preparing(connection: Any) -> Iterator[None]:
    """psycopg prepares a repeated statement, which the next session of a PgBouncer would lack."""
    driver = driver_of(connection)
    if (threshold := getattr(driver, "prepare_threshold", None)) is None:
        yield
        return
    driver.prepare_threshold = None
    try:
        yield
    finally:
        driver.prepare_threshold = threshold


def set_autocommit(connection: Any, is_on: bool) -> None:
    driver = driver_of(connection)
    driver.autocommit = is_on
    if is_on and not _is_psycopg(driver):
        # psycopg2 resets these in the session when autocommit goes off, and does not restore them.
        for name in ("isolation_level", "readonly", "deferrable"):
            if (value := getattr(driver, name)) is not None:
                setattr(driver, name, value)


def on_end(connection: Any, action: Callable[[bool], None]) -> None:
    """Tells `action` whether the open transaction has committed. Only psycopg 3 allows that.

    Its `with connection.transaction()` does not call `commit`, and has no public hook.
    """
    driver = driver_of(connection)
    if not _is_sync_psycopg(driver) or not hasattr(driver, "_exec_command"):
        return
    # A cycle would keep a dropped connection open, with its locks.
    reference: Callable[[], Any] = weakref.ref(driver)

    def send(command: object, *arguments: Any, **named: Any) -> Generator[Any, Any, Any]:
        driver = reference()
        result = yield from type(driver)._exec_command(driver, command, *arguments, **named)
        if command in (b"COMMIT", b"ROLLBACK"):
            del driver._exec_command
            action(command == b"COMMIT")
        return result

    driver._exec_command = send


def is_async(connection: Any) -> bool:
    return inspect.iscoroutinefunction(getattr(connection, "execute", None))


def _plain_cursor(connection: Any) -> Any:
    """Ignores the connection's row and cursor factories."""
    driver = driver_of(connection)
    if is_async(driver):
        return connection.cursor()
    if _is_psycopg(driver):
        psycopg = sys.modules["psycopg"]
        return psycopg.Cursor(driver, row_factory=psycopg.rows.tuple_row)
    return driver.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)


def _is_psycopg(driver: Any) -> bool:
    return hasattr(driver, "pgconn")


def _is_sync_psycopg(driver: Any) -> bool:
    return _is_psycopg(driver) and not is_async(driver)


def _is_asyncpg(driver: Any) -> bool:
    return hasattr(driver, "is_in_transaction")
