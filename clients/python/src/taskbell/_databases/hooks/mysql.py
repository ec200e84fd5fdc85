"""The methods through which the MySQL drivers send statements."""

import sys
from typing import Any

from .wrapping import Interceptor, SqlOf, always, text_of, try_import, wrap, wrap_dialect


def _text(_: object, /, *arguments: object, **named: object) -> str:
    return text_of(next(iter((*arguments, *named.values())), ""))


# The SQL for each method, from its arguments. No driver has all of them.
METHODS: dict[str, SqlOf] = {
    "query": _text,
    "cmd_query": _text,
    "cmd_stmt_execute": always("EXECUTE"),
    "begin": always("BEGIN"),
    "commit": always("COMMIT"),
    "rollback": always("ROLLBACK"),
    "autocommit": lambda _, *on, **named: f"SET autocommit = {any((*on, *named.values())):d}",
    "close": always("QUIT"),
    "cmd_reset_connection": always("QUIT"),
    # These show that a thread is using the connection, and hide the driver's own statements.
    "connect": always(""),
    "cursor": always(""),
    "ping": always(""),
}
CONNECTION_CLASSES = [
    ("pymysql", "connections", "Connection"),
    ("MySQLdb", "connections", "Connection"),
    ("mysql.connector", "connection", "MySQLConnection"),
    ("mysql.connector", "connection_cext", "CMySQLConnection"),
]
ASYNC_DRIVERS = ["aiomysql", "asyncmy"]


def wrap_drivers(intercept: Interceptor) -> None:
    for package, module, name in CONNECTION_CLASSES:
        # PyMySQL can pose as MySQLdb.
        is_real = getattr(sys.modules.get(package), "__name__", package) == package
        if is_real and (kind := getattr(try_import(f"{package}.{module}"), name, None)):
            for method, sql_of in METHODS.items():
                if callable(getattr(kind, method, None)):
                    wrap(kind, method, sql_of, intercept)


def wrap_dialects(intercept: Interceptor) -> None:
    dialects = try_import("sqlalchemy.dialects.mysql")
    for driver in ASYNC_DRIVERS:
        if module := getattr(dialects, driver, None):
            wrap_dialect(module.dialect, intercept)


def session_id(connection: Any) -> object:
    """Returns a value that changes when the driver reconnects."""
    thread_id = getattr(connection, "thread_id", None)
    return thread_id() if thread_id else getattr(connection, "connection_id", None)
