"""What a handler is given."""

import asyncio
import operator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ._attempt import Attempt
from ._errors import Cancelled
from ._values import Json, Seconds, instant, seconds


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    parameter: str | None


@dataclass(frozen=True)
class Parent:
    """The round of a task in `after` that a round follows. `round` is None if it had none."""

    id: str
    round: int | None
    scheduled_at: datetime | None


def _parent(parent: Json) -> Parent:
    time = parent["scheduled_at"]
    return Parent(parent["id"], parent["round"], instant(time) if time else None)


class Run:
    """One attempt at one shard of a task's round. Any thread may use it."""

    def __init__(self, order: Json, attempt: Attempt) -> None:
        shard = order["shard"]
        self.task_id: str = order["task_id"]
        self.type: str = order["type"]
        self.data: Any = order["data"]
        self.context: Any = order["context"]
        self.round: int = order["round"]
        self.attempt: int = order["attempt"]
        self.shard = Shard(shard["index"], shard["count"], shard.get("parameter"))
        self.scheduled_at: datetime = instant(order["scheduled_at"])
        self.parents: list[Parent] = [_parent(parent) for parent in order.get("parents", [])]
        self.origin: str = order["origin"]
        self.fencing_token: int = order["fencing_token"]
        self.traceparent: str | None = order.get("traceparent")
        # What an earlier attempt saved last.
        self.last_checkpoint: Any = order.get("checkpoint")
        self._attempt = attempt

    def __repr__(self) -> str:
        place = f"round {self.round}, shard {self.shard.index}, attempt {self.attempt}"
        return f"<Run of {self.task_id!r}, {place}>"

    def log(self, text: object) -> None:
        """Adds to what the console and the history show. It never waits for the network."""
        self._attempt.output.write(str(text))

    def progress(self, done: int, total: int = 0) -> None:
        """A `total` of 0 means that it is not known. It never waits for the network."""
        if done < 0 or total < 0:
            raise ValueError(f"progress cannot be negative: {done} of {total}")
        self._attempt.output.set_progress(operator.index(done), operator.index(total))

    def checkpoint(self, value: object) -> None:
        """Saves up to 64 KiB of JSON as the next attempt's `last_checkpoint`.

        It waits until that is done, and raises `Cancelled` if the run is lost first.
        """
        self._attempt.checkpoint(value)

    async def acheckpoint(self, value: object) -> None:
        """`checkpoint`, for an `async def` handler."""
        await asyncio.to_thread(self.checkpoint, value)

    @property
    def cancelled(self) -> bool:
        """Whether the handler must stop."""
        return self._attempt.notice() is not None

    def check_cancelled(self) -> None:
        """Raises `Cancelled` if the handler must stop."""
        self.sleep(0)

    def sleep(self, duration: Seconds) -> None:
        """Like `time.sleep`, but raises `Cancelled` as soon as the handler must stop."""
        if reason := self._attempt.notice(seconds(duration)):
            raise Cancelled(reason)
