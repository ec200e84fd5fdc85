"""Time in the samples' unit, microseconds, and waiting for a condition."""

import time
from collections.abc import Callable

MILLI = 1_000
SECOND = 1_000_000


class TrialError(Exception):
    """A trial failed to produce a result."""


def now() -> int:
    """Microseconds since the epoch."""
    return time.time_ns() // 1_000


def seconds_from_now(seconds: float) -> int:
    """Returns a time rounded down to a millisecond, which is the databases' precision."""
    return (now() + int(seconds * SECOND)) // MILLI * MILLI


def sleep_until(moment: int) -> None:
    time.sleep(max(0, moment - now()) / SECOND)


def poll_until(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def wait_for(what: str, condition: Callable[[], bool], seconds: float = 120) -> None:
    if not poll_until(seconds, condition):
        raise TrialError(f"waited {seconds:g} s for {what}")
