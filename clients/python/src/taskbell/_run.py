"""`Run`, the object that a handler receives."""

import asyncio
import builtins
import operator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from ._attempt import Attempt
from ._data import convert, parse_time, to_json
from ._databases import adapt
from ._durations import Duration
from ._errors import Cancelled, GiveUp
from ._marks import COMPLETE, Marks
from ._steps import Steps, Work
from ._transaction import Transaction, run_to_end
from ._values import Json, Seconds, seconds

T = TypeVar("T")

MAX_RESULT_BYTES = 16_384


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    parameter: str | None


@dataclass(frozen=True)
class Parent:
    """The round of a parent (a task in `after`) that this round follows. `round` is None if the
    parent had no round.
    """

    id: str
    round: int | None
    scheduled_at: datetime | None


@dataclass(frozen=True)
class ShardResult:
    """How a shard ended. `result` is what its handler passed to `set_result`, as decoded JSON."""

    shard: int
    outcome: str = "succeeded"
    error: str | None = None
    result: Any = None

    @property
    def succeeded(self) -> bool:
        return self.outcome == "succeeded"


def shard_results(run: "Run") -> list[ShardResult]:
    return [
        ShardResult(each["shard"], each["outcome"], each.get("error"), each.get("result"))
        for each in run._attempt.read_pages("results")
    ]


def _parent(parent: Json) -> Parent:
    time = parent["scheduled_at"]
    return Parent(parent["id"], parent["round"], parse_time(time) if time else None)


class Run:
    """One attempt at one shard of a task's round. Any thread may use it."""

    def __init__(self, message: Json, attempt: Attempt, marks: Marks) -> None:
        shard = message["shard"]
        self.task_id: str = message["task_id"]
        self.type: str = message["type"]
        self.group: str | None = message.get("group")
        self.data: Any = message["data"]
        self.context: Any = message["context"]
        self.round: int = message["round"]
        self.attempt: int = message["attempt"]
        self.shard = Shard(shard["index"], shard["count"], shard.get("parameter"))
        self.scheduled_at: datetime = parse_time(message["scheduled_at"])
        self.parents: list[Parent] = [_parent(parent) for parent in message.get("parents", [])]
        self.origin: str = message["origin"]
        self.fencing_token: int = message["fencing_token"]
        self.traceparent: str | None = message.get("traceparent")
        # The last checkpoint that an earlier attempt saved.
        self.last_checkpoint: Any = message.get("checkpoint")
        # `before` or `after` in a handler before or after the round, and None in a shard.
        self.phase: str | None = message.get("phase")
        self._attempt = attempt
        self._marks = marks
        self._steps = Steps(attempt, marks, message)

    def __repr__(self) -> str:
        place = f"round {self.round}, shard {self.shard.index}, attempt {self.attempt}"
        return f"<Run of {self.task_id!r}, {place}>"

    def data_as(self, kind: "builtins.type[T]") -> T:
        """Returns `data` as a dataclass, by its annotations. Raises `ValueError` on a mismatch."""
        converted: T = convert(self.data, kind, "data")
        return converted

    def log(self, text: object) -> None:
        """Adds text to the run's output in the console and the history. It never blocks."""
        self._attempt.output.write(str(text))

    def progress(self, done: int, total: int = 0) -> None:
        """Reports progress. A `total` of 0 means unknown. It never blocks."""
        if done < 0 or total < 0:
            raise ValueError(f"progress cannot be negative: {done} of {total}")
        self._attempt.output.set_progress(operator.index(done), operator.index(total))

    def set_result(self, value: object) -> None:
        """Keeps up to 16 KiB of JSON for `wait_for_result` and the after-round handler.

        Call it before `complete`.
        """
        try:
            result = to_json("result", value, MAX_RESULT_BYTES)
        except ValueError as error:
            raise GiveUp(str(error)) from None
        self._attempt.result = None if value is None else result

    def transaction(self, connection: object, *, checkpoint: object = COMPLETE) -> Transaction:
        """Commits the writes of a `with` or `async with` block and completes the run, as one.

        With a `checkpoint`, it saves that instead, and the run goes on. It rolls back if the block
        raises, and raises `Cancelled` if the run is no longer this worker's.
        """
        return Transaction(self._marks, connection, checkpoint)

    def complete(self, connection: object) -> None:
        """Completes the run in the open transaction of `connection`. Commit right after it.

        If the run is no longer this worker's, it rolls back and raises `Cancelled`.
        """
        self._marks.mark(adapt(connection), COMPLETE)

    async def acomplete(self, connection: object) -> None:
        """`complete`, for SQLAlchemy's `AsyncConnection` or `AsyncSession`."""
        await run_to_end(connection, self.complete)

    def checkpoint(self, value: object, *, connection: object = None) -> None:
        """Saves up to 64 KiB of JSON as the next attempt's `last_checkpoint`.

        It blocks until the value is saved, and raises `Cancelled` if the run is lost first. With
        a `connection`, it joins that transaction as `complete` does. Inside `transaction`, set the
        block's `checkpoint` instead.
        """
        if connection is None:
            self._marks.checkpoint_alone(value)
        else:
            self._marks.mark(adapt(connection), value)

    async def acheckpoint(self, value: object, *, connection: object = None) -> None:
        """`checkpoint`, for an `async def` handler."""
        if connection is None:
            await asyncio.to_thread(self.checkpoint, value)
        else:
            await run_to_end(connection, lambda sync: self.checkpoint(value, connection=sync))

    def step(self, name: str, work: Work, *, connection: object = None, as_type: Any = Any) -> Any:
        """Calls `work(key)` and stores its value, unless an earlier attempt has stored `name`.

        It returns the value as decoded JSON, or as `as_type`, such as a dataclass. `key` is an
        idempotency key, the same in every attempt. With a `connection`, the work's writes on it
        commit together with the value.
        """
        return self._steps.run(name, "step", work, connection, as_type)

    async def astep(
        self, name: str, work: Work, *, connection: object = None, as_type: Any = Any
    ) -> Any:
        """`step`, for async work and SQLAlchemy's `AsyncConnection` or `AsyncSession`."""
        return await self._steps.arun(name, "step", work, connection, as_type)

    def step_once(
        self, name: str, work: Work, *, connection: object = None, as_type: Any = Any
    ) -> Any:
        """`step`, for a call that must never be repeated. It stores the start first.

        It raises `StepUnknown` if an earlier attempt stored the start and no value.
        """
        return self._steps.run(name, "once", work, connection, as_type)

    async def astep_once(
        self, name: str, work: Work, *, connection: object = None, as_type: Any = Any
    ) -> Any:
        """`step_once`, for async work and SQLAlchemy's `AsyncConnection` or `AsyncSession`."""
        return await self._steps.arun(name, "once", work, connection, as_type)

    def delay(self, name: str, duration: Duration) -> None:
        """Returns once `duration` has passed since the run first came here.

        Until then it raises `Suspended`, and the handler later starts again from the top.
        """
        self._steps.wait(name, "delay", duration)

    async def adelay(self, name: str, duration: Duration) -> None:
        """`delay`, for an `async def` handler."""
        await self._steps.await_(name, "delay", duration)

    def wait_for_signal(self, name: str, timeout: Duration, *, as_type: Any = Any) -> Any:
        """Returns the signal's data, or None at the timeout. It suspends the run as `delay` does.

        A signal with no data gives `{}`, so test the result with `is None`.
        """
        return self._steps.wait(name, "signal", timeout, as_type)

    async def await_for_signal(self, name: str, timeout: Duration, *, as_type: Any = Any) -> Any:
        """`wait_for_signal`, for an `async def` handler."""
        return await self._steps.await_(name, "signal", timeout, as_type)

    @property
    def cancelled(self) -> bool:
        """Whether the handler must stop."""
        return self._attempt.poll_cancellation() is not None

    def check_cancelled(self) -> None:
        """Raises `Cancelled` if the handler must stop."""
        self.sleep(0)

    def sleep(self, duration: Seconds) -> None:
        """Like `time.sleep`, but raises `Cancelled` as soon as the handler must stop."""
        if reason := self._attempt.poll_cancellation(seconds(duration)):
            raise Cancelled(reason)
