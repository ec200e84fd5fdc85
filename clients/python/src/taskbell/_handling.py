"""Calls a handler, and converts its return or exception into a result."""

import asyncio
import inspect
import logging
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from ._attempt import Attempt
from ._context import Current, current
from ._errors import Cancelled, GiveUp, Snooze, Suspended
from ._logs import capture_logging
from ._run import Run
from ._values import Json, decode, without_none
from ._watching import roll_back_abandoned, watch_transactions

log = logging.getLogger("taskbell")

Handler = Callable[[Run], object]
# By type and phase, which is None for a shard.
Handlers = dict[tuple[str, str | None], Handler]

MAX_ERROR_CHARS = 4000
# These end an attempt with no traceback.
INTENDED = (Snooze, GiveUp, Suspended)


def handle(handler: Handler, run: Run, attempt: Attempt, loop: asyncio.AbstractEventLoop) -> Json:
    """Runs a plain handler on this thread, or an async one on `loop`, and returns the result."""
    error: BaseException | None = None
    with as_current(run, attempt):
        try:
            run.check_cancelled()
            attempt.wait_for_statements()
            watch_transactions()
            if inspect.isawaitable(work := handler(run)):
                cancellable = until_cancelled(work, attempt)
                if uses_django():
                    from ._databases.django import with_own_thread

                    cancellable = with_own_thread(cancellable)
                error = asyncio.run_coroutine_threadsafe(cancellable, loop).result()
        except BaseException as raised:
            error = raised
        if error is None and attempt.suspension is None:
            run._marks.open.has_succeeded = True
        else:
            roll_back_abandoned(run._marks.open)
    if uses_django():
        from ._databases.django import close_connections

        close_connections()
    return conclude(error, run, attempt)


def uses_django() -> bool:
    """An older release lacks what the adapter needs, so the worker leaves it alone."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    is_set_up = "django.db" in sys.modules and settings is not None and settings.configured
    return bool(is_set_up and sys.modules["django"].VERSION >= (4, 1))


@contextmanager
def as_current(run: Run, attempt: Attempt) -> Iterator[None]:
    """Links logs, new tasks and transactions to the attempt, here and in new asyncio tasks."""
    capture_logging()
    trace = {"traceparent": run.traceparent} if run.traceparent else {}
    if trace and isinstance(run.context, dict) and isinstance(run.context.get("tracestate"), str):
        trace["tracestate"] = run.context["tracestate"]
    token = current.set(Current(run.log, attempt.canary, trace))
    try:
        with run._marks.open.activated():
            yield
    finally:
        current.reset(token)


def conclude(error: BaseException | None, run: Run, attempt: Attempt) -> Json:
    """Logs the handler's error, if it has one, and returns the result."""
    attempt.check_lease()
    # A handler that ignores a failed mark has lost its writes.
    error = (attempt.mark_error or attempt.lost_writes) if error is None else error
    stopped_as_asked = attempt.reason and isinstance(error, Cancelled | asyncio.CancelledError)
    if error is not None and not stopped_as_asked and not isinstance(error, INTENDED):
        # Skip the first frame, which is this package's.
        frames = error.__traceback__ and error.__traceback__.tb_next
        run.log("".join(traceback.format_exception(type(error), error, frames)))
        log.warning("%r failed", run, exc_info=(type(error), error, frames))
    return result_of(error, attempt)


async def until_cancelled(work: Awaitable[object], attempt: Attempt) -> BaseException | None:
    """Returns the exception instead of raising it, as a `SystemExit` would stop the event loop."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()

    def interrupt() -> None:
        if task and task.cancel():
            attempt.saw_cancellation = True

    attempt.on_cancel(lambda: loop.is_closed() or loop.call_soon_threadsafe(interrupt))
    try:
        await work
    except BaseException as error:
        return error
    finally:
        attempt.on_cancel(None)
    return None


def result_of(error: BaseException | None, attempt: Attempt) -> Json:
    if attempt.suspension is not None and attempt.reason in (None, "stopping"):
        return {"outcome": "suspended", "suspend": attempt.suspension}
    # A handler that finished during a shutdown without seeing the cancellation has done its work,
    # so it need not run again.
    if attempt.reason and (attempt.reason != "stopping" or attempt.saw_cancellation):
        return {"outcome": "lost" if attempt.reason == "lost" else "interrupted"}
    if error is None:
        result = attempt.result and decode(attempt.result)
        return without_none(outcome="succeeded", result=result, transaction=attempt.transaction)
    if isinstance(error, Snooze):
        return {"outcome": "snoozed", "snooze_ms": round(error.seconds * 1000)}
    if isinstance(error, GiveUp):
        return {
            "outcome": "gave_up",
            "error": str(error)[:MAX_ERROR_CHARS] or "the handler gave up",
        }
    summary = "".join(traceback.format_exception_only(error)).strip()
    return {"outcome": "failed", "error": summary[:MAX_ERROR_CHARS]}
