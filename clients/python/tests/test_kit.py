"""The fixture `taskbell_kit`, on databases that have no Taskbell tables."""

import asyncio
import logging
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta

import pytest
from django.db import connections
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import taskbell
from taskbell import Shard, ShardResult, Task
from taskbell.testing import Kit


@dataclass
class Close:
    order: int


@pytest.fixture
def worker():
    return taskbell.Worker()


@pytest.fixture(params=["sqlite3", "sqlalchemy", "django"])
def database(request, apps):
    """A connection to an empty database, and a function that runs SQL on it."""
    if request.param == "sqlalchemy":
        engine = create_engine("sqlite://")
        request.addfinalizer(engine.dispose)
        connection = Session(engine)
    else:
        is_django = request.param == "django"
        connection = connections["other"] if is_django else sqlite3.connect(":memory:")

    def execute(sql):
        if isinstance(connection, Session):
            return connection.execute(text(sql))
        return connection.cursor().execute(sql)

    execute("CREATE TABLE closed (id integer)")
    yield connection, execute
    execute("DROP TABLE closed")
    connection.close()


def test_scheduled_tasks_are_recorded(taskbell_kit, database):
    connection, _ = database
    taskbell.schedule(connection, "Order.Close", Close(7), id="close-7", after="30m", timeout=5)
    assert not taskbell.schedule(connection, "order.close", id="close-7").created
    taskbell.schedule(connection, "mail", id="mail")
    assert [taskbell.delete(connection, id) for id in ("mail", "other")] == [True, False]

    after = timedelta(minutes=30)
    task = taskbell_kit.assert_scheduled("order.close", {"order": 7}, after=after, timeout="5s")
    assert taskbell_kit.scheduled() == [task]
    assert taskbell_kit.edits == [("delete", "mail"), ("delete", "other")]
    for wrong in [{"data": Close(8)}, {"after": "31m"}, {"timeout": 6}, {"max_rounds": 1}]:
        with pytest.raises(AssertionError, match="found 0 among:\n  'Order.Close'"):
            taskbell_kit.assert_scheduled("order.close", **wrong)


def test_an_ordered_task_is_found_and_runs_in_its_group(taskbell_kit, worker):
    with closing(sqlite3.connect(":memory:")) as connection:
        taskbell.schedule(connection, "callback", group="Acme", mutex="order-7", ordered=True)
        taskbell.schedule(connection, "callback", mutex="order-7")
    worker.handler("callback")(lambda run: run.set_result(run.group))
    task = taskbell_kit.assert_scheduled("callback", ordered=True)
    assert taskbell_kit.run(worker, task).result == "Acme"


def test_a_debounced_save_replaces_the_task(taskbell_kit):
    with closing(sqlite3.connect(":memory:")) as connection:
        for data in (1, 2):
            saved = taskbell.schedule(connection, "index", data, id="a", debounce=5, max_wait=60)
            assert saved.created
    assert taskbell_kit.assert_scheduled("index", debounce="5s").data == 2
    assert taskbell_kit.assert_scheduled("index", max_wait="1m").data == 2
    with pytest.raises(AssertionError, match="found 0"):
        taskbell_kit.assert_scheduled("index", debounce="6s")


def test_nothing_is_recorded_once_the_kit_is_closed():
    with closing(sqlite3.connect(":memory:")) as connection:
        with Kit():
            taskbell.schedule(connection, "mail")
        with pytest.raises(taskbell.WrongDatabase):
            taskbell.schedule(connection, "mail")


def test_a_handlers_transactions_commit_unless_the_run_is_lost(taskbell_kit, worker, database):
    connection, execute = database

    @worker.handler("order.close")
    def close(run):
        with run.transaction(connection, checkpoint=Close(1)):
            execute(f"INSERT INTO closed VALUES ({run.data_as(Close).order})")
        run.log("half")
        logging.getLogger("shop").warning("done")
        run.progress(2, 2)
        run.set_result({"closed": 1})
        with run.transaction(connection):
            taskbell.schedule(connection, "mail")

    assert taskbell_kit.run(worker, "order.close", Close(6), lost=True).outcome == "lost"
    finished = taskbell_kit.run(worker, Task("order.close", Close(7)))
    assert (finished.outcome, finished.completed) == ("succeeded", True)
    assert (finished.result, finished.checkpoints) == ({"closed": 1}, [{"order": 1}])
    assert (finished.lines, finished.progress) == (["half", "WARNING shop: done"], (2, 2))
    assert list(execute("SELECT id FROM closed")) == [(7,)]
    taskbell_kit.assert_scheduled("mail")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(KeyError(), "failed"), (taskbell.GiveUp(), "gave_up"), (taskbell.Snooze(1), "snoozed")],
)
def test_outcomes(taskbell_kit, worker, error, outcome):
    @worker.handler("job")
    def job(run):
        run.checkpoint(run.last_checkpoint + run.shard.index + run.attempt)
        raise error

    fields = {"last_checkpoint": 100, "shard": Shard(10, 20, None), "attempt": 2}
    finished = taskbell_kit.run(worker, "job", **fields)
    assert (finished.outcome, finished.error, finished.checkpoints) == (outcome, error, [112])


def test_async_handlers_and_phases(taskbell_kit, worker):
    @worker.after_round("sum")
    async def total(run, results):
        engine = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(engine) as session, run.transaction(session):
            run.set_result(sum(each.result for each in results if each.succeeded))
        await engine.dispose()

    fields = {"phase": "after", "results": [ShardResult(0, result=5), ShardResult(1, "failed")]}
    assert taskbell_kit.run(worker, "sum", **fields).result == 5
    assert asyncio.run(taskbell_kit.arun(worker, "sum", **fields)).result == 5
    with pytest.raises(LookupError, match="no handler"):
        taskbell_kit.run(worker, "sum")
