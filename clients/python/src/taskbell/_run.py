"""`Run`, the object that a handler receives."""

import asyncio
import operator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ._attempt import Attempt
from ._errors import Cancelled
from ._values import Json, Seconds, parse_time, seconds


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


def _parent(parent: Json) -> Parent:
    time = parent["scheduled_at"]
    return Parent(parent["id"], parent["round"], parse_time(time) if time else None)


class Run:
    """One attempt at one shard of a task's round. Any thread may use it."""

    def __init__(self, message: Json, attempt: Attempt) -> None:
        shard = message["shard"]
        self.task_id: str = message["task_id"]
        self.type: str = message["type"]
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
        self._attempt = attempt

    def __repr__(self) -> str:
        place = f"round {self.round}, shard {self.shard.index}, attempt {self.attempt}"
        return f"<Run of {self.task_id!r}, {place}>"

    def log(self, text: object) -> None:
        """Adds text to the run's output in the console and the history. It never blocks."""
        self._attempt.output.write(str(text))

    def progress(self, done: int, total: int = 0) -> None:
        """Reports progress. A `total` of 0 means unknown. It never blocks."""
        if done < 0 or total < 0:
            raise ValueError(f"progress cannot be negative: {done} of {total}")
        self._attempt.output.set_progress(operator.index(done), operator.index(total))

    def checkpoint(self, value: object) -> None:
        """Saves up to 64 KiB of JSON as the next attempt's `last_checkpoint`.

        It blocks until the value is saved, and raises `Cancelled` if the run is lost first.
        """
        self._attempt.checkpoint(value)

    async def acheckpoint(self, value: object) -> None:
        """`checkpoint`, for an `async def` handler."""
        await asyncio.to_thread(self.checkpoint, value)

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
