"""Routes the calls of a driver's or a dialect's method through an interceptor."""

import functools
import importlib
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

# Gets a DB-API connection, the SQL that a call amounts to, and the call, whose result it returns.
Interceptor = Callable[[Any, str, Callable[[], Any]], Any]
# Gets the method's object and arguments.
SqlOf = Callable[..., str]


def text_of(sql: object) -> str:
    return sql.decode("latin-1") if isinstance(sql, bytes | bytearray) else str(sql)


def always(sql: str) -> SqlOf:
    return lambda *_, **__: sql


def try_import(name: str) -> ModuleType | None:
    # A driver whose C library is missing can raise anything.
    with suppress(Exception):
        return importlib.import_module(name)
    return None


def wrap(kind: type, name: str, sql_of: SqlOf, intercept: Interceptor) -> None:
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapper(self: Any, /, *arguments: Any, **named: Any) -> Any:
        call = functools.partial(method, self, *arguments, **named)
        return intercept(self, sql_of(self, *arguments, **named), call)

    setattr(kind, name, wrapper)


def wrap_dialect(dialect: type, intercept: Interceptor) -> None:
    """SQLAlchemy gives an async driver's connection the usual blocking interface."""

    def wrap_method(name: str, sql: str | None = None) -> None:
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
        wrap_method(name)
    wrap_method("do_commit", "COMMIT")
    wrap_method("do_rollback", "ROLLBACK")
