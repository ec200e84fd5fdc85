"""Buffers a run's log lines and progress until a server has received them."""

import logging
from collections import deque
from collections.abc import Callable
from threading import Lock, RLock

from ._connection import Gateway
from ._errors import Disconnected, GatewayError
from ._values import Json, without_none

log = logging.getLogger("taskbell")

# A longer line is split.
MAX_LINE_CHARS = 16_384
# The limits below count each line with the timestamp that the server adds.
TIMESTAMP_CHARS = 26
MAX_BUFFERED_CHARS = 4 * 1024 * 1024
# Fits in a message of 1 MiB even if JSON escapes every character.
MAX_BATCH_CHARS = 64 * 1024
# One thread flushes every attempt, so each gets a limited turn.
MAX_BATCHES_PER_FLUSH = 16


def _size(line: str) -> int:
    return len(line) + TIMESTAMP_CHARS


class Backlog:
    """Unsent lines. Past the limit, it drops those in the middle."""

    def __init__(self) -> None:
        self.size = 0
        # In order: the lines that are never dropped, the number dropped, and the newest lines.
        self._head: deque[str] = deque()
        self._head_size = 0
        self._left_out = 0
        self._tail: deque[str] = deque()

    def add(self, line: str) -> None:
        self._tail.append(line)
        self.size += _size(line)
        while self.size > MAX_BUFFERED_CHARS:
            oldest = self._tail.popleft()
            if not self._left_out and self._head_size + _size(oldest) <= MAX_BUFFERED_CHARS // 2:
                self._head.append(oldest)
                self._head_size += _size(oldest)
            else:
                self._left_out += 1
                self.size -= _size(oldest)

    def take(self) -> list[str]:
        """Removes the oldest lines, as many as fit in a batch."""
        lines: list[str] = []
        room = MAX_BATCH_CHARS
        while self.size:
            if self._left_out and not self._head:
                count, self._left_out = self._left_out, 0
                self.put_back([f"… {count} lines were left out …"])
            source = self._head or self._tail
            if _size(source[0]) > room:
                break
            lines.append(source.popleft())
            size = _size(lines[-1])
            room -= size
            self.size -= size
            if source is self._head:
                self._head_size -= size
        return lines

    def put_back(self, lines: list[str]) -> None:
        self._head.extendleft(reversed(lines))
        size = sum(map(_size, lines))
        self._head_size += size
        self.size += size


class Output:
    def __init__(self, run_id: str, connection: Gateway) -> None:
        self._run_id = run_id
        self._connection = connection
        # A finalizer that logs can run while its thread holds this.
        self._lock = RLock()
        # Held from taking a batch until its reply arrives, so that batches stay in order.
        self._sending = Lock()
        self._backlog = Backlog()
        self._progress: Json | None = None

    def write(self, text: str) -> None:
        with self._lock:
            for line in text.splitlines() or [""]:
                for start in range(0, len(line) or 1, MAX_LINE_CHARS):
                    self._backlog.add(line[start : start + MAX_LINE_CHARS])

    def set_progress(self, done: int, total: int) -> None:
        with self._lock:
            self._progress = {"done": done, "total": total}

    def flush(self) -> None:
        """Sends the oldest lines, or keeps them for the next call if there is no session."""
        # Waiting for `finish` would hold up the other attempts.
        if not self._sending.acquire(blocking=False):
            return
        try:
            for _ in range(MAX_BATCHES_PER_FLUSH):
                with self._lock:
                    lines, progress = self._take()
                    is_last = not self._backlog.size
                self._send(self._connection.call, lines, progress)
                if is_last:
                    break
        except Disconnected:
            with self._lock:
                self._backlog.put_back(lines)
                self._progress = self._progress or progress
        finally:
            self._sending.release()

    def finish(self) -> None:
        """Sends what is buffered now, retrying until a server is reachable."""
        with self._sending:
            with self._lock:
                batches = [self._take()]
                while self._backlog.size:
                    batches.append(self._take())
            for lines, progress in batches:
                self._send(self._connection.call_with_retry, lines, progress)

    def _take(self) -> tuple[list[str], Json | None]:
        progress, self._progress = self._progress, None
        return self._backlog.take(), progress

    def _send(
        self, call: Callable[[str, Json], Json], lines: list[str], progress: Json | None
    ) -> None:
        try:
            if lines or progress:
                call("log", without_none(run_id=self._run_id, lines=lines, progress=progress))
        except GatewayError as error:
            if error.code != "unknown_run":
                log.warning("the log of run %s was refused: %s", self._run_id, error)
