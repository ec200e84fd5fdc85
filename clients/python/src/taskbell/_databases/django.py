"""Django's `connection`, or one of its `connections`."""

from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from .._wake import wake
from . import postgres
from .base import Database, check_engine, run_on_cursor
from .dbapi import DbApi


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

    @property
    def raw(self) -> Any:
        self.target.ensure_connection()
        return self.target.connection

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        cursor = self.target.cursor()
        with postgres.without_preparing(self.target.connection):
            return run_on_cursor(cursor, sql.replace("?", "%s"), parameters)

    def in_transaction(self) -> bool:
        return bool(self.target.in_atomic_block)

    def begin_reading(self) -> bool:
        if self.target.in_atomic_block:
            return False
        return self.target.get_autocommit() or self._driver().begin_reading()

    def is_in_block(self) -> bool:
        blocks = self.target.atomic_blocks
        return bool(blocks) and not getattr(blocks[-1], "_from_testcase", False)

    def discard(self) -> None:
        """Does nothing, because `transaction` needs autocommit, so no earlier write is pending."""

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

    def wake_after_commit(self, is_urgent: bool = False) -> None:
        if self.target.in_atomic_block or self.target.get_autocommit():
            self.target.on_commit(lambda: wake(is_urgent))
        else:
            self._driver().wake_after_commit(is_urgent)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        connection = self.target
        if not connection.in_atomic_block and not connection.get_autocommit():
            raise RuntimeError("run.transaction needs Django's AUTOCOMMIT setting to be on")
        with transaction.atomic(connection.alias, durable=True):
            yield

    def _driver(self) -> DbApi:
        return DbApi(self.target.connection, self.engine)


def close_connections() -> None:
    """Closes this thread's connections, as Django does after a request."""
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):
            connection.close()


async def with_own_thread(work: Awaitable[BaseException | None]) -> BaseException | None:
    """Gives an async handler's ORM calls their own thread, as Django does for a request."""
    async with ThreadSensitiveContext():
        try:
            return await work
        finally:
            await sync_to_async(close_connections)()
