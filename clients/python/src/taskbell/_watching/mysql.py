"""Follows a MySQL connection, whose transaction can end with no notice."""

import logging
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._databases import Statement
from .._databases.base import is_connection_lost, is_missing_savepoint
from .._databases.dbapi import DbApi
from .._databases.hooks.mysql import session_id
from .._databases.statements import Kind, kind_of
from .._errors import GiveUp
from .._open_transactions import Caller, OpenTransactions
from .base import WRITES, WatchedConnection

log = logging.getLogger("taskbell")

WRITES_LOST = (
    "the transaction ended, by a deadlock or a reconnect, and its earlier writes are lost: "
    "let the error through, or roll back and repeat all of the writes"
)
ENDED_BY_CALL = (
    "the transaction ended before its mark, and a procedure may have committed its earlier writes"
)
ENDS = (Kind.BEGIN, Kind.COMMIT, Kind.ROLLBACK, Kind.CLOSE)


class WatchedMySql(WatchedConnection):
    engine = "mysql"

    def __init__(self) -> None:
        super().__init__()
        self._session: object = None
        # The `end` statement that is still to run.
        self._end: Statement | None = None
        # A savepoint ends with its transaction, wherever the driver reports the error. Releasing
        # it removes the later ones too, so it is set again after each of the app's own.
        self._has_savepoint = False
        self._has_called = False
        self._is_after_begin = False
        # It is None until the database has been asked.
        self._is_autocommit: bool | None = None

    def run(self, database: DbApi, by: Caller, sql: str, call: Callable[[], Any]) -> Any:
        kind = kind_of(sql, self.engine)
        if kind is Kind.NONE:
            return call()
        if kind is Kind.CLOSE or (kind not in WRITES and "autocommit" in sql.lower()):
            self._is_autocommit = None
        if kind in ENDS:
            return self._end_transaction(database, by.transactions, kind, call)
        self._check_session(database)
        if by.transactions and kind in WRITES:
            self._join(database, by.transactions)
        if owner := self.owner:
            if by.is_marking or kind is Kind.SAVEPOINT:
                self._check_savepoint(database, owner)
            elif not self._has_savepoint and kind is not Kind.LEAVE_SAVEPOINT:
                database.write("SAVEPOINT taskbell_attempt")
                self._has_savepoint = True
            self._check_mark(database, by)
            self._has_called |= kind is Kind.CALL
        result = call()
        self._has_savepoint &= kind is not Kind.LEAVE_SAVEPOINT
        return result

    def _end_transaction(
        self, database: DbApi, by: OpenTransactions | None, kind: Kind, call: Callable[[], Any]
    ) -> Any:
        self._note_end(database, by, is_undone=kind in (Kind.ROLLBACK, Kind.CLOSE))
        # DDL commits even if it fails.
        self._has_savepoint = False
        if kind is Kind.CLOSE:
            self._end = None
        result = call()
        self._release(database)
        self._is_after_begin = kind is Kind.BEGIN
        # The app may select its database later.
        self._has_tables = self._has_tables or None
        return result

    def _check_session(self, database: DbApi) -> None:
        session = session_id(database.target)
        if session == self._session:
            return
        if self.owner and database.target in self.owner.refusals:
            self.owner.refusals[database.target] = RuntimeError(WRITES_LOST)
        self._session = session
        self._end = self._is_autocommit = None
        self._release(database)

    def _check_savepoint(self, database: DbApi, owner: OpenTransactions) -> None:
        if not self._has_savepoint:
            return
        self._has_savepoint = False
        try:
            database.write("RELEASE SAVEPOINT taskbell_attempt")
        except Exception as error:
            if not is_missing_savepoint(error):
                raise
            # A retry would repeat what a procedure has committed.
            refusal = GiveUp(ENDED_BY_CALL) if self._has_called else RuntimeError(WRITES_LOST)
            owner.refusals[database.target] = owner.refusals.get(database.target) or refusal

    def _is_apps_transaction(self, database: DbApi) -> bool:
        if self._is_autocommit is None:
            self._is_autocommit = database.is_autocommit()
        if self._is_autocommit and not self._is_after_begin:
            return False
        if self._has_tables is None:
            self._has_tables = False
            try:
                self._has_tables = bool(database.query("SHOW TABLES LIKE 'TaskSetting'"))
            except Exception as error:
                if is_connection_lost(error):
                    raise
        return self._has_tables

    def _begin(self, database: DbApi, begin: Statement, end: Statement | None) -> None:
        try:
            database.write(*begin)
        except Exception as error:
            # The handler's statement would fail with another error, which hides this one.
            if is_connection_lost(error):
                raise
            _warn_once(str(error))
        else:
            self._end = end

    def _release(self, database: DbApi) -> None:
        """Takes the connection from its attempt, so that no server ends its next transaction."""
        end, self._end, self.owner = self._end, None, None
        self._has_savepoint = self._has_called = False
        try:
            if end:
                database.write(*end)
        except Exception:
            database.close()


@lru_cache
def _warn_once(cause: str) -> None:
    log.warning("a server cannot end a transaction if the worker freezes: %s", cause)
