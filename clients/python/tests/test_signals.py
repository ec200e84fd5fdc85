"""Delays, signals and waiting for a result, with each driver and framework."""

import asyncio
import sqlite3
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass

import pytest
from support.apps import TIMEOUT, mysql_connection, wait_for
from support.clients import insert

import taskbell
from taskbell import GiveUp, NoSuchTask, TaskFailed, WrongDatabase


@dataclass
class Answer:
    text: str


def echo(run):
    run.set_result(run.wait_for_signal("bank", "1h", as_type=Answer))


def test_a_committed_signal_resumes_the_run_and_its_result_is_read(client):
    app, connection = client.app, client.connection
    id = app.start(echo)
    wait_for(lambda: app.history(id))
    with suppress(ZeroDivisionError), client.atomic():
        taskbell.signal(connection, id, "bank", Answer("undone"))
        raise ZeroDivisionError
    with pytest.raises(TimeoutError, match=id):
        taskbell.wait_for_result(connection, id, 0.02)
    with client.atomic():
        taskbell.signal(connection, id, "bank", Answer("100% 🔔"))
    assert taskbell.wait_for_result(connection, id, TIMEOUT, as_type=Answer) == Answer("100% 🔔")
    assert app.outcomes(id) == ["suspended", "succeeded"]


def test_waiting_for_a_result_leaves_transactions_alone(client):
    with client.atomic():
        client.execute(insert("a"))
        with pytest.raises(RuntimeError, match="open transaction"):
            taskbell.wait_for_result(client.connection, "missing", 0)
    with pytest.raises(NoSuchTask):
        taskbell.wait_for_result(client.connection, "missing", TIMEOUT)
    with client.atomic():
        client.execute(insert("b"))
    assert client.app.ids() == ["a", "b"]


def test_a_result_is_read_in_each_transaction_mode_of_sqlite3(sqlite):
    id = sqlite.start(lambda run: run.set_result(7))
    modes = [{"autocommit": True}, {"autocommit": False}] if sys.version_info >= (3, 12) else []
    for mode in [{"isolation_level": None}, *modes]:
        with closing(sqlite3.connect(sqlite.database, timeout=TIMEOUT, **mode)) as connection:
            assert taskbell.wait_for_result(connection, id, TIMEOUT) == 7
            if not connection.in_transaction:
                connection.execute("BEGIN")
            connection.execute(insert("undone"))
            with pytest.raises(RuntimeError, match="open transaction"):
                taskbell.wait_for_result(connection, id, 0)


def test_async_forms(async_client):
    app = async_client.app

    async def handler(run):
        await run.adelay("now", 0)
        run.set_result(await run.await_for_signal("bank", "1h"))

    async def main():
        async with async_client.connect() as connection:
            await taskbell.asignal(connection, id, "bank")
            await connection.commit()
            return await taskbell.await_for_result(connection, id, TIMEOUT)

    id = app.start(handler)
    wait_for(lambda: app.history(id))
    assert asyncio.run(main()) == {}
    assert app.outcomes(id)[-2:] == ["suspended", "succeeded"]


def test_a_delay_and_a_timeout_last_their_time(mysql):
    def handler(run):
        start = run.step("start", lambda key: time.time())
        run.delay("nap", 0.3)
        assert run.wait_for_signal("bank", "300ms") is None
        assert time.time() - start > 0.59

    assert mysql.outcomes(mysql.start(handler))[-2:] == ["suspended", "succeeded"]


def test_a_signal_that_is_not_json_fails_the_run(mysql):
    id = mysql.start(echo)
    wait_for(lambda: mysql.history(id))
    mysql.sql(f"INSERT INTO TaskSignal (taskId, name, data) VALUES ('{id}', 'bank', 'yes')")
    with closing(mysql.connect()) as connection:
        taskbell.signal(connection, id, "other")
        with pytest.raises(TaskFailed, match="failed: step `bank`: "):
            taskbell.wait_for_result(connection, id, TIMEOUT)


def test_the_result_is_that_of_the_latest_round(mysql):
    def handler(run):
        if run.round == 0:
            run.set_result("first")
        if run.round == 2:
            raise GiveUp("no account")

    id = mysql.start(handler)
    with closing(mysql.connect()) as connection:
        for result in ("first", None):
            assert taskbell.wait_for_result(connection, id, TIMEOUT) == result
            taskbell.reschedule(connection, id, after=0)
        with pytest.raises(TaskFailed) as raised:
            taskbell.wait_for_result(connection, id, TIMEOUT)
    assert (raised.value.id, raised.value.error) == (id, "no account")


def test_an_unfit_connection_is_refused_with_the_remedy(mysql):
    with closing(sqlite3.connect(":memory:")) as connection:
        with pytest.raises(WrongDatabase, match="taskbell migrate"):
            taskbell.signal(connection, "a", "bank")
        connection.rollback()
        with pytest.raises(WrongDatabase, match="taskbell migrate"):
            taskbell.wait_for_result(connection, "a", 0)
    narrow = mysql_connection(database=mysql.database, charset="utf8")
    with closing(narrow), pytest.raises(ValueError, match="utf8mb4"):
        taskbell.signal(narrow, "a", "bank", "🔔")
