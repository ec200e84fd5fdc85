"""What scheduling and marks need from a connection of any kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from . import postgres
from .postgres import Status, sqlstate

T = TypeVar("T")
# SQL with a `?` for each parameter, and their values.
Statement = tuple[str, Sequence[object]]
# The statements around a transaction that let a server find its connection.
BeginAndEnd = tuple[Statement, Statement | None]

DUPLICATE_KEY = (1062, 1586)
NO_SUCH_DATABASE_TABLE_OR_COLUMN = (1046, 1146, 1054)
NO_SUCH_SAVEPOINT = 1305
TRANSACTION_IN_PROGRESS = 1568
# The server has shut down, or closed a session that was killed or idle.
SESSION_CLOSED = (1053, 1927, 4031)
CLIENT_ERRORS = range(2000, 3000)
STATUS_IN_TRANSACTION = 1
# PostgreSQL's SQLSTATEs. MySQL's drivers give none of these.
UNIQUE_VIOLATION = "23505"
NO_SUCH_SCHEMA_TABLE_OR_COLUMN = ("3F000", "42P01", "42703")
NO_SUCH_SAVEPOINT_OR_TRANSACTION = ("3B001", "25P01")
# A PostgreSQL transaction gets its id at its first write.
HAS_WRITTEN = "SELECT 'yes' WHERE pg_current_xact_id_if_assigned() IS NOT NULL"
ENGINES = {"mysql": "mysql", "mariadb": "mysql", "postgresql": "postgres", "sqlite": "sqlite"}
NO_COMMIT = "do not commit inside run.transaction, which commits at its end"


class Database(ABC):
    # The connection or session.
    target: Any
    # False if `transaction` has left the real commit to a transaction around it.
    has_committed = True
    # True if a step's failed work has been undone, so that `transaction` must not roll back.
    keeps_transaction = False

    @property
    @abstractmethod
    def engine(self) -> str:
        """`mysql`, which includes MariaDB, `postgres` or `sqlite`."""

    @property
    @abstractmethod
    def raw(self) -> Any:
        """The DB-API connection, or a pool's proxy of it."""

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
    def wake_after_commit(self, is_urgent: bool = False) -> None: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Runs the block, and then commits or rolls back."""

    @abstractmethod
    def begin_reading(self) -> bool:
        """Prepares for one query, followed by `abort`. False means that a transaction is open."""

    def is_in_block(self) -> bool:
        """Whether a framework's block is open, inside which `transaction` cannot commit."""
        return False

    def is_aborted(self) -> bool:
        """Whether a failed statement has left a PostgreSQL transaction unable to commit."""
        if self.engine != "postgres":
            return False
        status = postgres.status(self.raw)
        if status is Status.OPEN and postgres.hides_aborts(self.raw):
            try:
                self.write("SELECT 1")
            except Exception as error:
                if not is_in_aborted_transaction(error):
                    raise
                return True
        return status is Status.ABORTED

    def can_refuse_commits(self) -> bool:
        return self.engine != "sqlite"

    def may_have_writes(self, written: Collection[object] | None) -> bool:
        """Whether `transaction` would begin with earlier writes.

        `written` has the MySQL connections that do, or is None if they are not followed.
        """
        return False

    def nested(self) -> AbstractContextManager[object]:
        """Lets an ORM forget only the block's changes if it raises."""
        return nullcontext()

    def discard(self) -> None:
        """Rolls back the earlier writes that `transaction` would have committed with its own."""
        self.abort()

    def charset(self) -> str:
        is_mysql = self.engine == "mysql"
        return self.query("SELECT @@character_set_client")[0][0] if is_mysql else "utf8mb4"

    def check_driver(self) -> None:  # noqa: B027
        """Raises unless the worker can follow this connection's transactions."""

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

    @contextmanager
    def surviving_errors(self) -> Iterator[None]:
        """Makes a failed statement undo only itself on PostgreSQL, as it does elsewhere."""
        if self.engine != "postgres" or not postgres.in_transaction(self.raw):
            yield
            return
        self.write("SAVEPOINT taskbell")
        try:
            yield
        except Exception as error:
            # Without a state, the error is the client's, or the connection is lost.
            if sqlstate(error):
                with suppress(Exception):
                    self.write("ROLLBACK TO SAVEPOINT taskbell")
                    self.write("RELEASE SAVEPOINT taskbell")
            raise
        self.write("RELEASE SAVEPOINT taskbell")

    def lock_sqlite(self) -> None:
        """Takes the write lock. A transaction that has read first cannot wait for it, and fails."""
        self.write("UPDATE TaskSetting SET value = value WHERE 0")

    def _driver_may_have_writes(self, driver: Any) -> bool:
        if self.engine == "mysql":
            return self._driver_in_transaction(driver)
        if self.engine == "postgres":
            if postgres.status(driver) is Status.IDLE:
                return False
            return self.is_aborted() or bool(self.query(HAS_WRITTEN))
        if not driver.in_transaction:
            return False
        try:
            # It fails in a transaction that has read or written, and leaves it as it is.
            self.write("PRAGMA wal_checkpoint")
        except Exception:
            return True
        return False

    def _driver_in_transaction(self, driver: Any) -> bool:
        if self.engine == "postgres":
            return postgres.in_transaction(self.raw)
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


def run_on_cursor(cursor: Any, sql: str, parameters: Sequence[object]) -> tuple[int, Iterable[Any]]:
    try:
        cursor.execute(sql, tuple(parameters))
        return cursor.rowcount, cursor.fetchall() if cursor.description else []
    finally:
        cursor.close()


def check_engine(name: str) -> str:
    if name not in ENGINES:
        engines = "MySQL, MariaDB, PostgreSQL or SQLite"
        raise TypeError(f"Taskbell needs a connection to {engines}, not {name}")
    return ENGINES[name]


def is_duplicate_key(error: Exception) -> bool:
    code = _code(error)
    is_sqlites = str(code).startswith("UNIQUE constraint failed")
    return code in DUPLICATE_KEY or is_sqlites or sqlstate(error) == UNIQUE_VIOLATION


def is_missing_savepoint(error: Exception) -> bool:
    code = _code(error)
    is_postgres = sqlstate(error) in NO_SUCH_SAVEPOINT_OR_TRANSACTION
    return code == NO_SUCH_SAVEPOINT or is_postgres or str(code).startswith("no such savepoint")


def is_in_aborted_transaction(error: Exception) -> bool:
    return sqlstate(error) == postgres.IN_FAILED_TRANSACTION


def is_serialization_failure(database: Database, error: Exception) -> bool:
    # On MySQL, that state is a deadlock.
    return database.engine == "postgres" and sqlstate(error) == postgres.SERIALIZATION_FAILURE


def is_in_progress(error: Exception) -> bool:
    return _code(error) in (TRANSACTION_IN_PROGRESS, "database table is locked")


def is_missing_table(error: BaseException) -> bool:
    code = _code(error)
    is_sqlites = str(code).startswith(("no such table", "no such column"))
    is_postgres = sqlstate(error) in NO_SUCH_SCHEMA_TABLE_OR_COLUMN
    return code in NO_SUCH_DATABASE_TABLE_OR_COLUMN or is_sqlites or is_postgres


def is_connection_lost(error: Exception) -> bool:
    code = _code(error)
    is_from_server = isinstance(code, int) and code >= 1000 and code not in CLIENT_ERRORS
    return not is_from_server or code in SESSION_CLOSED


def _code(error: BaseException) -> object:
    """Returns MySQL's error number, or SQLite's message."""
    error = getattr(error, "orig", None) or error
    return getattr(error, "errno", None) or next(iter(error.args), None)
