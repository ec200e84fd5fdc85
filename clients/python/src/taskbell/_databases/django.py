"""Django's `connection`, or one of its `connections`."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.utils.connection import ConnectionProxy

from .._wake import wake
from .base import BeginAndEnd, Database, Statement, Watcher, check_engine, run_on_cursor
from .dbapi import DbApi

# The `end` statement that each connection still has to run.
_ends: WeakKeyDictionary[BaseDatabaseWrapper, Statement] = WeakKeyDictionary()


class Django(Database):
    def __init__(self, connection: Any) -> None:
        if isinstance(connection, ConnectionProxy):
            connection = connections[connection.alias]
        if not isinstance(connection, BaseDatabaseWrapper):
            raise TypeError(
                f"give django.db.connection or connections[alias], not {type(connection).__name__}"
            )
        self.target = connection

    @property
    def engine(self) -> str:
        return check_engine(self.target.vendor)

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        return run_on_cursor(self.target.cursor(), sql.replace("?", "%s"), parameters)

    def in_transaction(self) -> bool:
        return bool(self.target.in_atomic_block)

    def commit(self) -> None:
        self.target.commit()
        # Sends a wake-up that was left for this call.
        if self.target.connection:
            self._driver().commit()

    def abort(self) -> None:
        connection = self.target
        if not connection.in_atomic_block:
            if connection.connection and not connection.autocommit:
                self._driver().abort()
            return
        connection.set_rollback(True)
        # That flag undoes only the innermost block. Rolling back underneath Django removes the
        # savepoints too, so each outer block fails in turn. A TestCase needs its own blocks.
        if not getattr(connection.atomic_blocks[0], "_from_testcase", False):
            self._driver().abort()

    def wake_after_commit(self) -> None:
        if self.target.in_atomic_block or self.target.get_autocommit():
            self.target.on_commit(wake)
        else:
            self._driver().wake_after_commit()

    @contextmanager
    def transaction(self, around: BeginAndEnd | None) -> Iterator[None]:
        connection = self.target
        if not connection.in_atomic_block and not connection.get_autocommit():
            raise RuntimeError("run.transaction needs Django's AUTOCOMMIT setting to be on")
        try:
            if around:
                self.begin(around)
            with transaction.atomic(connection.alias, durable=True):
                yield
        finally:
            self.end()

    def begin(self, around: BeginAndEnd) -> bool:
        """Returns False if the connection has run this `begin` already."""
        begin, end = around
        if _ends.get(self.target) == end:
            return False
        self.end()
        _ends[self.target] = end
        self._driver()._try_begin(begin)
        return True

    def end(self) -> None:
        try:
            if (end := _ends.pop(self.target, None)) and self.target.connection:
                self._driver().write(*end)
        except Exception:
            with suppress(Exception):
                self.target.close()

    def _driver(self) -> DbApi:
        return DbApi(self.target.connection, self.engine)


@functools.cache
def watch(watcher: Watcher) -> None:
    """Shows `watcher` each statement in an `atomic` block, on the connections made from now on."""

    def wrapper(
        execute: Callable[..., object], sql: str, params: object, many: bool, context: Any
    ) -> object:
        connection = context["connection"]
        database = Django(connection)
        address = tuple(connection.settings_dict[key] for key in ("HOST", "PORT", "NAME"))
        if not connection.in_atomic_block:
            # Django has no hook for a rollback.
            database.end()
        elif (around := watcher(str(sql), database, address)) and database.begin(around):
            connection.on_commit(database.end)
        return execute(sql, params, many, context)

    def on_connect(connection: Any, **_: object) -> None:
        _ends.pop(connection, None)
        if connection.vendor == "mysql" and wrapper not in connection.execute_wrappers:
            # The app may be inside `execute_wrapper`, which removes the last one when it ends.
            connection.execute_wrappers.insert(0, wrapper)

    connection_created.connect(on_connect, weak=False)


def close_connections() -> None:
    """Closes this thread's connections, as Django does after a request."""
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):
            # A backend with a pool keeps the connection open.
            Django(connection).end()
            connection.close()


async def with_own_thread(work: Awaitable[BaseException | None]) -> BaseException | None:
    """Gives an async handler's ORM calls their own thread, as Django does for a request."""
    async with ThreadSensitiveContext():
        try:
            return await work
        finally:
            await sync_to_async(close_connections)()
