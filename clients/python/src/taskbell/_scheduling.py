"""The functions that schedule and edit tasks in the caller's transaction."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from ._blocks import require_no_block
from ._context import current
from ._data import to_json
from ._databases import adapt, run_sync
from ._store import SqlStore, Store, TestStore
from ._task import Saved, Schedule, ScheduleFields, Task, TaskFields, new_id
from ._text import check_id

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The test kit's store. It is global, because the code under test may run on any thread.
test_store: TestStore | None = None


def schedule(
    connection: object, type: str, data: object = None, **fields: Unpack[TaskFields]
) -> Saved:
    """Inserts a task in the transaction of `connection`, unless its `id` is taken.

    `connection` is a DB-API connection, a SQLAlchemy `Connection` or `Session`, or Django's
    connection. The task runs now, `after` a delay, `at` a time, or on a `cron`. A bad argument
    raises `ValueError` or `TypeError` before anything is written.

    With `debounce` and `max_wait`, it replaces any task with its `id`, and runs once that id has
    not been saved for the first duration, but at most the second after the first of those saves.
    """
    return schedule_many(connection, [Task(type, data, **fields)])[0]


def schedule_many(connection: object, tasks: Iterable[Task]) -> list[Saved]:
    """Inserts tasks in order with few statements, and returns a result for each."""
    complete = [_with_defaults(task) for task in tasks]
    created = _store(connection).insert(complete)
    return [Saved(str(task.id), is_new) for task, is_new in zip(complete, created, strict=True)]


def reschedule(connection: object, id: str, **when: Unpack[ScheduleFields]) -> bool:
    """Replaces a task's schedule, and restarts it if it has ended. False means no such task."""
    id, schedule = check_id(id), Schedule.checked(**when)
    if schedule.after is None and schedule.at is None and schedule.cron is None:
        raise ValueError("give `after`, `at` or `cron`; `after=0` means now")
    return _store(connection).reschedule(id, schedule)


def pause(connection: object, id: str) -> bool:
    """Stops a task from starting runs. False means that it has ended or does not exist."""
    id = check_id(id)
    return _store(connection).pause(id)


def resume(connection: object, id: str) -> bool:
    """Undoes `pause`. False means that the task has ended or does not exist."""
    id = check_id(id)
    return _store(connection).resume(id)


def delete(connection: object, id: str) -> bool:
    """Deletes a task, and cancels its running handlers. False means no such task."""
    id = check_id(id)
    return _store(connection).delete(id)


def commit(connection: object) -> None:
    """Commits, and wakes the servers if a task is due soon. Only a DB-API connection needs it."""
    database = adapt(connection)
    require_no_block(database)
    database.commit()


async def aschedule(
    connection: object, type: str, data: object = None, **fields: Unpack[TaskFields]
) -> Saved:
    """`schedule`, for SQLAlchemy's `AsyncConnection` or `AsyncSession`."""
    return await run_sync(connection, lambda sync: schedule(sync, type, data, **fields))


async def aschedule_many(connection: object, tasks: Iterable[Task]) -> list[Saved]:
    """`schedule_many`, for an `AsyncConnection` or `AsyncSession`."""
    return await run_sync(connection, lambda sync: schedule_many(sync, tasks))


async def areschedule(connection: object, id: str, **when: Unpack[ScheduleFields]) -> bool:
    """`reschedule`, for an `AsyncConnection` or `AsyncSession`."""
    return await run_sync(connection, lambda sync: reschedule(sync, id, **when))


async def apause(connection: object, id: str) -> bool:
    """`pause`, for an `AsyncConnection` or `AsyncSession`."""
    return await run_sync(connection, lambda sync: pause(sync, id))


async def aresume(connection: object, id: str) -> bool:
    """`resume`, for an `AsyncConnection` or `AsyncSession`."""
    return await run_sync(connection, lambda sync: resume(sync, id))


async def adelete(connection: object, id: str) -> bool:
    """`delete`, for an `AsyncConnection` or `AsyncSession`."""
    return await run_sync(connection, lambda sync: delete(sync, id))


def _store(connection: object) -> Store:
    database = adapt(connection)
    return test_store or SqlStore(database)


def _with_defaults(given: Task) -> Task:
    """Returns a copy with an id, and with what a handler passes on to the tasks it schedules."""
    if not isinstance(given, Task):
        raise TypeError(f"expected a taskbell.Task, not {type(given).__name__}")
    task = copy.copy(given)
    task.id = task.id or new_id()
    if attempt := current.get():
        task.canary = task.canary or (None if task.stable else attempt.canary)
        context = task.context
        if attempt.trace and isinstance(context, dict) and "traceparent" not in context:
            # A trace must not make the context too large.
            with suppress(ValueError):
                task.context_json = to_json("context", context | attempt.trace)
    return task
