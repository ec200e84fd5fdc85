"""`Kit`, which tests use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from unittest.mock import ANY

from .. import _scheduling
from .._durations import MAX_DURATION, MILLISECOND
from .._store import TestStore
from .._task import ScheduleFields, Task, TaskFields
from .._values import decode, encode, normalize_type
from .._worker import Worker
from ._flow import Flow
from ._running import Finished, RunFields
from ._store import MemoryStore, Signal

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Some fields are valid only with others, which an assertion need not give.
PREREQUISITES: dict[str, dict[str, Any]] = {
    **{name: {"cron": "@daily"} for name in ("until", "max_rounds", "calendar")},
    "ordered": {"mutex": "any"},
    "debounce": {"id": "any", "max_wait": MAX_DURATION},
    "max_wait": {"id": "any", "debounce": MILLISECOND},
}


class Kit:
    """While it is open, tasks and signals are validated and kept here, and not in a database."""

    def __init__(self) -> None:
        self._store = MemoryStore()
        self._previous: TestStore | None = None

    def __enter__(self) -> Kit:
        self._previous, _scheduling.test_store = _scheduling.test_store, self._store
        return self

    def __exit__(self, *error: object) -> None:
        _scheduling.test_store = self._previous

    @property
    def edits(self) -> list[tuple[str, str]]:
        """Each `reschedule`, `pause`, `resume` and `delete`, as in `("delete", "close-7")`."""
        return list(self._store.edits)

    @property
    def signals(self) -> list[Signal]:
        """Each `Signal(id, name, data)` that was sent with `taskbell.signal`, in order."""
        return list(self._store.signals)

    def assert_signalled(self, id: str, name: str, data: object = ANY) -> Signal:
        """Returns the one signal that has this id and name, and the data if it is given."""
        __tracebackhide__ = True
        if data is not ANY:
            data = {} if data is None else decode(encode(data))
        wanted = Signal(id, name, data)
        found = [signal for signal in self.signals if signal == wanted]
        if len(found) != 1:
            signals = "".join(f"\n  {signal}" for signal in self.signals) or " none"
            raise AssertionError(f"expected one {wanted}, but found {len(found)} among:{signals}")
        return found[0]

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
        return self.flow(worker, task, data, **fields).run()

    async def arun(
        self, worker: Worker, task: Task | str, data: object = None, **fields: Unpack[RunFields]
    ) -> Finished:
        """`run`, in the event loop of an async test."""
        return await self.flow(worker, task, data, **fields).arun()

    def flow(
        self, worker: Worker, task: Task | str, data: object = None, **fields: Unpack[RunFields]
    ) -> Flow:
        """Returns a run that has had no attempt yet. The arguments are those of `run`."""
        if isinstance(task, str):
            task = Task(task, data)
        elif data is not None:
            raise TypeError("a Task has its own data")
        return Flow(self._store, worker, task, fields)


def _describe(task: Task, names: list[str]) -> dict[str, object]:
    def value(name: str) -> object:
        if name in ScheduleFields.__annotations__:
            return getattr(task.schedule, name)
        return getattr(task, name, task.options.get(name.replace("after_tasks", "after")))

    return {name: value(name) for name in names}
