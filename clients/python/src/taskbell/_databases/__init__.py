"""Adapts each kind of connection. A framework is imported only once the app passes its objects."""

from collections.abc import Callable
from typing import Any, TypeVar

from . import postgres
from .base import (
    BeginAndEnd,
    Database,
    Statement,
    is_duplicate_key,
    is_in_aborted_transaction,
    is_missing_savepoint,
    is_missing_table,
    is_serialization_failure,
)
from .dbapi import DbApi

__all__ = [
    "BeginAndEnd",
    "Database",
    "Statement",
    "adapt",
    "is_duplicate_key",
    "is_in_aborted_transaction",
    "is_missing_savepoint",
    "is_missing_table",
    "is_serialization_failure",
    "resolve_async",
    "run_sync",
]

T = TypeVar("T")

ENGINES = {
    "sqlite3": "sqlite",
    **dict.fromkeys(("pymysql", "MySQLdb", "mysql"), "mysql"),
    **dict.fromkeys(("psycopg", "psycopg2"), "postgres"),
}
ASYNC_DRIVERS = ("aiomysql", "asyncmy", "aiosqlite", "mysql.connector.aio", "asyncpg")


def adapt(connection: Any) -> Database:
    name = type(connection).__name__
    if _is_from(connection, "sqlalchemy.ext.asyncio"):
        raise TypeError(
            f"{name} is async: give an AsyncSession or AsyncConnection to the async form, such as "
            "`await taskbell.aschedule(…)`, `await run.acomplete(…)` or "
            "`async with run.transaction(…)`"
        )
    if _is_from(connection, "sqlalchemy.engine", "sqlalchemy.orm"):
        from .sqlalchemy import SqlAlchemy

        return SqlAlchemy(connection)
    if _is_from(connection, "django"):
        from .django import Django

        return Django(connection)
    is_async_psycopg = _is_from(connection, "psycopg") and postgres.is_async(connection)
    if is_async_psycopg or _is_from(connection, *ASYNC_DRIVERS):
        raise TypeError("use an async driver through SQLAlchemy's AsyncConnection or AsyncSession")
    if hasattr(connection, "fetchone"):
        raise TypeError(f"{name} is a cursor: give its connection")
    # A pool's proxy passes on `Error`, which belongs to the driver.
    error_module = getattr(getattr(connection, "Error", None), "__module__", "")
    for driver, engine in ENGINES.items():
        is_of_driver = _is_from(connection, driver) or error_module.split(".")[0] == driver
        if is_of_driver and hasattr(connection, "cursor"):
            return DbApi(connection, engine)
    raise TypeError(
        f"{name} is not a connection of PyMySQL, mysqlclient, mysql-connector-python, psycopg, "
        "psycopg2, sqlite3, SQLAlchemy or Django"
    )


def resolve_async(connection: Any) -> Any:
    """Returns the `AsyncConnection` or `AsyncSession` that `connection` stands for."""
    if not _is_from(connection, "sqlalchemy.ext.asyncio"):
        raise TypeError(
            f"{type(connection).__name__} is not SQLAlchemy's AsyncConnection or AsyncSession: "
            "use the plain form of this call, on a thread or in Django's sync_to_async"
        )
    from .sqlalchemy import resolve_async

    return resolve_async(connection)


async def run_sync(connection: object, work: Callable[[object], T]) -> T:
    """Calls `work` with the plain connection or session inside an async one."""
    result: T = await resolve_async(connection).run_sync(work)
    return result


def _is_from(value: object, *packages: str) -> bool:
    prefixes = tuple(f"{package}." for package in packages)
    return any(f"{kind.__module__}.".startswith(prefixes) for kind in value.__class__.__mro__)
