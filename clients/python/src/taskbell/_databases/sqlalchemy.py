"""SQLAlchemy's `Connection` or `Session`, also inside their async counterparts."""

import asyncio
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.pool import Pool, PoolResetState
from sqlalchemy.util import await_only

from .._wake import wake
from .base import NO_COMMIT, BeginAndEnd, Database, Watcher, check_engine, run_on_cursor

T = TypeVar("T")

# The key, in a pooled connection's `info`, of the `end` statement that it still has to run.
END = "taskbell.end"


@dataclass
class CommitHooks:
    needs_wake_up: bool = False
    is_forbidden: bool = False
    # Whether `watch` has dealt with this transaction.
    is_watched: bool = False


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
        return check_engine(self._connection().dialect.name)

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        connection = self._connection()
        result = connection.exec_driver_sql(_spell(connection, sql), tuple(parameters))
        return result.rowcount, result.all() if result.returns_rows else []

    def in_transaction(self) -> bool:
        return self._driver_in_transaction(self._connection().connection.driver_connection)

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

    def wake_after_commit(self) -> None:
        if self.in_transaction():
            _hooks_of(self._connection()).needs_wake_up = True
        else:
            wake()

    def wait_for(self, call: Callable[[], T]) -> T:
        target = self.target
        bind = target.get_bind() if isinstance(target, Session) else target
        return await_only(asyncio.to_thread(call)) if bind.dialect.is_async else call()

    @contextmanager
    def transaction(self, around: BeginAndEnd | None) -> Iterator[None]:
        connection = self._connection()
        hooks = _hooks_of(connection)
        try:
            if around:
                self.begin(around)
            hooks.is_forbidden = True
            try:
                yield
            finally:
                hooks.is_forbidden = False
            self.commit()
            self.has_committed = not connection.in_transaction()
        except BaseException:
            self.abort()
            raise
        finally:
            # A session has returned its connection by now, and `_on_return` has run `end`.
            with suppress(Exception):
                _end(connection)

    def begin(self, around: BeginAndEnd) -> None:
        connection, (begin, (sql, parameters)) = self._connection(), around
        end = _spell(connection, sql), tuple(parameters)
        if connection.info.get(END) != end:
            _end(connection)
            connection.info[END] = end
            self._try_begin(begin)

    def _connection(self) -> Connection:
        return self.target.connection() if isinstance(self.target, Session) else self.target


@functools.cache
def watch(watcher: Watcher) -> None:
    """Shows `watcher` the statements of each transaction on MySQL, until it asks for `begin`."""

    @event.listens_for(Engine, "before_cursor_execute")
    def before_statement(connection: Connection, _cursor: object, sql: str, *_: object) -> None:
        if connection.dialect.name not in ("mysql", "mariadb") or not connection.in_transaction():
            return
        if END in connection.info or (connection in _hooks and _hooks[connection].is_watched):
            return
        database = SqlAlchemy(connection)
        if around := watcher(sql, database, connection.engine.url):
            _hooks_of(connection).is_watched = True
            if database.in_transaction():
                database.begin(around)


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
    return sql if connection.dialect.paramstyle == "qmark" else sql.replace("?", "%s")


def _hooks_of(connection: Connection) -> CommitHooks:
    if connection not in _hooks:
        _hooks[connection] = CommitHooks()
        event.listen(connection, "commit", _before_commit)
        event.listen(connection, "rollback", _before_rollback)
    return _hooks[connection]


def _before_commit(connection: Connection) -> None:
    hooks = _hooks[connection]
    is_watched, hooks.is_watched = hooks.is_watched, False
    if hooks.is_forbidden:
        # After an error here, SQLAlchemy considers the transaction over and sends no rollback.
        connection.connection.rollback()
        raise RuntimeError(NO_COMMIT)
    if is_watched and (end := connection.info.pop(END, None)):
        # Nothing runs after the commit. From here on, a server finds the connection by its mark.
        with _closing_on_error(connection):
            connection.exec_driver_sql(*end)
    if hooks.needs_wake_up and (transaction := connection.get_transaction()):
        hooks.needs_wake_up = False
        # A connection has no event for after its commit.
        wake(lambda: not transaction.is_active)


def _before_rollback(connection: Connection) -> None:
    hooks = _hooks[connection]
    hooks.needs_wake_up = False
    if hooks.is_watched:
        hooks.is_watched = False
        with suppress(Exception):
            _end(connection, rolls_back=True)


def _end(connection: Connection, rolls_back: bool = False) -> None:
    """Runs `end` if it is due, or else closes the connection."""
    if connection.closed or connection.invalidated or END not in connection.info:
        return
    with _closing_on_error(connection):
        if rolls_back:
            connection.connection.rollback()
        _run_end(connection.connection, connection.info)


@contextmanager
def _closing_on_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        connection.invalidate(error)
        raise


def _run_end(driver: Any, info: dict[Any, Any]) -> None:
    if end := info.pop(END, None):
        run_on_cursor(driver.cursor(), *end)


@event.listens_for(Pool, "reset")
def _on_return(driver: Any, record: Any, state: PoolResetState) -> None:
    """Runs `end` before anyone else gets the connection. If it fails, the pool closes that."""
    if record is not None and state.asyncio_safe:
        _run_end(driver, record.info)
