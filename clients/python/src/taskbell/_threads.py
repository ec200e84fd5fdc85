"""Gives each run a thread: a new one, or an idle one if the worker reuses them."""

from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue
from threading import Thread, current_thread

IDLE_TIMEOUT = 10.0

Work = Callable[[], None]


def start_new_thread(name: str, work: Work) -> None:
    Thread(target=work, name=name, daemon=True).start()


class ThreadPool:
    """Unlike a `ThreadPoolExecutor`, it lets the program exit while a handler hangs."""

    def __init__(self) -> None:
        # An inbox for each idle thread. The last is used first, so that spare threads time out.
        self._idle: list[SimpleQueue[tuple[str, Work]]] = []

    def start(self, name: str, work: Work) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            start_new_thread(name, lambda: self._serve(inbox))
        inbox.put((name, work))

    def _serve(self, inbox: SimpleQueue[tuple[str, Work]]) -> None:
        while True:
            try:
                current_thread().name, work = inbox.get(timeout=IDLE_TIMEOUT)
            except Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:
                    # `start` has just chosen this thread.
                    continue
                return
            Context().run(work)
            del work
            current_thread().name = "taskbell-idle"
            self._idle.append(inbox)
