"""Tells a server, from a background thread, that a task is due before its next poll."""

import atexit
import logging
import os
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import NamedTuple

import urllib3

from ._settings import Settings, find_settings, read_env
from ._values import encode

log = logging.getLogger("taskbell")

MIN_INTERVAL = 0.05
MIN_URGENT_INTERVAL = 0.005
COMMIT_POLL_INTERVAL = 0.002
REQUEST_TIMEOUT = 2.0
# How long an exiting process waits for its last wake-up.
EXIT_TIMEOUT = 0.5
MAX_PENDING = 1000

_configured: Settings | None = None
_of_worker: Settings | None = None


def configure(
    servers: str | Sequence[str] | None = None,
    *,
    app: str | None = None,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
) -> None:
    """Sets the servers to wake after a task is committed. The arguments are those of `Worker`.

    Without it, the settings are those of the process's `Worker`, or else the environment's.
    """
    global _configured
    _configured = find_settings(servers, app, token, token_file)


def use_worker_settings(settings: Settings) -> None:
    global _of_worker
    _of_worker = settings


def wake(is_urgent: bool = False, is_committed: Callable[[], bool] = lambda: True) -> None:
    """Sends a wake-up once `is_committed` is true. It never blocks or fails.

    An urgent one, for a signal, follows the previous wake-up after a shorter pause.
    """
    if _configured or _of_worker or read_env("TASKBELL_GATEWAY_URL"):
        _waker.request(Request(is_urgent, is_committed))


class Request(NamedTuple):
    is_urgent: bool
    is_committed: Callable[[], bool]


class Waker:
    def __init__(self) -> None:
        self._lock = Lock()
        self._pending: deque[Request] = deque(maxlen=MAX_PENDING)
        self._has_urgent = Event()
        self._thread: Thread | None = None
        self._pool = urllib3.PoolManager(retries=False, timeout=REQUEST_TIMEOUT)
        self._last_good_url = ""
        self._is_failing = False

    def request(self, request: Request) -> None:
        # A thread cannot start while the interpreter exits. The next poll then finds the task.
        with self._lock, suppress(RuntimeError):
            self._pending.append(request)
            if request.is_urgent:
                self._has_urgent.set()
            if self._thread is None:
                thread = Thread(target=self._work, name="taskbell-wake", daemon=True)
                thread.start()
                self._thread = thread

    def wait(self, timeout: float) -> None:
        if thread := self._thread:
            thread.join(timeout)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._pending:
                    self._thread = None
                    return
                uncommitted = [each for each in self._pending if not each.is_committed()]
                is_due = len(uncommitted) < len(self._pending)
                self._pending = deque(uncommitted, MAX_PENDING)
                if not any(each.is_urgent for each in uncommitted):
                    self._has_urgent.clear()
            if is_due:
                self._send()
                time.sleep(MIN_URGENT_INTERVAL)
                self._has_urgent.wait(MIN_INTERVAL - MIN_URGENT_INTERVAL)
            else:
                time.sleep(COMMIT_POLL_INTERVAL)

    def _send(self) -> None:
        try:
            self._send_to_any(_configured or _of_worker or find_settings())
            self._is_failing = False
        except Exception as error:
            if not self._is_failing:
                log.warning("cannot wake a server, so new tasks wait for its next poll: %s", error)
            self._is_failing = True

    def _send_to_any(self, settings: Settings) -> None:
        causes = []
        for url in sorted(settings.urls, key=lambda url: url != self._last_good_url):
            try:
                status = self._post(re.sub("^ws", "http", url).rpartition("/")[0], settings)
            except urllib3.exceptions.HTTPError as error:
                causes.append(str(error))
                continue
            if status == 204:
                self._last_good_url = url
                return
            causes.append(f"status {status} from {url}")
        raise ConnectionError("; ".join(causes))

    def _post(self, base: str, settings: Settings) -> int:
        for token in settings.tokens.candidates():
            body = encode({"app": settings.app, "proof": token.proof("wake", settings.app)})
            headers = {"Content-Type": "application/json"}
            status = self._pool.request("POST", f"{base}/wake", body=body, headers=headers).status
            if status != 401:
                break
        return status


def _reset() -> None:
    """A forked child has its parent's locks and sockets, but not its threads."""
    global _waker
    _waker = Waker()


_waker = Waker()
atexit.register(lambda: _waker.wait(EXIT_TIMEOUT))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)
