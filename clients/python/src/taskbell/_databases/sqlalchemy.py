"""SQLAlchemy's `Connection` or `Session`, also inside their async counterparts."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_only

from .._wake import wake
from . import postgres
from .base import NO_COMMIT, Database, check_engine

T = TypeVar("T")

DRIVERS = ("pymysql", "mysqldb", "mysqlconnector", "aiomysql", "asyncmy")
POSTGRES_DRIVERS = ("psycopg", "psycopg2", "asyncpg")


@dataclass
class CommitHooks:
    needs_wake_up: bool = False
    is_urgent: bool = False
    is_forbidden: bool = False


_hooks: WeakKeyDictionary[Connection, CommitHooks] = WeakKeyDictionary()


class SqlAlchemy(Database):
    target: Connection | Session

    def __init__(self, target: object) -> None:
        if isinstance(target, scoped_session):
            target = target()
        if not isinstance(target, Connection | Session):
            raise TypeError(_needs("Connection or Session", target))
        self.target = target

    @property
    def engine(self) -> str:
        dialect = self._connection().dialect
        engine = check_engine(dialect.name)
        if engine == "postgres" and dialect.driver not in POSTGRES_DRIVERS:
            drivers = ", ".join(POSTGRES_DRIVERS)
            raise TypeError(f"PostgreSQL needs one of the drivers {drivers}, not {dialect.driver}")
        return engine

    @property
    def raw(self) -> Any:
        return self._connection().connection

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        connection = self._connection()
        with postgres.without_preparing(connection.connection):
            result = connection.exec_driver_sql(_spell(connection, sql), tuple(parameters))
        return result.rowcount, result.all() if result.returns_rows else []

    def in_transaction(self) -> bool:
        return self._driver_in_transaction(self._connection().connection.driver_connection)

    def begin_reading(self) -> bool:
        return not self.target.in_transaction()

    def may_have_writes(self, written: Collection[object] | None) -> bool:
        target = self.target
        if isinstance(target, Session) and (target.new or target.dirty or target.deleted):
            return True
        pooled = self._connection().connection
        if self.engine == "mysql" and written is not None:
            return pooled in written or pooled.dbapi_connection in written
        return self._driver_may_have_writes(pooled.driver_connection)

    def nested(self) -> AbstractContextManager[object]:
        return self.target.begin_nested() if isinstance(self.target, Session) else nullcontext()

    def check_driver(self) -> None:
        driver = self._connection().dialect.driver
        if self.engine == "mysql" and driver not in DRIVERS:
            raise TypeError(f"a mark needs one of the drivers {', '.join(DRIVERS)}, not {driver}")

    def flush(self) -> None:
        if isinstance(self.target, Session):
            self.target.flush()

    def commit(self) -> None:
        self.target.commit()

    def abort(self) -> None:
        try:
            self.target.rollback()
        except Exception:
            with suppress(Exception):
                self.target.invalidate()

    def wake_after_commit(self, is_urgent: bool = False) -> None:
        if self.in_transaction():
            hooks = _hooks_of(self._connection())
            hooks.is_urgent = is_urgent or (hooks.needs_wake_up and hooks.is_urgent)
            hooks.needs_wake_up = True
        else:
            wake(is_urgent)

    def wait_for(self, call: Callable[[], T]) -> T:
        target = self.target
        bind = target.get_bind() if isinstance(target, Session) else target
        return await_only(asyncio.to_thread(call)) if bind.dialect.is_async else call()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        connection = self._connection()
        hooks = _hooks_of(connection)
        try:
            hooks.is_forbidden = True
            try:
                yield
            finally:
                hooks.is_forbidden = False
            self.commit()
            self.has_committed = not connection.in_transaction()
        except BaseException:
            if not self.keeps_transaction:
                self.abort()
            raise

    def _connection(self) -> Connection:
        return self.target.connection() if isinstance(self.target, Session) else self.target


def resolve_async(target: object) -> object:
    # This import needs greenlet, which a program without asyncio may lack.
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    if isinstance(target, async_scoped_session):
        return target()
    if not isinstance(target, AsyncConnection | AsyncSession):
        raise TypeError(_needs("AsyncConnection or AsyncSession", target))
    return target


def _needs(kinds: str, target: object) -> str:
    return f"{type(target).__name__} has no transaction to join: give a SQLAlchemy {kinds}"


def _spell(connection: Connection, sql: str) -> str:
    if connection.dialect.name == "postgresql":
        return postgres.spell(connection.connection, sql)
    return sql if connection.dialect.paramstyle == "qmark" else sql.replace("?", "%s")


def _hooks_of(connection: Connection) -> CommitHooks:
    if connection not in _hooks:
        _hooks[connection] = CommitHooks()
        event.listen(connection, "commit", _before_commit)
        event.listen(connection, "rollback", _before_rollback)
    return _hooks[connection]


def _before_commit(connection: Connection) -> None:
    hooks = _hooks[connection]
    if hooks.is_forbidden:
        # After an error here, SQLAlchemy considers the transaction over and sends no rollback.
        connection.dialect.do_rollback(connection.connection)
        raise RuntimeError(NO_COMMIT)
    if hooks.needs_wake_up and (transaction := connection.get_transaction()):
        hooks.needs_wake_up = False
        # A connection has no event for after its commit.
        wake(hooks.is_urgent, lambda: not transaction.is_active)


def _before_rollback(connection: Connection) -> None:
    _hooks[connection].needs_wake_up = False
