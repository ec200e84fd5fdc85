"""Completing a run in a transaction of each driver and framework."""

import asyncio
import sqlite3
import sys
from contextlib import closing, nullcontext, suppress

import MySQLdb
import pymysql
import pytest
from asgiref.sync import sync_to_async
from django.db import connection as django_connection
from django.db import transaction
from mysql import connector
from sqlalchemy import text
from sqlalchemy.orm import Session
from support.apps import mysql_connection, wait_for
from support.clients import Alchemy, DbApi, Effect, connect, insert
from support.locks import LOCKS, identity

from taskbell import AlreadyCompleted, Cancelled

SCHEMES = {"mysql": "mysql+pymysql", "postgres": "postgresql+psycopg"}


def delete_task(app, run):
    app.sql(f"DELETE FROM Task WHERE id = '{run.task_id}'")


def test_a_block_commits_or_rolls_back_and_leaves_no_lock(client):
    engine = client.app.engine

    def handler(run):
        connection = client.connection
        # PgBouncer may change the session.
        probe = identity(engine) if engine == "mysql" else LOCKS[engine]
        first = client.scalar(probe) if engine == "mysql" else 0

        def check_no_lock():
            assert engine == "sqlite" or client.scalar(probe) == first

        with suppress(ZeroDivisionError), run.transaction(connection):
            client.execute(insert("undone"))
            raise ZeroDivisionError
        check_no_lock()
        with run.transaction(connection, checkpoint=1):
            assert engine == "sqlite" or client.scalar(LOCKS[engine]) == 1
        with run.transaction(connection, checkpoint=1):
            client.execute(insert("a"))
        check_no_lock()
        with run.transaction(connection) as block:
            block.checkpoint = {"after": "a"}
        with run.transaction(connection):
            client.execute(insert("b"))
        check_no_lock()
        with pytest.raises(AlreadyCompleted), run.transaction(connection):
            client.execute(insert("twice"))
        client.execute(insert("checked"))
        with client.atomic():
            pass

    client.app.succeed(handler)
    assert client.app.ids() == ["a", "b", "checked"]


def test_a_bare_mark_succeeds_whatever_follows_its_commit(client):
    def handler(run):
        with suppress(ZeroDivisionError), client.atomic():
            run.complete(client.connection)
            raise ZeroDivisionError
        with client.atomic():
            client.execute(insert("a"))
            run.complete(client.connection)
        raise RuntimeError("after the commit")

    assert client.app.run(handler).outcome == "succeeded"
    assert client.app.ids() == ["a"]


def test_a_later_commit_cannot_save_the_writes_of_a_refused_mark(client):
    seen = []

    def handler(run):
        delete_task(client.app, run)
        with client.atomic():
            client.execute(insert("outer"))
            try:
                with client.atomic() if client.has_blocks else nullcontext():
                    client.execute(insert("inner"))
                    run.complete(client.connection)
            except Cancelled as error:
                seen.append(error.reason)
        seen.append("committed")

    client.app.run(handler)
    wait_for(lambda: "committed" in seen)
    assert (seen, client.app.ids()) == (["cancelled", "committed"], [])


@pytest.mark.parametrize("driver", [pymysql.connect, MySQLdb.connect, connector.connect])
def test_autocommit_needs_a_block_or_a_begin(mysql, driver):
    def handler(run):
        with pytest.raises(RuntimeError, match="autocommit"):
            run.complete(client.connection)
        with suppress(ZeroDivisionError), run.transaction(client.connection):
            client.execute(insert("undone"))
            raise ZeroDivisionError
        client.execute("BEGIN")
        run.complete(client.connection)
        client.connection.commit()

    with closing(DbApi(driver, mysql, autocommit=True)) as client:
        mysql.succeed(handler)
    assert mysql.ids() == []


def test_sqlite_in_autocommit(sqlite):
    options = {"autocommit": True} if sys.version_info >= (3, 12) else {"isolation_level": None}

    def handler(run):
        with closing(sqlite3.connect(sqlite.database, **options)) as connection:
            with pytest.raises(RuntimeError, match="autocommit"):
                run.complete(connection)
            with run.transaction(connection):
                connection.execute(insert("a"))

    sqlite.succeed(handler)
    assert sqlite.ids() == ["a"]


def test_frameworks_in_autocommit_are_refused(mysql):
    def handler(run):
        with pytest.raises(RuntimeError, match="autocommit"), run.transaction(client.connection):
            client.execute(insert("never"))
        with pytest.raises(RuntimeError, match="autocommit"):
            run.complete(django_connection)

    with closing(Alchemy("mysql+mysqldb", Session, mysql, isolation_level="AUTOCOMMIT")) as client:
        ended = mysql.run(handler)
    assert (ended.outcome, mysql.ids()) == ("failed", [])
    assert ended.error.startswith("RuntimeError: the connection is in autocommit")


@pytest.mark.parametrize(
    ("open", "cause"),
    [
        (mysql_connection, "Taskbell's tables"),
        (lambda: sqlite3.connect(":memory:"), "is to sqlite"),
    ],
)
def test_another_database_fails_the_attempt_even_if_the_error_is_ignored(mysql, open, cause):
    def handler(run):
        with closing(open()) as connection, suppress(Exception):
            run.complete(connection)

    ended = mysql.run(handler)
    assert ended.outcome == "failed"
    assert cause in ended.error


def test_a_session_is_flushed_before_the_mark(mysql):
    def handler(run):
        session = client.connection
        session.add(Effect(id="a"))
        run.complete(session)
        assert not session.new
        session.commit()

    with closing(Alchemy("mysql+pymysql", Session, mysql)) as client:
        mysql.succeed(handler)
    assert mysql.ids() == ["a"]


@pytest.mark.parametrize("open", [Session, connect])
@pytest.mark.parametrize("engine", SCHEMES)
def test_sqlalchemy_cannot_commit_or_keep_the_lock_inside_a_block(request, engine, open):
    app = request.getfixturevalue(engine)

    def handler(run):
        connection = client.connection
        with pytest.raises(RuntimeError, match="do not commit"), run.transaction(connection):
            client.execute(insert("early"))
            connection.commit()
        assert client.scalar(LOCKS[engine]) == 0
        with pytest.raises(RuntimeError, match="transaction ended"), run.transaction(connection):
            connection.rollback()
            client.execute(insert("late"))
        assert client.scalar(LOCKS[engine]) == 0
        with run.transaction(connection), connection.begin_nested():
            client.execute(insert("a"))
        assert client.scalar(LOCKS[engine]) == 0

    with closing(Alchemy(SCHEMES[engine], open, app)) as client:
        app.succeed(handler)
    assert app.ids() == ["a"]


def test_a_block_must_be_djangos_outermost(mysql):
    def handler(run):
        with transaction.atomic(), run.transaction(django_connection):
            pass

    assert "cannot be nested" in mysql.run(handler).error


def test_djangos_connections_close_after_an_attempt(mysql):
    # Holding each wrapper keeps the garbage collector from closing its connection.
    wrappers = []

    def query(run):
        wrappers.append(django_connection.cursor().db)

    async def async_query(run):
        await sync_to_async(query)(run)

    mysql.succeed(query)
    mysql.succeed(async_query)
    assert [wrapper.connection for wrapper in wrappers] == [None, None]


def test_async_blocks_and_marks(async_client):
    app = async_client.app

    async def handler(run):
        async with async_client.connect() as connection:
            with suppress(ZeroDivisionError):
                async with run.transaction(connection):
                    await connection.execute(text(insert("undone")))
                    raise ZeroDivisionError
            async with run.transaction(connection, checkpoint=1):
                await connection.execute(text(insert("a")))
            assert await connection.scalar(text(LOCKS[app.engine])) == 0
            await run.acheckpoint(2, connection=connection)
            await connection.commit()
            await connection.execute(text(insert("b")))
            await run.acomplete(connection)
            await connection.commit()

    app.succeed(handler)
    assert app.ids() == ["a", "b"]


def test_a_refused_async_block_rolls_back_and_keeps_its_connection(async_client):
    app, seen = async_client.app, []

    async def handler(run):
        async with async_client.connect() as connection:
            probe = identity(app.engine)
            first = await connection.scalar(text(probe))
            delete_task(app, run)
            with suppress(Cancelled, asyncio.CancelledError):
                async with run.transaction(connection):
                    await connection.execute(text(insert("a")))
            await connection.commit()
            seen.append(await connection.scalar(text(probe)) == first)

    app.run(handler)
    assert (wait_for(lambda: seen), app.ids()) == ([True], [])


def test_cancelling_an_async_block_at_any_point_leaves_no_lock(async_client):
    app = async_client.app

    async def handler(run):
        async def work(connection, id):
            async with run.transaction(connection, checkpoint=id):
                await connection.execute(text(insert(id)))
                has_written.set()
                await asyncio.sleep(0)

        async with async_client.connect() as connection:
            for steps in range(6):
                has_written = asyncio.Event()
                task = asyncio.create_task(work(connection, steps))
                await has_written.wait()
                for _ in range(steps):
                    await asyncio.sleep(0)
                while task.cancel():
                    await asyncio.sleep(0)
                assert task.cancelled()
                assert not connection.in_transaction()
                assert await connection.scalar(text(LOCKS[app.engine])) == 0

    app.succeed(handler)
    assert "0" not in app.ids()
    assert "5" in app.ids()
