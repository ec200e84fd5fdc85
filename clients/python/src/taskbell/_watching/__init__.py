"""Follows the transactions that attempts open, through any driver or framework.

It runs `begin` before a transaction's first row lock, so that a server can end the transaction if
the worker freezes. It refuses a mark unless the transaction has all of its attempt's writes, and
none of another's.
"""

from collections.abc import Callable
from functools import partial
from threading import Lock, get_ident
from typing import Any
from weakref import WeakKeyDictionary

from .._databases import hooks
from .._databases.dbapi import DbApi
from .._databases.statements import Kind, kind_of
from .._open_transactions import OpenTransactions, caller
from .base import WRITES, WatchedConnection
from .mysql import WatchedMySql
from .postgres import WatchedPostgres

_installing = Lock()
_watched: WeakKeyDictionary[Any, WatchedConnection] = WeakKeyDictionary()


def watch_transactions() -> None:
    """Each attempt and block calls this again, since the app may import SQLAlchemy late."""
    with _installing:
        hooks.install(*_INTERCEPTORS)


def roll_back_abandoned(transactions: OpenTransactions) -> None:
    """Rolls back what a failed handler has left open, which a later commit would otherwise save."""
    for reference in transactions.refusals.keyrefs():
        connection = reference()
        # A session would not notice, and would skip the writes that it believes it has sent.
        if connection is None or connection in hooks.used_by_sqlalchemy:
            continue
        watched = _watched[connection]
        with watched.lock:
            # Another thread may be in the middle of using it.
            if watched.owner is transactions and watched.thread == get_ident():
                DbApi(connection, watched.engine).abort()


def _intercept(
    watcher: type[WatchedConnection], connection: Any, sql: str, call: Callable[[], Any]
) -> Any:
    by, key = caller.get(), watcher.key_of(connection)
    if key is None:
        return call()
    if key not in _watched:
        if not by.transactions or kind_of(sql, watcher.engine) not in (*WRITES, Kind.BEGIN):
            return call()
        _watched.setdefault(key, watcher())
    watched = _watched[key]
    with watched.lock:
        # The driver's methods call each other, and the watcher's statements go through them too.
        if watched.is_busy:
            return call()
        watched.is_busy, watched.thread = True, get_ident()
        try:
            return watched.run(DbApi(connection, watched.engine), by, sql, call)
        finally:
            watched.is_busy = False


_INTERCEPTORS = partial(_intercept, WatchedMySql), partial(_intercept, WatchedPostgres)
