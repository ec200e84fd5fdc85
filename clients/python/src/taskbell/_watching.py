"""Follows the MySQL transactions that attempts open, through any driver or framework.

It runs `begin` before a transaction's first row lock, so that a server can end the transaction if
the worker freezes. It also notices when the writes in a transaction are no longer all, and only,
those of its attempt.
"""

import logging
import re
from collections.abc import Callable
from functools import lru_cache
from threading import Lock, RLock, get_ident
from typing import Any
from weakref import WeakKeyDictionary

from ._databases import Statement, hooks
from ._databases.base import is_connection_lost, was_rolled_back
from ._databases.dbapi import DbApi
from ._open_transactions import OpenTransactions, active

log = logging.getLogger("taskbell")

BEGIN = re.compile(r"\s*(BEGIN(\s+WORK)?|START\s+TRANSACTION[\w\s,]*)[\s;]*", re.IGNORECASE)
COMMIT = re.compile(
    r"\s*(COMMIT(\s+WORK)?|SET\s+(@@(session\.)?)?autocommit\s*=\s*(1|ON))[\s;]*", re.IGNORECASE
)
ROLLBACK = re.compile(r"\s*ROLLBACK(\s+WORK)?[\s;]*", re.IGNORECASE)
NO_WRITE = re.compile(r"[\s(]*($|(SELECT|SHOW|SET|USE|DO|RELEASE|ROLLBACK)\b)", re.IGNORECASE)
LOCKING_READ = re.compile(r"\b(FOR\s+(UPDATE|SHARE)|LOCK\s+IN)\b", re.IGNORECASE)

ENDED = (
    "the transaction ended, by a deadlock or a reconnect, and its earlier writes are lost: "
    "let the error through, or roll back and repeat all of the writes"
)
SHARED = (
    "another attempt has used this connection in the same transaction: "
    "give each attempt its own connection"
)

_installing = Lock()
_watched: WeakKeyDictionary[Any, "WatchedConnection"] = WeakKeyDictionary()


def watch_transactions() -> None:
    with _installing:
        hooks.install(_intercept)


def roll_back_abandoned(attempt: OpenTransactions) -> None:
    """Rolls back what a failed handler has left open, which a later commit would otherwise save."""
    for reference in attempt.connections.keyrefs():
        if (connection := reference()) and (watched := _watched.get(connection)):
            with watched.lock:
                # Another thread may be in the middle of using it.
                if watched.owner is attempt and watched.thread == get_ident():
                    DbApi(connection, "mysql").abort()


def _intercept(connection: Any, sql: str, call: Callable[[], Any]) -> Any:
    attempt = active.get()
    if connection not in _watched and not (attempt and _takes_locks(sql)):
        return call()
    watched = _watched.get(connection) or _watched.setdefault(connection, WatchedConnection())
    with watched.lock:
        # The driver's methods call each other, and this module's statements go through them too.
        if watched.is_busy:
            return call()
        watched.is_busy, watched.thread = True, get_ident()
        try:
            return watched.run(DbApi(connection, "mysql"), attempt, sql, call)
        finally:
            watched.is_busy = False


def _takes_locks(sql: str) -> bool:
    """A savepoint counts too, so that `run.transaction` is followed from its start."""
    return not NO_WRITE.match(sql) or bool(LOCKING_READ.search(sql))


class WatchedConnection:
    def __init__(self) -> None:
        self.lock = RLock()
        self.is_busy = False
        # The thread that used the connection last.
        self.thread = 0
        # The attempt that has written in the open transaction last.
        self.owner: OpenTransactions | None = None
        self._session: object = None
        # The `end` statement that is still to run.
        self._end: Statement | None = None
        self._has_begun = False
        # Whether its database has Taskbell's tables. None if that is still to be asked.
        self._has_tables: bool | None = None

    def run(
        self, database: DbApi, attempt: OpenTransactions | None, sql: str, call: Callable[[], Any]
    ) -> Any:
        is_undone = sql == hooks.CLOSE or bool(ROLLBACK.fullmatch(sql))
        begins = bool(BEGIN.fullmatch(sql))
        if is_undone or begins or COMMIT.fullmatch(sql):
            self._forget_writes(database, attempt, is_undone)
            if sql == hooks.CLOSE:
                self._end = None
            result = call()
            self._release(database)
            self._has_begun = begins
            self._has_tables = self._has_tables or None
            return result
        earlier_owner = self.owner
        if attempt and _takes_locks(sql):
            self._join(database, attempt)
        try:
            return call()
        except Exception as error:
            if earlier_owner and was_rolled_back(error, database):
                earlier_owner.connections[database.target] = ENDED
            raise

    def _forget_writes(
        self, database: DbApi, attempt: OpenTransactions | None, is_undone: bool
    ) -> None:
        if caller := attempt or self.owner:
            caller.connections.pop(database.target, None)
        if is_undone and self.owner and self.owner is not caller:
            self.owner.connections[database.target] = SHARED

    def _join(self, database: DbApi, attempt: OpenTransactions) -> None:
        connection, owner = database.target, self.owner
        if not (statements := attempt.begin_and_end()):
            return
        if owner is None and not self._is_apps_transaction(database):
            return
        problem = None
        if owner and self._session != hooks.session_id(connection):
            if connection in owner.connections:
                owner.connections[connection] = ENDED
            self._end = None
            self._release(database)
        elif owner and owner is not attempt:
            if not owner.has_succeeded:
                problem = owner.connections[connection] = SHARED
            self._release(database)
        self.owner, self._session = attempt, hooks.session_id(connection)
        attempt.connections[connection] = problem or attempt.connections.get(connection)
        if not attempt.announced:
            attempt.announced.add(connection)
            self._begin(database, *statements)

    def _is_apps_transaction(self, database: DbApi) -> bool:
        if not self._has_begun and database.is_autocommit():
            return False
        if self._has_tables is None:
            self._has_tables = False
            try:
                self._has_tables = bool(database.query("SHOW TABLES LIKE 'TaskSetting'"))
            except Exception as error:
                if is_connection_lost(error):
                    raise
        return self._has_tables

    def _begin(self, database: DbApi, begin: Statement, end: Statement) -> None:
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
        owner, end = self.owner, self._end
        self.owner = self._end = None
        try:
            if end:
                database.write(*end)
        except Exception:
            database.close()
        finally:
            if owner:
                owner.announced.discard(database.target)


@lru_cache
def _warn_once(cause: str) -> None:
    log.warning("a server cannot end a transaction if the worker freezes: %s", cause)
