"""Keeps the tasks and signals of a test in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._store import Progress
from .._task import Schedule, Task
from .._values import decode


class Signal(NamedTuple):
    id: str
    name: str
    data: Any


class MemoryStore:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.edits: list[tuple[str, str]] = []
        self.signals: list[Signal] = []
        # By the id of each task that was scheduled or has a flow.
        self.unread: dict[str, list[Signal]] = {}
        self.ended: dict[str, Progress] = {}

    def insert(self, tasks: Sequence[Task]) -> list[bool]:
        return [self._save(task) for task in tasks]

    def reschedule(self, id: str, schedule: Schedule) -> bool:
        if found := self._record("reschedule", id):
            self.tasks[id].schedule = schedule
        return found

    def pause(self, id: str) -> bool:
        return self._record("pause", id)

    def resume(self, id: str) -> bool:
        return self._record("resume", id)

    def delete(self, id: str) -> bool:
        self._record("delete", id)
        self.unread.pop(id, None)
        self.ended.pop(id, None)
        return self.tasks.pop(id, None) is not None

    def signal(self, id: str, name: str, data: str) -> None:
        self.signals.append(Signal(id, name, decode(data)))
        self.deliver(id, name, data)

    def deliver(self, id: str, name: str, data: str) -> None:
        if id in self.unread:
            self.unread[id].append(Signal(id, name, decode(data)))

    def progress(self, id: str) -> Progress:
        return self.ended.get(id) or Progress("unfinished" if id in self.unread else "missing")

    def _save(self, task: Task) -> bool:
        self.unread.setdefault(str(task.id), [])
        if task.debounce:
            self.tasks[str(task.id)] = task
        return self.tasks.setdefault(str(task.id), task) is task

    def _record(self, edit: str, id: str) -> bool:
        self.edits.append((edit, id))
        return id in self.tasks
