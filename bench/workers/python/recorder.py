"""Writes the samples of a Python worker or peer to the file that `BENCH_SAMPLES` names."""

import os
import queue
import threading
import time

FLUSH_SECONDS = 0.1

_lines: queue.SimpleQueue[str] = queue.SimpleQueue()


def now() -> int:
    return time.time_ns() // 1000


def record(number: int, due: int = 0) -> int:
    """Records that this work starts now, and returns its number."""
    _lines.put(f"{number} {due} {now()}\n")
    return number


def start() -> None:
    threading.Thread(target=_write, daemon=True).start()


def _write() -> None:
    with open(os.environ["BENCH_SAMPLES"], "w") as file:
        while True:
            time.sleep(FLUSH_SECONDS)
            file.writelines(_lines.get() for _ in range(_lines.qsize()))
            file.flush()
