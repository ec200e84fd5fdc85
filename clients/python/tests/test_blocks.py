"""What a handler does inside `run.transaction` cannot separate its writes from its mark."""

from contextlib import closing, suppress

import pymysql
import pytest
from support.clients import ON_MYSQL, DbApi, insert, lose_a_deadlock

import taskbell
from taskbell import Worker


def ignore_a_deadlock(client):
    def handler(run):
        with run.transaction(client.connection):
            client.execute(insert("a"))
            lose_a_deadlock(client)
            client.execute(insert("b"))

    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert "transaction ended" in ended.error


@pytest.mark.parametrize("client", ON_MYSQL, indirect=True)
def test_an_ignored_deadlock_commits_nothing(client):
    ignore_a_deadlock(client)


def test_an_ignored_deadlock_commits_nothing_in_autocommit(mysql):
    with closing(DbApi(pymysql.connect, mysql, autocommit=True)) as client:
        ignore_a_deadlock(client)
        assert client.scalar("SELECT @@autocommit") == 1


def test_a_reconnect_commits_nothing(mysql):
    def handler(run):
        with run.transaction(client.connection):
            client.execute(insert("a"))
            client.connection.close()
            client.connection.connect()
            client.execute(insert("b"))

    with closing(DbApi(pymysql.connect, mysql)) as client:
        assert (mysql.run(handler).outcome, mysql.ids()) == ("failed", [])


def test_a_block_refuses_a_commit_a_mark_a_lone_checkpoint_and_another_block(client):
    def handler(run):
        connection = client.connection
        for misuse in [
            lambda: taskbell.commit(connection),
            lambda: run.complete(connection),
            lambda: run.checkpoint(1, connection=connection),
            lambda: run.checkpoint(1),
            lambda: run.transaction(connection, checkpoint=1).__enter__(),
        ]:
            with pytest.raises(RuntimeError, match=r"run\.transaction"):
                write_and(run, misuse)
        run.checkpoint("outside")
        write_and(run, lambda: None)

    def write_and(run, action):
        with run.transaction(client.connection):
            client.execute(insert("a"))
            action()

    client.app.succeed(handler)
    assert client.app.ids() == ["a"]


@pytest.mark.parametrize(
    "client",
    ["pymysql", "mysqlclient-dict", "connector", "psycopg-dict-raw", "psycopg2-dict"],
    indirect=True,
)
def test_a_driver_cannot_commit_inside_a_block(client):
    def handler(run):
        with run.transaction(client.connection):
            client.execute(insert("early"))
            client.connection.commit()

    assert "do not commit" in client.app.run(handler).error
    client.execute(insert("later"))
    client.connection.commit()
    assert client.app.ids() == ["later"]


@pytest.mark.parametrize("client", ["sqlite3"], indirect=True)
def test_a_commit_that_sqlite3_lets_through_is_not_retried(client, taskbell_kit):
    worker = Worker()

    @worker.handler("job")
    def handler(run):
        with run.transaction(client.connection), client.connection:
            client.execute(insert("early"))

    assert taskbell_kit.run(worker, "job").outcome == "gave_up"


@pytest.mark.parametrize("client", ["pymysql", "psycopg-dict-raw"], indirect=True)
def test_an_attempt_cannot_commit_the_block_of_another(client):
    others = []

    def other(run):
        with suppress(RuntimeError), run.transaction(client.connection):
            pass

    def handler(run):
        with run.transaction(client.connection):
            client.execute(insert("a"))
            others.append(client.app.run(other))
            raise ZeroDivisionError

    client.app.run(handler)
    assert (others[0].outcome, client.app.ids()) == ("failed", [])
