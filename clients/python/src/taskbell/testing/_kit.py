"""`Kit`, which tests use."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any
from unittest.mock import ANY

from .. import _scheduling
from .._durations import MAX_DURATION, MILLISECOND
from .._errors import Cancelled
from .._handling import Handler, as_current
from .._store import Store
from .._task import ScheduleFields, Task, TaskFields
from .._values import normalize_type
from .._worker import Worker
from ._running import Finished, MemoryAttempt, RunFields
from ._store import MemoryStore

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Others, such as `KeyboardInterrupt` and `pytest.fail`'s, must reach the test runner.
HANDLER_ERRORS = (Exception, Cancelled, SystemExit)
# Some fields are valid only with others, which an assertion need not give.
PREREQUISITES: dict[str, dict[str, Any]] = {
    **{name: {"cron": "@daily"} for name in ("until", "max_rounds", "calendar")},
    "ordered": {"mutex": "any"},
    "debounce": {"id": "any", "max_wait": MAX_DURATION},
    "max_wait": {"id": "any", "debounce": MILLISECOND},
}


class Kit:
    """While it is open, tasks are validated and then kept here, and not written to a database."""

    def __init__(self) -> None:
        self._store = MemoryStore()
        self._previous: Store | None = None

    def __enter__(self) -> Kit:
        self._previous, _scheduling.test_store = _scheduling.test_store, self._store
        return self

    def __exit__(self, *error: object) -> None:
        _scheduling.test_store = self._previous

    @property
    def edits(self) -> list[tuple[str, str]]:
        """Each `reschedule`, `pause`, `resume` and `delete`, as in `("delete", "close-7")`."""
        return list(self._store.edits)

    def scheduled(self, type: str | None = None) -> list[Task]:
        """The tasks that were scheduled and not deleted, in order."""
        tasks = list(self._store.tasks.values())
        name = type and normalize_type(type)
        return [task for task in tasks if name in (None, normalize_type(task.type))]

    def assert_scheduled(self, type: str, data: object = ANY, **fields: Unpack[TaskFields]) -> Task:
        """Returns the one task that has this type, and the data and fields that are given."""
        __tracebackhide__ = True
        given: dict[str, Any] = dict(fields)
        names = [*given, *([] if data is ANY else ["data"])]
        for name in names:
            if given.get(name):
                given = PREREQUISITES.get(name, {}) | given
        wanted = _describe(Task(type, None if data is ANY else data, **given), names)
        found = [task for task in self.scheduled(type) if _describe(task, names) == wanted]
        if len(found) != 1:
            tasks = [
                f"\n  {task.type!r} with {_describe(task, names)}" for task in self.scheduled()
            ]
            raise AssertionError(
                f"expected one task {type!r} with {wanted}, but found {len(found)} among:"
                + ("".join(tasks) or " none")
            )
        return found[0]

    def run(
        self, worker: Worker, task: Task | str, data: object = None, **fields: Unpack[RunFields]
    ) -> Finished:
        """Runs one attempt on this thread. `task` is a `Task`, or a type to go with `data`."""
        handler, attempt = _prepare(worker, task, data, fields)
        try:
            with as_current(attempt.run, attempt.attempt):
                if inspect.isawaitable(work := handler(attempt.run)):
                    asyncio.run(_await(work))
        except HANDLER_ERRORS as error:
            return attempt.finish(error)
        return attempt.finish(None)

    async def arun(
        self, worker: Worker, task: Task | str, data: object = None, **fields: Unpack[RunFields]
    ) -> Finished:
        """`run`, in the event loop of an async test."""
        handler, attempt = _prepare(worker, task, data, fields)
        try:
            with as_current(attempt.run, attempt.attempt):
                if inspect.isawaitable(work := handler(attempt.run)):
                    await work
        except HANDLER_ERRORS as error:
            return attempt.finish(error)
        return attempt.finish(None)


def _prepare(
    worker: Worker, task: Task | str, data: object, fields: RunFields
) -> tuple[Handler, MemoryAttempt]:
    if isinstance(task, str):
        task = Task(task, data)
    elif data is not None:
        raise TypeError("a Task has its own data")
    step = fields.get("step")
    handler = worker._handlers.get((normalize_type(task.type), step))
    if handler is None:
        role = f"{step}_round step" if step else "handler"
        raise LookupError(f"{worker!r} has no {role} for {task.type!r}")
    return handler, MemoryAttempt(task, fields)


async def _await(work: Awaitable[object]) -> None:
    await work


def _describe(task: Task, names: list[str]) -> dict[str, object]:
    def value(name: str) -> object:
        if name in ScheduleFields.__annotations__:
            return getattr(task.schedule, name)
        return getattr(task, name, task.options.get(name.replace("after_tasks", "after")))

    return {name: value(name) for name in names}
