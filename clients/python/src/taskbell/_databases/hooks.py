"""Wraps the methods through which each MySQL driver sends its statements."""

import functools
import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any
from weakref import WeakSet

# Gets a DB-API connection, the SQL that a call amounts to, and the call, whose result it returns.
Interceptor = Callable[[Any, str, Callable[[], Any]], Any]

used_by_sqlalchemy: WeakSet[Any] = WeakSet()


def _text(*arguments: object, **named: object) -> str:
    sql = next(iter((*arguments, *named.values())), "")
    return sql.decode("latin-1") if isinstance(sql, bytes | bytearray) else str(sql)


def _always(sql: str) -> Callable[..., str]:
    return lambda *_, **__: sql


# The SQL for each method, from its arguments. No driver has all of them.
METHODS: dict[str, Callable[..., str]] = {
    "query": _text,
    "cmd_query": _text,
    "cmd_stmt_execute": _always("EXECUTE"),
    "begin": _always("BEGIN"),
    "commit": _always("COMMIT"),
    "rollback": _always("ROLLBACK"),
    "autocommit": lambda *on, **named: f"SET autocommit = {any((*on, *named.values())):d}",
    "close": _always("QUIT"),
    "cmd_reset_connection": _always("QUIT"),
    # These show that a thread is using the connection, and hide the driver's own statements.
    "connect": _always(""),
    "cursor": _always(""),
    "ping": _always(""),
}
CONNECTION_CLASSES = [
    ("pymysql", "connections", "Connection"),
    ("MySQLdb", "connections", "Connection"),
    ("mysql.connector", "connection", "MySQLConnection"),
    ("mysql.connector", "connection_cext", "CMySQLConnection"),
]
ASYNC_DRIVERS = ["aiomysql", "asyncmy"]


def install(intercept: Interceptor) -> None:
    _wrap_drivers(intercept)
    if "sqlalchemy" in sys.modules:
        _wrap_sqlalchemy(intercept)


@functools.cache
def _wrap_drivers(intercept: Interceptor) -> None:
    """Covers each driver that is installed, because a handler may import its own late."""
    for package, module, name in CONNECTION_CLASSES:
        # PyMySQL can pose as MySQLdb.
        is_real = getattr(sys.modules.get(package), "__name__", package) == package
        if is_real and (kind := getattr(_import(f"{package}.{module}"), name, None)):
            for method, sql_of in METHODS.items():
                if callable(getattr(kind, method, None)):
                    _wrap(kind, method, sql_of, intercept)


@functools.cache
def _wrap_sqlalchemy(intercept: Interceptor) -> None:
    dialects = _import("sqlalchemy.dialects.mysql")
    for driver in ASYNC_DRIVERS:
        if module := getattr(dialects, driver, None):
            _wrap_dialect(module.dialect, intercept)
    if sqlalchemy := _import("sqlalchemy"):
        sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", _on_checkout)


def _on_checkout(connection: object, *_: object) -> None:
    # Other drivers' connections may take no weak references.
    with suppress(TypeError):
        used_by_sqlalchemy.add(connection)


def _import(name: str) -> ModuleType | None:
    # A driver whose C library is missing can raise anything.
    with suppress(Exception):
        return importlib.import_module(name)
    return None


def _wrap(kind: type, name: str, sql_of: Callable[..., str], intercept: Interceptor) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapper(connection: Any, /, *arguments: Any, **named: Any) -> Any:
        call = functools.partial(method, connection, *arguments, **named)
        return intercept(connection, sql_of(*arguments, **named), call)

    setattr(kind, name, wrapper)


def _wrap_dialect(dialect: type, intercept: Interceptor) -> None:
    """SQLAlchemy gives an async driver's connection the usual blocking interface."""

    def wrap(name: str, sql: str | None = None) -> None:
        method = getattr(dialect, name)

        @functools.wraps(method)
        def wrapper(self: object, /, *arguments: Any, **named: Any) -> Any:
            call = functools.partial(method, self, *arguments, **named)
            if sql:
                return intercept(arguments[0], sql, call)
            if context := named.get("context", arguments[-1]):
                return intercept(context.root_connection.connection, arguments[1], call)
            return call()

        setattr(dialect, name, wrapper)

    for name in ("do_execute", "do_execute_no_params", "do_executemany"):
        wrap(name)
    wrap("do_commit", "COMMIT")
    wrap("do_rollback", "ROLLBACK")


def session_id(connection: Any) -> object:
    """Returns a value that changes when the driver reconnects."""
    thread_id = getattr(connection, "thread_id", None)
    return thread_id() if thread_id else getattr(connection, "connection_id", None)
