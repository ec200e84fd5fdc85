"""Keeps the tasks of a test in memory."""

from collections.abc import Sequence

from .._task import Schedule, Task


class MemoryStore:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.edits: list[tuple[str, str]] = []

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
        return self.tasks.pop(id, None) is not None

    def _save(self, task: Task) -> bool:
        if task.debounce:
            self.tasks[str(task.id)] = task
        return self.tasks.setdefault(str(task.id), task) is task

    def _record(self, edit: str, id: str) -> bool:
        self.edits.append((edit, id))
        return id in self.tasks
