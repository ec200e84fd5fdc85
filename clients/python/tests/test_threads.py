"""What a handler can find of an earlier one on its thread."""

import contextvars
import secrets
import threading

import pytest
from support.apps import TOKEN, wait_for

import taskbell

tenant = contextvars.ContextVar("tenant", default=None)
local = threading.local()


@pytest.mark.parametrize("reuse_threads", [False, True])
def test_thread_locals_last_only_on_reused_threads_and_context_never(sqlite, reuse_threads):
    options = {"reuse_threads": True} if reuse_threads else {}
    worker = taskbell.Worker(sqlite.server, app="sqlite", token=TOKEN, **options)
    task_type, seen = secrets.token_hex(4), []

    @worker.handler(task_type)
    def handler(run):
        seen.append((hasattr(local, "value"), tenant.get()))
        local.value = 1
        tenant.set("earlier")

    with sqlite.working(sqlite.server, worker):
        for number in range(10):
            id = f"{task_type}-{number}"
            taskbell.schedule(sqlite.connection, task_type, id=id)
            wait_for(lambda id=id: sqlite.history(id))
    assert set(seen) == {(False, None), (reuse_threads, None)}
