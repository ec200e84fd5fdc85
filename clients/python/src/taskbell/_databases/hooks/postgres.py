"""The methods through which the PostgreSQL drivers send statements."""

import functools
from typing import Any

from ..postgres import Status, status
from .wrapping import Interceptor, always, text_of, try_import, wrap, wrap_dialect

ENDS = {"commit": "COMMIT", "rollback": "ROLLBACK", "close": "ROLLBACK"}
# SQLAlchemy's modules and classes. A pool may have psycopg2 connections that are not wrapped.
DIALECTS = [("asyncpg", "dialect"), ("psycopg", "dialect_async"), ("psycopg2", "dialect")]
# An attribute of the wrapped psycopg2 connections.
IS_WRAPPED = "_taskbell_is_wrapped"


def wrap_drivers(intercept: Interceptor) -> None:
    if psycopg := try_import("psycopg"):
        _wrap_psycopg(psycopg, intercept)
    if psycopg2 := try_import("psycopg2"):
        _wrap_psycopg2(psycopg2, intercept)


def wrap_dialects(intercept: Interceptor) -> None:
    dialects = try_import("sqlalchemy.dialects.postgresql")
    for module, name in DIALECTS:
        if dialect := getattr(getattr(dialects, module, None), name, None):
            wrap_dialect(dialect, intercept)


def _wrap_psycopg(psycopg: Any, intercept: Interceptor) -> None:
    for name, sql in ENDS.items():
        wrap(psycopg.Connection, name, always(sql), intercept)
    of_owner = _on_its_connection(intercept)
    for name in ("execute", "executemany", "stream", "copy"):
        wrap(psycopg.Cursor, name, _query, of_owner)
    wrap(psycopg.ServerCursor, "execute", _query, of_owner)
    wrap(psycopg.Transaction, "__enter__", _block_start, of_owner)
    wrap(psycopg.Transaction, "__exit__", _block_end, of_owner)


def _wrap_psycopg2(psycopg2: Any, intercept: Interceptor) -> None:
    """Its classes are written in C and cannot be changed, so new connections get subclasses."""
    extensions, connect = psycopg2.extensions, psycopg2._connect

    @functools.cache
    def cursor_class(base: Any) -> Any:
        if not isinstance(base, type):
            return base
        kind = type(base.__name__, (base,), {})
        for name in ("execute", "executemany", "copy_expert"):
            wrap(kind, name, _query, _on_its_connection(intercept))
        for name in ("callproc", "copy_from"):
            wrap(kind, name, always("EXECUTE"), _on_its_connection(intercept))
        return kind

    def cursor(
        self: Any, name: Any = None, cursor_factory: Any = None, *more: Any, **named: Any
    ) -> Any:
        factory = cursor_class(cursor_factory or self.cursor_factory or extensions.cursor)
        return extensions.connection.cursor(self, name, factory, *more, **named)

    wrapped = type("connection", (extensions.connection,), {"cursor": cursor, IS_WRAPPED: True})
    for name, sql in ENDS.items():
        wrap(wrapped, name, always(sql), intercept)

    @functools.cache
    def connection_class(base: Any) -> Any:
        if base in (None, extensions.connection):
            return wrapped
        if not isinstance(base, type) or issubclass(base, wrapped):
            return base
        # The app's class comes first, since it may choose the cursor's.
        return type(base.__name__, (base, wrapped), {})

    def connect_wrapped(dsn: str, connection_factory: Any = None, **options: Any) -> Any:
        # The only option is `async_`. Such a connection cannot wait for a statement of ours.
        factory = (
            connection_factory if any(options.values()) else connection_class(connection_factory)
        )
        return connect(dsn, connection_factory=factory, **options)

    # `psycopg2.connect` calls this, also where the app has imported it by name.
    psycopg2._connect = connect_wrapped


def is_wrapped(driver: Any) -> bool:
    """False for a psycopg2 connection that is older than the worker."""
    return hasattr(driver, IS_WRAPPED) or not hasattr(driver, "get_transaction_status")


def _on_its_connection(intercept: Interceptor) -> Interceptor:
    return lambda owner, sql, call: intercept(owner.connection, sql, call)


def _query(cursor: Any, /, *arguments: Any, **named: Any) -> str:
    names = (named[name] for name in ("query", "statement", "sql") if name in named)
    query: Any = next(iter((*arguments, *names)), "")
    return text_of(query.as_string(cursor) if hasattr(query, "as_string") else query)


def _block_start(block: Any) -> str:
    return "BEGIN" if status(block.connection) is Status.IDLE else "SAVEPOINT"


def _block_end(block: Any, _: object, error: object, *__: object) -> str:
    """The end of an inner block leaves the transaction open, which the watcher sees."""
    return "ROLLBACK" if error is not None or block.force_rollback else "COMMIT"
