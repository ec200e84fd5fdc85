"""Calls a handler, and converts its return or exception into a result."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable

from ._attempt import Attempt
from ._errors import Cancelled, GiveUp, Snooze
from ._run import Run
from ._values import Json

log = logging.getLogger("taskbell")

Handler = Callable[[Run], object]

MAX_ERROR_CHARS = 4000


def handle(handler: Handler, run: Run, attempt: Attempt, loop: asyncio.AbstractEventLoop) -> Json:
    """Runs a plain handler on this thread, or an async one on `loop`, and returns the result."""
    error: BaseException | None = None
    try:
        run.check_cancelled()
        if inspect.isawaitable(work := handler(run)):
            error = asyncio.run_coroutine_threadsafe(until_cancelled(work, attempt), loop).result()
    except BaseException as raised:
        error = raised
    attempt.check_lease()
    stopped_as_asked = attempt.reason and isinstance(error, Cancelled | asyncio.CancelledError)
    if error is not None and not stopped_as_asked and not isinstance(error, Snooze | GiveUp):
        # Skip the first frame, which is this module's.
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
    # A handler that finished during a shutdown without seeing the cancellation has done its work,
    # so it need not run again.
    if attempt.reason and (attempt.reason != "stopping" or attempt.saw_cancellation):
        return {"outcome": "lost" if attempt.reason == "lost" else "interrupted"}
    if error is None:
        return {"outcome": "succeeded"}
    if isinstance(error, Snooze):
        return {"outcome": "snoozed", "snooze_ms": round(error.seconds * 1000)}
    if isinstance(error, GiveUp):
        return {
            "outcome": "gave_up",
            "error": str(error)[:MAX_ERROR_CHARS] or "the handler gave up",
        }
    summary = "".join(traceback.format_exception_only(error)).strip()
    return {"outcome": "failed", "error": summary[:MAX_ERROR_CHARS]}
