"""What a handler does inside `run.transaction` cannot separate its writes from its mark."""

import threading
from contextlib import closing, suppress

import pymysql
import pytest
from support.apps import mysql_connection
from support.clients import CLIENTS, DbApi, insert

import taskbell
from taskbell import Worker

DEADLOCK = "1213"


def lose_a_deadlock(client):
    """MySQL rolls back the transaction that has written less. The client must have written `a`."""
    with closing(mysql_connection(database=client.app.database)) as rival:
        cursor = rival.cursor()
        cursor.executemany("INSERT INTO effect VALUES (%s)", [[f"rival{n}"] for n in range(50)])
        # Whichever of the two waits last closes the cycle.
        thread = threading.Thread(target=cursor.execute, args=[insert("a")])
        thread.start()
        with pytest.raises(Exception, match=DEADLOCK):
            client.execute(insert("rival0"))
        thread.join()
        rival.rollback()


def ignore_a_deadlock(client):
    def handler(run):
        with run.transaction(client.connection):
            client.execute(insert("a"))
            lose_a_deadlock(client)
            client.execute(insert("b"))

    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert "transaction ended" in ended.error


@pytest.mark.parametrize(
    "client", [name for name, (engine, _) in CLIENTS.items() if engine == "mysql"], indirect=True
)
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


@pytest.mark.parametrize("client", ["pymysql", "mysqlclient-dict", "connector"], indirect=True)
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


@pytest.mark.parametrize("client", ["pymysql"], indirect=True)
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
