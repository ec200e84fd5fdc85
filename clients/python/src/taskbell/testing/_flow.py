"""`Flow`, which runs one attempt after another."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from .._data import dumps
from .._errors import Cancelled, Suspended
from .._handling import as_current
from .._signals import signal_row
from .._store import Progress
from .._task import Task
from .._values import normalize_type
from .._worker import Worker, role_of
from ._running import Finished, MemoryAttempt, RunFields
from ._steps import MemorySteps
from ._store import MemoryStore

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Others, such as `KeyboardInterrupt` and `pytest.fail`'s, must reach the test runner.
HANDLER_ERRORS = (Exception, Cancelled, Suspended, SystemExit)


class Flow:
    """A run whose steps, checkpoint and signals last from one attempt to the next.

    No time passes: a delay or a wait suspends the run until the test ends it.
    """

    def __init__(self, store: MemoryStore, worker: Worker, task: Task, fields: RunFields) -> None:
        phase = fields.get("phase")
        handler = worker._handlers.get((normalize_type(task.type), phase))
        if handler is None:
            raise LookupError(f"{worker!r} has no {role_of(phase)} for {task.type!r}")
        self._handler = handler
        self._store = store
        self._task = task
        self._id = task.id or task.type
        self._fields: RunFields = {"scheduled_at": datetime.now(timezone.utc), **fields}
        self._steps = MemorySteps(store.unread.setdefault(self._id, []))

    def run(self, **fields: Unpack[RunFields]) -> Finished:
        """Runs the next attempt on this thread. The keywords apply to this attempt only."""
        attempt = MemoryAttempt(self._task, self._fields | fields, self._steps)
        try:
            with as_current(attempt.run, attempt.attempt):
                if inspect.isawaitable(work := self._handler(attempt.run)):
                    asyncio.run(_await(work))
        except HANDLER_ERRORS as error:
            return self._finish(attempt, error)
        return self._finish(attempt, None)

    async def arun(self, **fields: Unpack[RunFields]) -> Finished:
        """`run`, in the event loop of an async test."""
        attempt = MemoryAttempt(self._task, self._fields | fields, self._steps)
        try:
            with as_current(attempt.run, attempt.attempt):
                if inspect.isawaitable(work := self._handler(attempt.run)):
                    await work
        except HANDLER_ERRORS as error:
            return self._finish(attempt, error)
        return self._finish(attempt, None)

    def signal(self, name: str, data: object = None) -> None:
        """Sends the task a signal, which is not counted among the kit's `signals`."""
        self._store.deliver(*signal_row(self._id, name, data))

    def skip_delay(self) -> None:
        """Ends the delay that suspended the latest attempt. It fails the test if there is none."""
        __tracebackhide__ = True
        self._steps.end_wait("delay")

    def time_out(self) -> None:
        """Lets the timeout pass of the wait for a signal that suspended the latest attempt."""
        __tracebackhide__ = True
        self._steps.end_wait("signal")

    def _finish(self, attempt: MemoryAttempt, error: BaseException | None) -> Finished:
        finished = attempt.finish(error)
        self._fields["attempt"] = attempt.run.attempt + 1
        if finished.checkpoints:
            self._fields["last_checkpoint"] = finished.checkpoints[-1]
        if finished.outcome == "succeeded":
            self._store.ended[self._id] = Progress("succeeded", result=dumps(finished.result))
        elif finished.outcome == "gave_up":
            self._store.ended[self._id] = Progress("failed", error=str(finished.error))
        return finished


async def _await(work: Awaitable[object]) -> None:
    await work
