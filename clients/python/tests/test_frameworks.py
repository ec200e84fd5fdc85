"""A server can find the transactions that a handler opens through Django or SQLAlchemy."""

import re
from contextlib import closing, suppress

import django
import pytest
import sqlalchemy
from django.db import connection as django_connection
from django.db import transaction
from sqlalchemy import text
from sqlalchemy.orm import Session
from support.clients import Alchemy, connect, insert

FRAMEWORKS = ["sqlalchemy-connection", "sqlalchemy-session", "sqlalchemy-scoped", "django"]


def holder(app, run):
    """Returns the id of the connection that a server would end."""
    (sql, parameters), _ = run._marks.known_begin_and_end()
    name = sql.removeprefix("DO GET_LOCK(").removesuffix(", 0)").replace("?", str(*parameters))
    return app.sql(f"SELECT IS_USED_LOCK({name})")[0][0]


@pytest.mark.parametrize("client", FRAMEWORKS, indirect=True)
def test_a_transaction_is_found_from_its_first_row_lock_to_its_end(client):
    app = client.app

    def handler(run):
        with suppress(ZeroDivisionError), client.atomic():
            id = client.scalar("SELECT CONNECTION_ID()")
            assert holder(app, run) is None
            client.scalar("SELECT COUNT(*) FROM effect FOR UPDATE")
            assert holder(app, run) == id
            raise ZeroDivisionError
        assert client.scalar("SELECT 1") == 1
        assert holder(app, run) is None
        with client.atomic():
            client.execute(insert("a"))
            client.execute(insert("b"))
            assert holder(app, run) == id
            run.complete(client.connection)
        assert holder(app, run) is None

    app.succeed(handler)
    assert app.ids() == ["a", "b"]


@pytest.mark.parametrize(
    "async_client", ["aiomysql-session", "asyncmy-session", "asyncmy-connection"], indirect=True
)
def test_an_async_transaction_is_found(async_client):
    app = async_client.app

    async def handler(run):
        async with async_client.connect() as connection:
            for end in (connection.rollback, connection.commit):
                await connection.execute(text(insert("a")))
                assert holder(app, run) == await connection.scalar(text("SELECT CONNECTION_ID()"))
                await end()
                assert holder(app, run) is None

    app.succeed(handler)
    assert app.ids() == ["a"]


@pytest.mark.parametrize("client", FRAMEWORKS, indirect=True)
def test_a_transaction_that_was_ended_cannot_commit(client):
    def handler(run):
        with client.atomic():
            client.execute(insert("a"))
            killed.append(client.app.sql(f"KILL CONNECTION {int(holder(client.app, run))}"))

    killed = []
    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert re.search("OperationalError|InterfaceError", ended.error)
    assert killed


def test_other_databases_and_autocommit_leave_the_lock_to_the_apps_transaction(mysql):
    def handler(run):
        with other.connect() as connection:
            connection.execute(text("SET @written = 1"))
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


def test_the_apps_own_django_wrapper_is_removed_as_usual(mysql):
    def wrapper(execute, *arguments):
        return execute(*arguments)

    def handler(run):
        with django_connection.execute_wrapper(wrapper):
            django_connection.ensure_connection()
        assert wrapper not in django_connection.execute_wrappers
        with transaction.atomic():
            django_connection.cursor().execute(insert("a"))
            assert holder(mysql, run)

    mysql.succeed(handler)
