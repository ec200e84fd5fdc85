"""Buffers a run's log lines and progress until a server has received them."""

import logging
from collections import deque
from threading import Lock, RLock

from ._connection import Gateway
from ._errors import Disconnected, GatewayError
from ._values import Json, without_none

log = logging.getLogger("taskbell")

MAX_LINE_CHARS = 1000
# Several times what the history keeps, and far less than fits in a message.
MAX_BUFFERED_CHARS = 16_384


class Output:
    def __init__(self, run_id: str, connection: Gateway) -> None:
        self._run_id = run_id
        self._connection = connection
        # A finalizer that logs can run while its thread holds this.
        self._lock = RLock()
        # Held from taking a batch until its reply arrives, so that batches stay in order.
        self._sending = Lock()
        self._lines: deque[str] = deque()
        self._size = 0
        self._progress: Json | None = None

    def write(self, text: str) -> None:
        with self._lock:
            self._append([line[:MAX_LINE_CHARS] for line in text.splitlines() or [""]])

    def set_progress(self, done: int, total: int) -> None:
        with self._lock:
            self._progress = {"done": done, "total": total}

    def flush(self) -> None:
        """Sends the buffer, or keeps it for the next call if there is no session."""
        with self._sending:
            lines, progress = self._take()
            try:
                if lines or progress:
                    self._connection.call("log", self._body(lines, progress))
            except Disconnected:
                self._put_back(lines, progress)
            except GatewayError as error:
                self._log_rejection(error)

    def finish(self) -> None:
        """Sends the rest of the buffer, retrying until a server is reachable."""
        with self._sending:
            lines, progress = self._take()
            try:
                if lines or progress:
                    self._connection.call_with_retry("log", self._body(lines, progress))
            except GatewayError as error:
                self._log_rejection(error)

    def _body(self, lines: list[str], progress: Json | None) -> Json:
        return without_none(run_id=self._run_id, lines=lines, progress=progress)

    def _log_rejection(self, error: GatewayError) -> None:
        if error.code != "unknown_run":
            log.warning("the log of run %s was refused: %s", self._run_id, error)

    def _take(self) -> tuple[list[str], Json | None]:
        with self._lock:
            taken = list(self._lines), self._progress
            self._lines = deque()
            self._size = 0
            self._progress = None
            return taken

    def _put_back(self, lines: list[str], progress: Json | None) -> None:
        with self._lock:
            newer = self._lines
            self._lines = deque()
            self._size = 0
            self._append([*lines, *newer])
            self._progress = self._progress or progress

    def _append(self, lines: list[str]) -> None:
        self._lines.extend(lines)
        self._size += sum(len(line) + 1 for line in lines)
        while self._size > MAX_BUFFERED_CHARS:
            self._size -= len(self._lines.popleft()) + 1
