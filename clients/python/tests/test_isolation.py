"""Scheduling and marks at each of PostgreSQL's isolation levels."""

import asyncio
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text
from support.apps import postgres_connection
from support.clients import ASYNC_ON_POSTGRES, ON_POSTGRES, DbApi, insert

import taskbell
from taskbell import Task

FIXED_SNAPSHOT = ["REPEATABLE READ", "SERIALIZABLE"]


def take_snapshot(client, level):
    client.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
    client.execute(insert("kept"))


def tasks(ids):
    return [Task("mail", id=id, after="1h") for id in ids]


@pytest.mark.parametrize("client", ON_POSTGRES, indirect=True)
@pytest.mark.parametrize("level", ["READ COMMITTED", *FIXED_SNAPSHOT])
def test_a_taken_id_leaves_the_transaction_usable(client, level):
    app = client.app
    taskbell.schedule_many(app.connection, tasks(["old"]))
    with client.atomic():
        take_snapshot(client, level)
        taskbell.schedule_many(app.connection, tasks(["new"]))
        for id in ("old", "new"):
            assert taskbell.schedule(client.connection, "other", id=id) == (id, False)
        saved = taskbell.schedule_many(client.connection, tasks(["a", "new", "old", "b"]))
        assert [each.created for each in saved] == [True, False, False, True]
    assert (app.ids("Task"), app.ids()) == (["a", "b", "new", "old"], ["kept"])


@pytest.mark.parametrize("async_client", ASYNC_ON_POSTGRES, indirect=True)
def test_an_id_that_the_snapshot_lacks_is_taken_for_async_calls(async_client):
    async def main():
        async with async_client.connect() as connection:
            await connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            await connection.execute(text(insert("kept")))
            taskbell.schedule_many(async_client.app.connection, tasks("a"))
            saved = await taskbell.aschedule_many(connection, tasks("ab"))
            await connection.commit()
            return saved

    assert asyncio.run(main()) == [("a", False), ("b", True)]
    assert async_client.app.ids() == ["kept"]


def test_a_real_conflict_is_not_reported_as_a_taken_id(postgres):
    first, second = DbApi(psycopg.connect, postgres), DbApi(psycopg.connect, postgres)
    with closing(first), closing(second):
        for client in (first, second):
            client.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
            client.scalar("SELECT COUNT(*) FROM Task")
        taskbell.schedule_many(first.connection, tasks("a"))
        first.connection.commit()
        with pytest.raises(psycopg.errors.SerializationFailure):
            taskbell.schedule_many(second.connection, tasks("b"))


@pytest.mark.parametrize("client", ["psycopg2-dict", "django-postgres"], indirect=True)
def test_an_edit_of_a_task_that_has_changed_since_the_snapshot_undoes_only_itself(client):
    app, connection = client.app, client.connection
    taskbell.schedule_many(app.connection, tasks("a"))
    with client.atomic():
        take_snapshot(client, "REPEATABLE READ")
        taskbell.pause(app.connection, "a")
        for edit in [
            lambda: taskbell.resume(connection, "a"),
            lambda: taskbell.delete(connection, "a"),
            lambda: taskbell.schedule(connection, "mail", id="a", debounce=1, max_wait=1),
        ]:
            with pytest.raises(Exception, match="could not serialize"):
                edit()
    assert (app.sql("SELECT status FROM Task"), app.ids()) == ([(2,)], ["kept"])


@pytest.mark.parametrize("level", FIXED_SNAPSHOT)
def test_a_mark_after_a_renewal_names_the_isolation_level(postgres, level):
    def handler(run):
        with postgres_connection(postgres.database) as connection:
            connection.isolation_level = psycopg.IsolationLevel[level.replace(" ", "_")]
            with run.transaction(connection):
                connection.execute(insert("a"))
                postgres.sql("UPDATE TaskRun SET wakeAt = wakeAt + interval '1 second'")

    ended = postgres.run(handler)
    assert (ended.outcome, postgres.ids()) == ("failed", [])
    assert "lease was renewed" in ended.error
    assert "use READ COMMITTED" in ended.error


def test_a_delay_counts_from_the_call_and_not_from_the_transactions_start(postgres):
    with postgres_connection(postgres.database) as connection:
        connection.execute("SELECT pg_sleep(0.01)")
        taskbell.schedule_many(connection, tasks("a"))
        query = "SELECT nextTriggerTime >= now() + interval '3600.009 seconds' FROM Task"
        assert connection.execute(query).fetchall() == [(True,)]
