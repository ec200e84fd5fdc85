"""On PostgreSQL a failed statement aborts its transaction, and COMMIT then reports no error."""

from contextlib import closing, suppress

import psycopg
import pytest
from sqlalchemy import text
from support.clients import ASYNC_ON_POSTGRES, ON_POSTGRES, DbApi, insert

import taskbell

ABORTED = "a failed statement has aborted the transaction"
on_postgres = pytest.mark.parametrize("client", ON_POSTGRES, indirect=True)


def swallow_an_error(client):
    with pytest.raises(Exception, match="division by zero"):
        client.execute("UPDATE effect SET id = 1 / 0")


@on_postgres
@pytest.mark.parametrize("way", ["block", "step", "mark after", "mark before", "no mark"])
def test_a_handler_that_swallows_an_error_has_failed(client, way):
    def work(run):
        client.execute(insert("a"))
        if way == "mark before":
            run.complete(client.connection)
        swallow_an_error(client)
        if way == "mark after":
            run.complete(client.connection)

    def handler(run):
        if way == "step":
            run.step("a", lambda key: work(run), connection=client.connection)
            return
        with run.transaction(client.connection) if way == "block" else client.atomic():
            work(run)

    ended = client.app.run(handler)
    assert (ended.outcome, client.app.ids()) == ("failed", [])
    assert ABORTED in ended.error


@pytest.mark.parametrize("client", ["psycopg-dict-raw", "psycopg2-dict"], indirect=True)
def test_a_drivers_own_commit_raises_only_if_it_loses_writes(client):
    def handler(run):
        swallow_an_error(client)
        client.connection.commit()
        client.execute(insert("lost"))
        swallow_an_error(client)
        with pytest.raises(client.connection.InternalError, match=ABORTED):
            client.connection.commit()
        client.execute(insert("a"))
        client.execute("SAVEPOINT own")
        swallow_an_error(client)
        client.execute("ROLLBACK TO own")
        client.connection.commit()

    client.app.succeed(handler)
    assert client.app.ids() == ["a"]


@pytest.mark.parametrize("async_client", ASYNC_ON_POSTGRES, indirect=True)
@pytest.mark.parametrize("in_block", [False, True])
def test_an_async_handler_that_swallows_an_error_has_failed(async_client, in_block):
    async def work(connection):
        for _ in range(2):
            with suppress(Exception):
                await connection.execute(text(insert("a")))

    async def handler(run):
        async with async_client.connect() as connection:
            if in_block:
                async with run.transaction(connection):
                    await work(connection)
            else:
                await work(connection)
                await connection.commit()

    ended = async_client.app.run(handler)
    assert (ended.outcome, async_client.app.ids()) == ("failed", [])
    assert ABORTED in ended.error


@on_postgres
def test_work_goes_on_after_steps_whose_statements_failed(client):
    def fails(key):
        client.execute(insert("undone"))
        client.execute(insert("before"))

    def swallows(key):
        client.execute(insert("undone"))
        swallow_an_error(client)

    def handler(run):
        client.execute(insert("before"))
        for work, error in [(fails, "duplicate key"), (swallows, ABORTED)]:
            with pytest.raises(Exception, match=error):
                run.step(work.__name__, work, connection=client.connection)
        with run.transaction(client.connection):
            client.execute(insert("later"))

    client.app.succeed(handler)
    assert client.app.ids() == ["before", "later"]


@pytest.mark.parametrize("async_client", ASYNC_ON_POSTGRES, indirect=True)
def test_async_work_goes_on_after_a_step_that_swallowed_an_error(async_client):
    async def handler(run):
        async def swallows(key):
            with suppress(Exception):
                await connection.execute(text(insert("before")))

        async with async_client.connect() as connection:
            await connection.execute(text(insert("before")))
            with pytest.raises(RuntimeError, match=ABORTED):
                await run.astep("swallows", swallows, connection=connection)
            await run.astep("next", lambda key: None, connection=connection)

    async_client.app.succeed(handler)
    assert async_client.app.ids() == ["before"]


@pytest.mark.parametrize("client", ["psycopg-dict-raw"], indirect=True)
def test_a_step_in_an_aborted_transaction_has_lost_the_earlier_writes(client):
    def handler(run):
        client.execute(insert("before"))
        swallow_an_error(client)
        with suppress(Exception):
            run.step("a", lambda key: None, connection=client.connection)
        with run.transaction(client.connection):
            pass

    ended = client.app.run(handler)
    assert (ended.outcome, "rolled back the writes before it" in ended.error) == ("failed", True)


def test_commit_does_not_hide_that_a_task_was_not_saved(postgres):
    with closing(DbApi(psycopg.connect, postgres)) as client:
        taskbell.schedule(client.connection, "mail")
        swallow_an_error(client)
        with pytest.raises(RuntimeError, match=ABORTED):
            taskbell.commit(client.connection)
        assert client.scalar("SELECT COUNT(*) FROM Task") == 0
