"""The threads that call handlers. Starting one costs twice as much as the rest of a run."""

import sys
from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue
from threading import Semaphore, Thread, current_thread

from ._databases import hooks

IDLE_TIMEOUT = 10.0

# Returns whether its thread may be reused.
Work = Callable[[], bool]


class HandlerThreads:
    """A thread that may hold a failed or unfinished session in a thread-local variable is not
    reused. Ending it closes that session, which the next handler would otherwise continue.
    """

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[str, Work]] = SimpleQueue()
        self._idle = Semaphore(0)

    def start(self, name: str, work: Work) -> None:
        """Raises `RuntimeError` if no thread is idle and none can be started."""
        if self._idle.acquire(blocking=False):
            self._waiting.put((name, work))
        else:
            Thread(target=self._serve, args=([(name, work)],), name=name, daemon=True).start()

    def _serve(self, first: list[tuple[str, Work]]) -> None:
        # A thread keeps its arguments, which must not keep the first run's data.
        is_reusable = _execute(*first.pop())
        while is_reusable:
            self._idle.release()
            is_reusable = self._execute_next()

    def _execute_next(self) -> bool:
        while True:
            try:
                waiting = self._waiting.get(timeout=IDLE_TIMEOUT)
            except Empty:
                # If this fails, `start` is counting on this thread.
                if self._idle.acquire(blocking=False):
                    return False
            else:
                return _execute(*waiting)


def _execute(name: str, work: Work) -> bool:
    current_thread().name = name
    # Checkouts go unnoticed in the run that imports SQLAlchemy.
    had_sqlalchemy = "sqlalchemy" in sys.modules
    is_reusable = Context().run(work) and not hooks.thread_has_checkouts()
    return is_reusable and had_sqlalchemy == ("sqlalchemy" in sys.modules)
