"""Flows in the test kit, and the rules for steps that the client checks by itself."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass

import pytest

import taskbell
from taskbell import GiveUp, StepUnknown, Suspended, Task


@dataclass
class Answer:
    cents: int


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE ledger (cents integer)")
        yield connection


@pytest.fixture
def flow_of(taskbell_kit):
    def flow_of(handler):
        worker = taskbell.Worker()
        worker.handler("refund")(handler)
        return taskbell_kit.flow(worker, Task("refund", id="refund-7"))

    return flow_of


def never(key):
    pytest.fail("the work was called")


def test_a_flow_runs_across_attempts(taskbell_kit, flow_of, connection):
    keys = []

    def refund(run):
        def book(key):
            connection.execute("INSERT INTO ledger VALUES (?)", [answer.cents])
            taskbell.signal(connection, "order-7", "refunded", answer)

        run.step_once("call", keys.append)
        answer = run.wait_for_signal("bank", "24h", as_type=Answer)
        run.delay("cool off", "1h")
        run.step("book", book, connection=connection)
        run.set_result([run.attempt, run.wait_for_signal("thanks", "1h")])

    flow = flow_of(refund)
    assert [flow.run().waiting_for for _ in range(2)] == ["bank", "bank"]
    with pytest.raises(AssertionError, match="waits for the signal 'bank'"):
        flow.skip_delay()
    taskbell.signal(connection, "refund-7", "bank", Answer(1250))
    finished = flow.run()
    assert (finished.outcome, finished.waiting_for) == ("suspended", "cool off")
    assert (finished.steps, finished.lines) == ({"call": None, "bank": {"cents": 1250}}, [])
    flow.skip_delay()
    assert flow.run().waiting_for == "thanks"
    with pytest.raises(TimeoutError):
        taskbell.wait_for_result(connection, "refund-7", 0)
    flow.time_out()
    assert flow.run().result == taskbell.wait_for_result(connection, "refund-7", 0) == [5, None]
    assert (len(keys), list(connection.execute("SELECT * FROM ledger"))) == (1, [(1250,)])
    assert taskbell_kit.assert_signalled("order-7", "refunded", Answer(1250)).data["cents"] == 1250
    with pytest.raises(AssertionError, match="found 0 among:\n.*refund-7"):
        taskbell_kit.assert_signalled("order-7", "refunded", Answer(1))


def test_a_lost_attempt_stores_nothing_and_the_key_stays(flow_of, connection):
    keys = []

    def book(key):
        keys.append(key)
        connection.execute("INSERT INTO ledger VALUES (1)")

    flow = flow_of(lambda run: run.step("book", book, connection=connection))
    lost = flow.run(lost=True)
    assert (lost.outcome, lost.steps, flow.run().steps) == ("lost", {}, {"book": None})
    assert (keys[0], list(connection.execute("SELECT * FROM ledger"))) == (keys[1], [(1,)])


def test_a_lost_attempt_makes_no_call(flow_of):
    finished = flow_of(lambda run: run.step_once("call", never)).run(lost=True)
    assert (finished.outcome, finished.steps) == ("lost", {})


def test_an_async_flow_takes_an_early_signal_and_keeps_its_checkpoint(flow_of):
    async def refund(run):
        await run.acheckpoint((run.last_checkpoint or 0) + 1)
        with suppress(StepUnknown):
            await run.astep_once("call", lambda key: 1 / 0)
        run.set_result([run.last_checkpoint, await run.await_for_signal("bank", "1h")])

    flow = flow_of(refund)
    flow.signal("bank")
    assert flow.run(lost=True).outcome == "lost"
    assert asyncio.run(flow.arun()).outcome == "failed"
    assert flow.run().result == [1, {}]


def test_an_unknown_call_gives_up_unless_it_is_caught(flow_of):
    flow = flow_of(lambda run: run.step_once("call", lambda key: 1 / 0))
    assert flow.run().outcome == "failed"
    finished = flow.run()
    assert (finished.outcome, finished.error.name) == ("gave_up", "call")


def in_block(run, connection):
    with run.transaction(connection):
        run.delay("a", 1)


def beside(run, connection):
    async def both():
        await asyncio.gather(run.astep("b", lambda key: asyncio.sleep(0)), run.astep("a", never))

    return both()


def with_block(run, connection):
    run.step("a", lambda key: run.transaction(connection).__enter__(), connection=connection)


def too_many(run, connection):
    for number in range(1000):
        run.step(str(number), str)
    run.step("a", never)


def nested(depth):
    return [nested(depth - 1)] if depth else 0


MISTAKES = {
    "used the name": lambda run, _: [run.delay("a", 0), run.step("a", never)],
    "inside or beside the step `b`": beside,
    "inside run.transaction": in_block,
    "a checkpoint": lambda run, _: run.step("a", lambda key: run.checkpoint(1)),
    "a completion": lambda run, c: run.step("a", lambda key: run.complete(c), connection=c),
    "beside it": with_block,
    "at most 1,000": too_many,
    "deeper than 100": lambda run, _: run.step("a", lambda key: nested(101)),
    "JSON": lambda run, _: run.step("a", lambda key: float("nan")),
    "value.cents": lambda run, _: run.step("a", lambda key: {"cents": "x"}, as_type=Answer),
    "astep": lambda run, _: run.step_once("a", asyncio.sleep),
    "timeout": lambda run, _: run.wait_for_signal("a", -1),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_gives_up_and_names_the_step(flow_of, connection, cause):
    finished = flow_of(lambda run: MISTAKES[cause](run, connection)).run()
    assert (finished.outcome, str(finished.error)[:10]) == ("gave_up", "step `a`: ")
    assert cause in str(finished.error)


@pytest.mark.parametrize("name", ["", " a", "a\u3000", "a\nb", "\x85", "x" * 129, "\ud83d", 7])
def test_a_bad_name_gives_up(flow_of, name):
    error = flow_of(lambda run: run.step(name, never)).run().error
    assert isinstance(error, GiveUp) and "`: name: " in str(error)


def test_a_name_is_used_up_by_failed_work(flow_of):
    def refund(run):
        with suppress(ZeroDivisionError):
            run.step("a", lambda key: 1 / 0)
        run.step("a", never)

    assert flow_of(refund).run().outcome == "gave_up"


def test_nothing_is_accepted_after_a_swallowed_suspension(flow_of, connection):
    def refund(run):
        for call in [
            lambda: run.delay("a", 1),
            lambda: run.step("b", never),
            lambda: run.checkpoint(1),
            lambda: run.complete(connection),
        ]:
            with pytest.raises(Suspended):
                call()

    finished = flow_of(refund).run()
    assert (finished.outcome, finished.completed, finished.checkpoints) == ("suspended", False, [])
