"""Sends a signal to a task, in the caller's transaction."""

from . import _scheduling
from ._data import to_json
from ._databases import adapt, run_sync
from ._schema import explaining_missing_tables, require_table
from ._store import check_charset
from ._text import check_id, check_step_name

INSERT = "INSERT INTO TaskSignal (taskId, name, data) VALUES (?, ?, ?)"


def signal(connection: object, id: str, name: str, data: object = None) -> None:
    """Inserts a signal for the task's `run.wait_for_signal(name, …)`. It is kept if it is early.

    It does not check that the task exists. A bad argument raises `ValueError` or `TypeError`
    before anything is written.
    """
    row, database = signal_row(id, name, data), adapt(connection)
    if _scheduling.test_store:
        _scheduling.test_store.signal(*row)
        return
    check_charset(row, database.charset, "signal")
    require_table(database, "TaskSignal")
    with explaining_missing_tables():
        database.write(INSERT, row)
    database.wake_after_commit(is_urgent=True)


async def asignal(connection: object, id: str, name: str, data: object = None) -> None:
    """`signal`, for an `AsyncConnection` or `AsyncSession`."""
    await run_sync(connection, lambda sync: signal(sync, id, name, data))


def signal_row(id: str, name: str, data: object) -> tuple[str, str, str]:
    return check_id(id), check_step_name(name), to_json("data", {} if data is None else data)
