"""Wraps the methods through which each MySQL and PostgreSQL driver sends its statements."""

import functools
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from . import mysql, postgres
from .wrapping import Interceptor, try_import

used_by_sqlalchemy: WeakSet[Any] = WeakSet()


def install(on_mysql: Interceptor, on_postgres: Interceptor) -> None:
    _wrap_drivers(on_mysql, on_postgres)
    if "sqlalchemy" in sys.modules:
        _wrap_sqlalchemy(on_mysql, on_postgres)


@functools.cache
def _wrap_drivers(on_mysql: Interceptor, on_postgres: Interceptor) -> None:
    """Covers each driver that is installed, because a handler may import its own late."""
    mysql.wrap_drivers(on_mysql)
    postgres.wrap_drivers(on_postgres)


@functools.cache
def _wrap_sqlalchemy(on_mysql: Interceptor, on_postgres: Interceptor) -> None:
    mysql.wrap_dialects(on_mysql)
    postgres.wrap_dialects(on_postgres)
    if sqlalchemy := try_import("sqlalchemy"):
        sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", _on_checkout)


def _on_checkout(connection: object, *_: object) -> None:
    # Other drivers' connections may take no weak references.
    with suppress(TypeError):
        used_by_sqlalchemy.add(connection)
