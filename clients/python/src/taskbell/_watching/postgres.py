"""Follows a PostgreSQL connection, whose driver knows whether a transaction is open."""

from collections.abc import Callable
from typing import Any

from .._databases import Statement, postgres
from .._databases.dbapi import DbApi
from .._databases.postgres import Status
from .._databases.statements import Kind, kind_of
from .._open_transactions import Caller
from .base import WRITES, WatchedConnection

# The marks name their schema, so the tables need not be on the search path.
FIND_TABLES = "SELECT 'found' FROM pg_catalog.pg_class WHERE relname = 'tasksetting'"


class WatchedPostgres(WatchedConnection):
    engine = "postgres"

    def __init__(self) -> None:
        super().__init__()
        # Whether a write has succeeded in the open transaction, and whether a statement has failed.
        self._has_written = False
        self._has_failed = False

    @staticmethod
    def key_of(connection: Any) -> Any:
        # A statement may pass through both SQLAlchemy's proxy and the driver.
        return postgres.driver_of(connection)

    def run(self, database: DbApi, by: Caller, sql: str, call: Callable[[], Any]) -> Any:
        kind = kind_of(sql, self.engine)
        was_open = _is_open(database)
        if not was_open:
            self._forget(database)
        writer = by.transactions if kind in WRITES else None
        if writer:
            self._join(database, writer)
        self._check_mark(database, by)
        loses_writes = kind is Kind.COMMIT and self._has_written and self._is_aborted(database)
        try:
            result = call()
        except BaseException:
            self._has_failed = True
            if was_open and not _is_open(database):
                self._end(database, by, is_undone=True)
            raise
        # The end of an inner block of psycopg's has one of these kinds too.
        if kind is Kind.BEGIN or (kind in (Kind.COMMIT, Kind.ROLLBACK) and not _is_open(database)):
            self._end(database, by, is_undone=kind is not Kind.COMMIT or loses_writes)
        elif writer:
            # In autocommit mode, psycopg2's `with connection` begins only at the first statement.
            self._join(database, writer)
            self._has_written |= self.owner is not None and kind is not Kind.SAVEPOINT
        if loses_writes:
            # PostgreSQL has rolled back with no error. Django cleans up only after the driver's.
            driver = postgres.driver_of(database.target)
            raise getattr(driver, "InternalError", RuntimeError)(postgres.ABORTED)
        return result

    def _is_aborted(self, database: DbApi) -> bool:
        needs_query = postgres.hides_aborts(database.target)
        return (self._has_failed or not needs_query) and database.is_aborted()

    def _end(self, database: DbApi, by: Caller, is_undone: bool) -> None:
        self._note_end(database, by.transactions, is_undone)
        self._forget(database)

    def _forget(self, database: DbApi) -> None:
        self._release(database)
        self._has_written = self._has_failed = False
        self._has_tables = self._has_tables or None

    def _is_apps_transaction(self, database: DbApi) -> bool:
        if not database.in_transaction() or postgres.status(database.target) is Status.ABORTED:
            return False
        if self._has_tables is None:
            self._has_tables = bool(database.query(FIND_TABLES))
        return self._has_tables

    def _begin(self, database: DbApi, begin: Statement, end: Statement | None) -> None:
        database.write(*begin)

    def _release(self, database: DbApi) -> None:
        """The lock ends with its transaction."""
        self.owner = None


def _is_open(database: DbApi) -> bool:
    return postgres.status(database.target) not in (Status.IDLE, Status.CLOSED)
