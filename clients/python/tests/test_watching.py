"""A server can find the transactions that a handler opens without `run.transaction`."""

import re
from contextlib import closing, suppress
from functools import partial

import django
import MySQLdb
import pymysql
import pytest
import sqlalchemy
from django.db import connection as django_connection
from mysql import connector
from sqlalchemy import text
from sqlalchemy.orm import Session
from support.clients import ASYNC_CLIENTS, ON_MYSQL, ON_POSTGRES, Alchemy, DbApi, connect, insert
from support.locks import CONNECTION_ID, holder, holders

KILL = {"mysql": "KILL CONNECTION {}", "postgres": "SELECT pg_terminate_backend({}, 30000)"}


@pytest.mark.parametrize("client", ON_MYSQL + ON_POSTGRES, indirect=True)
def test_a_transaction_is_found_from_its_first_row_lock_to_its_end(client):
    app = client.app

    def handler(run):
        with suppress(ZeroDivisionError), client.atomic():
            id = client.scalar(CONNECTION_ID[app.engine])
            assert holder(app, run) is None
            client.scalar("SELECT COUNT(*) FROM (SELECT id FROM effect FOR UPDATE) AS locked")
            assert holder(app, run) == id
            raise ZeroDivisionError
        assert client.scalar("SELECT 1") == 1
        assert holder(app, run) is None
        with client.atomic():
            client.execute(insert("a"))
            client.execute(insert("b"))
            assert holder(app, run) == client.scalar(CONNECTION_ID[app.engine])
            run.complete(client.connection)
        assert holder(app, run) is None

    app.succeed(handler)
    assert app.ids() == ["a", "b"]


@pytest.mark.parametrize(
    "async_client", [name for name in ASYNC_CLIENTS if "sqlite" not in name], indirect=True
)
def test_an_async_transaction_is_found(async_client):
    app = async_client.app

    async def handler(run):
        async with async_client.connect() as connection:
            for end in (connection.rollback, connection.commit):
                await connection.execute(text(insert("a")))
                assert holder(app, run) == await connection.scalar(text(CONNECTION_ID[app.engine]))
                await end()
                assert holder(app, run) is None

    app.succeed(handler)
    assert app.ids() == ["a"]


@pytest.mark.parametrize("client", ON_MYSQL + ON_POSTGRES, indirect=True)
def test_a_transaction_that_was_ended_cannot_commit(client):
    def handler(run):
        with client.atomic():
            client.execute(insert("a"))
            killed.append(
                client.app.sql(KILL[client.app.engine].format(int(holder(client.app, run))))
            )

    killed = []
    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert re.search("OperationalError|InterfaceError|AdminShutdown|InternalError", ended.error)
    assert killed


def test_other_databases_and_autocommit_leave_the_lock_to_the_apps_transaction(mysql):
    def handler(run):
        with other.connect() as connection:
            connection.execute(text(f"INSERT INTO {mysql.database}.effect VALUES ('other')"))
            autocommit.execute(insert("alone"))
            django_connection.cursor().execute(insert("alone too"))
            assert holder(mysql, run) is None

    other = sqlalchemy.create_engine(mysql.url("mysql+pymysql").removesuffix(mysql.database))
    options = {"isolation_level": "AUTOCOMMIT"}
    with closing(Alchemy("mysql+pymysql", connect, mysql, **options)) as autocommit:
        mysql.succeed(handler)
    other.dispose()


def test_a_block_takes_over_a_transaction_that_has_written(mysql):
    def handler(run):
        client.execute(insert("a"))
        with run.transaction(client.connection, checkpoint=1):
            assert holder(mysql, run)
        assert holder(mysql, run) is None

    with closing(Alchemy("mysql+pymysql", Session, mysql)) as client:
        mysql.succeed(handler)
    assert mysql.ids() == ["a"]


def test_a_worker_leaves_an_old_django_alone(mysql, monkeypatch):
    def all_connections():
        return []

    monkeypatch.setattr(django, "VERSION", (4, 0, 10))
    monkeypatch.setattr(django.db.connections, "all", all_connections)
    mysql.succeed(lambda run: None)


@pytest.mark.parametrize(
    "driver", [pymysql.connect, MySQLdb.connect, partial(connector.connect, raw=True)]
)
@pytest.mark.parametrize("as_sql", [False, True])
def test_an_explicit_transaction_in_autocommit_is_found(mysql, driver, as_sql):
    def handler(run):
        connection = client.connection
        begin = getattr(connection, "begin", None) or connection.start_transaction
        client.execute("start transaction;") if as_sql else begin()
        client.execute(insert("a"))
        assert holder(mysql, run)
        client.execute("commit") if as_sql else connection.commit()
        client.execute(insert("alone"))
        assert holder(mysql, run) is None

    with closing(DbApi(driver, mysql, autocommit=True)) as client:
        mysql.succeed(handler)


@pytest.mark.parametrize("options", [{}, {"use_pure": True}])
def test_a_prepared_statement_is_found(mysql, options):
    def handler(run):
        client.connection.cursor(prepared=True).execute("INSERT INTO effect VALUES (?)", ["a"])
        assert holder(mysql, run)
        client.connection.commit()

    with closing(DbApi(connector.connect, mysql, **options)) as client:
        mysql.succeed(handler)
    assert mysql.ids() == ["a"]


def test_two_transactions_of_an_attempt_are_both_found(mysql):
    def handler(run):
        ids = [each.scalar("SELECT CONNECTION_ID()") for each in (first, second)]
        first.execute(insert("a"))
        second.execute(insert("b"))
        assert holders(mysql, run) == ids
        first.connection.autocommit(True)
        assert holders(mysql, run) == ids[1:]

    first, second = DbApi(pymysql.connect, mysql), DbApi(pymysql.connect, mysql)
    with closing(first), closing(second):
        mysql.succeed(handler)
