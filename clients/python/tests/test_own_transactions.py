"""A mark in a handler's own transaction commits all of its writes, and no others."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context

import pytest
from mysql import connector
from sqlalchemy.orm import Session
from support.clients import ON_MYSQL, Alchemy, DbApi, Effect, insert, lose_a_deadlock
from support.locks import LOCKS, holder

DRIVERS = [name for name in ON_MYSQL if not name.startswith(("sqlalchemy", "django"))]
DRIVERS += ["psycopg-dict-raw", "psycopg2-dict"]
PLAIN = ["pymysql", "psycopg-dict-raw"]


@pytest.mark.parametrize("client", ON_MYSQL, indirect=True)
@pytest.mark.parametrize("in_read", [False, True])
def test_a_mark_is_refused_after_an_ignored_deadlock(client, in_read):
    def handler(run):
        with client.atomic():
            client.execute(insert("a"))
            lose_a_deadlock(client, in_read)
            client.execute(insert("b"))
            run.complete(client.connection)

    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert "earlier writes are lost" in ended.error


@pytest.mark.parametrize("client", ON_MYSQL, indirect=True)
def test_a_transaction_can_be_repeated_after_a_deadlock_and_a_rollback(client):
    def handler(run):
        with suppress(ZeroDivisionError), client.atomic():
            client.execute(insert("a"))
            lose_a_deadlock(client)
            raise ZeroDivisionError
        with client.atomic():
            client.execute(insert("a"))
            with pytest.raises(Exception, match="Duplicate"):
                client.execute(insert("a"))
            run.complete(client.connection)

    client.app.succeed(handler)
    assert client.app.ids() == ["a"]


@pytest.mark.parametrize("client", ["pymysql", "connector"], indirect=True)
def test_a_mark_is_refused_after_a_reconnect(client):
    def handler(run):
        client.execute(insert("a"))
        client.app.sql(f"KILL CONNECTION {int(holder(client.app, run))}")
        with pytest.raises(Exception, match="20(06|13|55)|1927|not available"):
            client.execute(insert("b"))
        getattr(client.connection, "reconnect", client.connection.connect)()
        client.execute(insert("b"))
        run.complete(client.connection)
        client.connection.commit()

    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert "earlier writes are lost" in ended.error


@pytest.mark.parametrize("client", DRIVERS, indirect=True)
def test_the_next_attempt_does_not_commit_the_writes_of_a_failed_one(client):
    def fail(run):
        client.execute(insert("failed"))
        raise ZeroDivisionError

    def succeed(run):
        client.execute(insert("a"))
        run.complete(client.connection)
        client.connection.commit()

    assert client.app.run(fail).outcome == "failed"
    assert client.scalar(LOCKS[client.app.engine]) == 0
    client.app.succeed(succeed)
    assert client.app.ids() == ["a"]


def test_a_kept_session_does_not_lose_the_write_that_a_failed_attempt_flushed(mysql):
    def handler(run):
        session = client.connection
        kept.append(session.get(Effect, "a") or kept[0])
        kept[0].id = "b"
        session.flush()
        if len(kept) == 1:
            raise ZeroDivisionError
        session.commit()

    kept = []
    mysql.sql(insert("a"))
    with closing(Alchemy("mysql+pymysql", Session, mysql)) as client:
        assert mysql.run(handler).outcome == "failed"
        mysql.succeed(handler)
    assert mysql.ids() == ["b"]


@pytest.mark.parametrize("client", [*PLAIN, "django", "django-postgres"], indirect=True)
def test_a_mark_leaves_the_apps_savepoints_as_they_are(client):
    def handler(run):
        client.execute("TRUNCATE effect")
        with client.atomic():
            client.execute(insert("a"))
            client.execute("SAVEPOINT own")
            client.execute(insert("undone"))
            run.checkpoint(1, connection=client.connection)
            client.execute("ROLLBACK TO own")
            client.execute(insert("b"))
            run.complete(client.connection)
            client.execute("RELEASE SAVEPOINT own")

    client.app.succeed(handler)
    assert client.app.ids() == ["a", "b"]


@pytest.mark.parametrize("client", ["pymysql"], indirect=True)
def test_a_procedure_that_commits_is_not_called_again(client):
    def handler(run):
        client.connection.cursor().callproc("settle")
        run.complete(client.connection)

    client.app.sql(f"CREATE PROCEDURE settle() BEGIN {insert('a')}; COMMIT; END")
    assert (client.app.run(handler).outcome, client.app.ids()) == ("gave_up", ["a"])


def test_writes_in_autocommit_get_no_statement_between_them(mysql):
    def handler(run):
        cursor = client.connection.cursor()
        cursor.execute("INSERT INTO effect VALUES ('a'), ('b')")
        cursor.execute("INSERT INTO effect VALUES (ROW_COUNT())")

    with closing(DbApi(connector.connect, mysql, autocommit=True)) as client:
        mysql.succeed(handler)
    assert mysql.ids() == ["2", "a", "b"]


@pytest.mark.parametrize("client", PLAIN, indirect=True)
def test_a_bad_checkpoint_leaves_the_transaction_usable(client):
    def handler(run):
        client.execute(insert("a"))
        with pytest.raises(TypeError):
            run.checkpoint(object(), connection=client.connection)
        with pytest.raises(TypeError), run.transaction(client.connection, checkpoint=object()):
            client.execute(insert("never"))
        run.complete(client.connection)
        client.connection.commit()

    client.app.succeed(handler)
    assert client.app.ids() == ["a"]


@pytest.mark.parametrize("client", PLAIN, indirect=True)
def test_attempts_that_share_a_transaction_both_commit_nothing(client):
    others = []

    def finish(run):
        client.execute(insert(run.task_id))
        run.complete(client.connection)
        client.connection.commit()

    def handler(run):
        client.execute(insert("a"))
        others.append(client.app.run(finish))
        finish(run)

    for ended in [client.app.run(handler), *others]:
        assert "give each attempt its own connection" in ended.error
    assert client.app.ids() == []


@pytest.mark.parametrize("client", PLAIN, indirect=True)
def test_another_thread_needs_a_block_or_the_handlers_context(client):
    def mark(run, id):
        client.execute(insert(id))
        run.checkpoint(id, connection=client.connection)
        client.connection.commit()

    def in_block(run):
        with run.transaction(client.connection):
            client.execute(insert("block"))
            assert holder(client.app, run)
        assert holder(client.app, run) is None

    def handler(run):
        with ThreadPoolExecutor(1) as thread:
            with pytest.raises(RuntimeError, match="not linked to the run"):
                thread.submit(mark, run, "unlinked").result()
            thread.submit(copy_context().run, mark, run, "linked").result()
            thread.submit(in_block, run).result()

    client.app.succeed(handler)
    assert client.app.ids() == ["block", "linked"]
