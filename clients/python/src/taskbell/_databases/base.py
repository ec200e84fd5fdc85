"""What scheduling and marks need from a connection of any kind."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

log = logging.getLogger("taskbell")

T = TypeVar("T")
# SQL with a `?` for each parameter, and their values.
Statement = tuple[str, Sequence[object]]
# The statements around a transaction that let a server find its connection.
BeginAndEnd = tuple[Statement, Statement]
# Given a statement, its connection and that database's address, returns what must run around it.
Watcher = Callable[[str, "Database", Hashable], BeginAndEnd | None]

DUPLICATE_KEY = (1062, 1586)
NO_SUCH_DATABASE_TABLE_OR_COLUMN = (1046, 1146, 1054)
NO_SUCH_SAVEPOINT = 1305
STATUS_IN_TRANSACTION = 1
NO_COMMIT = "do not commit inside run.transaction, which commits at its end"


class Database(ABC):
    # The connection or session.
    target: Any
    # False if `transaction` has left the real commit to a transaction around it.
    has_committed = True

    @property
    @abstractmethod
    def engine(self) -> str:
        """`mysql`, which includes MariaDB, or `sqlite`."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        """Returns the driver's count of rows, and the rows of a query."""

    @abstractmethod
    def in_transaction(self) -> bool:
        """Whether a write would wait for a commit."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Rolls back all of the transaction, or else closes the connection. It does not raise."""

    @abstractmethod
    def wake_after_commit(self) -> None: ...

    @abstractmethod
    def transaction(self, around: BeginAndEnd | None) -> AbstractContextManager[None]:
        """Runs `begin`, the block, a commit or rollback, and `end` on one physical connection."""

    def flush(self) -> None:  # noqa: B027
        """Sends the writes that an ORM has buffered."""

    def wait_for(self, call: Callable[[], T]) -> T:
        """Makes a blocking call, without blocking an event loop that drives this connection."""
        return call()

    def write(self, sql: str, parameters: Sequence[object] = ()) -> int:
        return self.execute(sql, parameters)[0]

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[list[str]]:
        """Returns rows of text, however the driver is set up to return them."""
        rows = self.execute(sql, parameters)[1]
        return [
            [
                value.decode() if isinstance(value, bytes | bytearray) else value
                for value in (row.values() if isinstance(row, Mapping) else row)
            ]
            for row in rows
        ]

    def lock_sqlite(self) -> None:
        """Takes the write lock. A transaction that has read first cannot wait for it, and fails."""
        self.write("UPDATE TaskSetting SET value = value WHERE 0")

    def _try_begin(self, begin: Statement) -> None:
        try:
            self.write(*begin)
        except Exception as error:
            # SQLAlchemy would refuse the next statement, with an error that hides this one.
            if getattr(error, "connection_invalidated", False):
                raise
            _warn_once(str(error))

    def _driver_in_transaction(self, driver: Any) -> bool:
        if getattr(driver, "in_transaction", False):
            return True
        if self.engine == "sqlite":
            is_autocommit = getattr(driver, "autocommit", None) is True
            return driver.isolation_level is not None and not is_autocommit
        if hasattr(driver, "get_autocommit") and not driver.get_autocommit():
            return True
        if isinstance(status := getattr(driver, "server_status", None), int):
            return bool(status & STATUS_IN_TRANSACTION)
        # MySQL has no variable for this, but a savepoint lasts only in a transaction.
        self.write("SAVEPOINT taskbell")
        try:
            self.write("RELEASE SAVEPOINT taskbell")
        except Exception as error:
            if not is_missing_savepoint(error):
                raise
            return False
        return True


@functools.lru_cache
def _warn_once(cause: str) -> None:
    log.warning("a server cannot end a transaction if the worker freezes: %s", cause)


def run_on_cursor(cursor: Any, sql: str, parameters: Sequence[object]) -> tuple[int, Iterable[Any]]:
    try:
        cursor.execute(sql, tuple(parameters))
        return cursor.rowcount, cursor.fetchall() if cursor.description else []
    finally:
        cursor.close()


def check_engine(name: str) -> str:
    if name not in ("mysql", "mariadb", "sqlite"):
        raise TypeError(f"Taskbell needs a connection to MySQL, MariaDB or SQLite, not {name}")
    return name.replace("mariadb", "mysql")


def is_duplicate_key(error: Exception) -> bool:
    code = _code(error)
    return code in DUPLICATE_KEY or str(code).startswith("UNIQUE constraint failed")


def is_missing_savepoint(error: Exception) -> bool:
    code = _code(error)
    return code == NO_SUCH_SAVEPOINT or str(code).startswith("no such savepoint")


def is_missing_table(error: BaseException) -> bool:
    code = _code(error)
    return code in NO_SUCH_DATABASE_TABLE_OR_COLUMN or str(code).startswith(
        ("no such table", "no such column")
    )


def _code(error: BaseException) -> object:
    """Returns MySQL's error number, or SQLite's message."""
    error = getattr(error, "orig", None) or error
    return getattr(error, "errno", None) or next(iter(error.args), None)
