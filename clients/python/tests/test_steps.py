"""Durable steps, in a transaction of each driver and framework or through the server."""

import asyncio
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.db import connection as django_connection
from django.db import transaction
from sqlalchemy import text
from sqlalchemy.orm import Session
from support.apps import TIMEOUT, TOKEN, wait_for
from support.clients import Alchemy, connect, insert

import taskbell
from taskbell import Cancelled, GiveUp, Snooze, StepUnknown

TWO_ATTEMPTS = ["snoozed", "succeeded"]
# In seconds. A run starts with a lease of 7.5.
WITHIN_LEASE = 6


@dataclass
class Receipt:
    amount: Decimal


def never(key):
    raise AssertionError("the work was called")


def start_again(run):
    if run.attempt == 1:
        raise Snooze(0)


def stored(app, id):
    return sorted({name for (name,) in app.sql(f"SELECT name FROM TaskStep WHERE taskId = '{id}'")})


def take_run(app, run):
    """Changes the fencing token as a takeover does, before the worker can learn of it."""
    app.sql(f"UPDATE TaskRun SET token = token + 1000000 WHERE taskId = '{run.task_id}'")


def test_writes_and_value_commit_together_and_once(client):
    def write(id, value=None):
        return lambda key: (client.execute(insert(id)), value)[1]

    def fail(key):
        client.execute(insert("undone"))
        raise ZeroDivisionError

    def handler(run):
        connection = client.connection
        with suppress(ZeroDivisionError):
            run.step("fails", fail, connection=connection)
        with pytest.raises(GiveUp, match="^step `not JSON`: value"):
            run.step("not JSON", write("refused", object()), connection=connection)
        work = write(f"a{run.attempt}", ("it's 100% 🔔", run.attempt))
        assert run.step("a", work, connection=connection) == ["it's 100% 🔔", 1]
        assert run.step_once("b", write(f"b{run.attempt}"), connection=connection) is None
        assert client.app.ids() == ["a1", "b1"]
        assert stored(client.app, run.task_id) == ["a", "b"]
        start_again(run)

    assert client.app.outcomes(client.app.start(handler)) == TWO_ATTEMPTS


@pytest.mark.parametrize("call", ["step", "step_once"])
def test_earlier_writes_commit_with_the_first_attempts_step(client, call):
    def handler(run):
        client.execute(insert(f"before{run.attempt}"))
        getattr(run, call)("a", lambda key: None, connection=client.connection)
        start_again(run)
        with run.transaction(client.connection):
            pass

    assert client.app.outcomes(client.app.start(handler)) == TWO_ATTEMPTS
    # A client with blocks has committed each write at once.
    assert client.app.ids() == ["before1", "before2"][: 1 + client.has_blocks]


def test_a_step_commits_nothing_once_the_run_is_taken(client):
    seen = []

    def handler(run):
        take_run(client.app, run)
        try:
            run.step(
                "a", lambda key: client.execute(insert("a")) and 1, connection=client.connection
            )
        except Cancelled as error:
            with client.atomic():
                pass
            seen.append(error.reason)

    id = client.app.start(handler)
    assert wait_for(lambda: seen) == ["lost"]
    assert (client.app.ids(), stored(client.app, id)) == ([], [])


@pytest.mark.parametrize("call", ["step", "step_once"])
def test_a_step_through_the_server_is_refused_as_soon_as_the_run_is_taken(mysql, call):
    seen = []

    def handler(run):
        try:
            getattr(run, call)("a", lambda key: take_run(mysql, run))
        except Cancelled as error:
            seen.append((error.reason, time.monotonic()))

    started, id = time.monotonic(), mysql.start(handler)
    [(reason, ended)] = wait_for(lambda: seen)
    assert (reason, ended - started < WITHIN_LEASE) == ("lost", True)
    assert not mysql.sql(f"SELECT 1 FROM TaskStep WHERE taskId = '{id}' AND state = 'done'")


@pytest.mark.parametrize("then", ["return", "complete", "checkpoint", "step", "server"])
@pytest.mark.parametrize("first", ["step", "checkpoint", "server"])
def test_an_attempt_starts_again_if_the_database_has_lost_a_commit(mysql, first, then):
    def save(run, connection, how, name):
        def write(key=None):
            return connection.cursor().execute(insert(name))

        if how == "step":
            run.step(name, write, connection=connection)
        elif how == "server":
            run.step(name, lambda key: None)
        elif how != "return":
            options = {"checkpoint": name} if how == "checkpoint" else {}
            with run.transaction(connection, **options):
                write()

    def handler(run):
        with closing(mysql.connect()) as connection:
            save(run, connection, first, "a")
            if run.attempt == 1:
                # What a failover to a replica that lags would leave.
                mysql.sql("DELETE FROM TaskStep")
                mysql.sql("DELETE FROM effect")
                mysql.sql("UPDATE TaskRun SET commits = 0, stepsId = NULL, checkpoint = NULL")
            save(run, connection, then, "b")

    assert mysql.outcomes(mysql.start(handler)) == ["lost", "succeeded"]
    ways = {"a": first, "b": then}
    assert mysql.ids() == [name for name in ways if ways[name] not in ("return", "server")]


def test_the_writes_are_undone_if_the_value_cannot_be_inserted(sqlite):
    def handler(run):
        with closing(sqlite.connect()) as connection:
            connection.execute(
                "CREATE TEMP TRIGGER refuse BEFORE INSERT ON TaskStep "
                "BEGIN SELECT RAISE(ABORT, 'no room'); END"
            )
            with suppress(Exception):
                run.step(
                    "a", lambda key: connection.execute(insert("a")).rowcount, connection=connection
                )
            connection.commit()

    ended = sqlite.run(handler)
    assert (ended.outcome, "no room" in ended.error, sqlite.ids()) == ("failed", True, [])


def test_async_steps(async_client):
    app = async_client.app

    async def handler(run):
        async def write(id, error=None):
            await connection.execute(text(insert(id)))
            if error:
                raise error
            return Receipt(Decimal(run.attempt))

        async with async_client.connect() as connection:
            options = {"connection": connection, "as_type": Receipt}
            with suppress(ZeroDivisionError):
                await run.astep("fails", lambda key: write("undone", ZeroDivisionError), **options)
            await write(f"before{run.attempt}")
            receipt = await run.astep("a", lambda key: write(f"a{run.attempt}"), **options)
            assert receipt == Receipt(Decimal(1))
            with pytest.raises(ZeroDivisionError if run.attempt == 1 else StepUnknown):
                await run.astep_once("b", lambda key: write("b", ZeroDivisionError), **options)
            assert await run.astep_once("c", lambda key: asyncio.sleep(0, run.attempt)) == 1
            await connection.commit()
        start_again(run)

    assert app.outcomes(app.start(handler)) == TWO_ATTEMPTS
    assert app.ids() == ["a1", "before1"]


def test_values_come_back_exactly_and_in_several_pages(mysql):
    values = [
        10**30,
        0.1 + 0.2,
        {"b": 1, "a": "\0"},
        *[f"{n:02}" + "x" * 65_531 for n in range(20)],
    ]

    def handler(run):
        for number, value in enumerate(values):
            work = never if run.attempt > 1 else lambda key, value=value: value
            assert repr(run.step(str(number), work)) == repr(value)
        start_again(run)

    assert mysql.outcomes(mysql.start(handler)) == TWO_ATTEMPTS


def test_the_start_is_committed_before_the_call(client):
    def handler(run):
        work = lambda key: stored(client.app, run.task_id)  # noqa: E731
        assert run.step_once("a", work, connection=client.connection) == ["a"]
        assert run.step_once("b", work) == ["a", "b"]

    client.app.succeed(handler)


def test_a_start_that_cannot_commit_makes_no_call(mysql):
    def handler(run):
        with client.connection.begin() as outer, Session(client.connection) as session:
            with pytest.raises(GiveUp, match="^step `a`: its start has not committed"):
                run.step_once("a", never, connection=session)
            outer.rollback()
        with pytest.raises(GiveUp, match="^step `b`: .* atomic"), transaction.atomic():
            run.step_once("b", never, connection=django_connection)

    with closing(Alchemy("mysql+pymysql", connect, mysql)) as client:
        mysql.succeed(handler)


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_call_that_ends_during_a_shutdown_keeps_its_value(mysql, in_transaction):
    worker = taskbell.Worker(mysql.server, app="mysql", token=TOKEN, shutdown_grace=0)
    seen, is_calling = [], threading.Event()

    def call(run):
        is_calling.set()
        return wait_for(lambda: run.cancelled) and "paid"

    @worker.handler("pay")
    def pay(run):
        with closing(mysql.connect()) as connection:
            given = connection if in_transaction else None
            seen.append(run.step_once("bank", lambda key: call(run), connection=given))
        seen.append(run.step("next", lambda key: "started"))

    with mysql.working(mysql.server, worker), closing(mysql.connect()) as connection:
        id = taskbell.schedule(connection, "pay").id
        assert is_calling.wait(TIMEOUT)
    assert (seen, stored(mysql, id)) == (["paid"], ["bank"])
