"""The attempt that the current thread or asyncio task works on."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Current:
    log: Callable[[str], None]
    canary: str | None
    # The `traceparent` and `tracestate` that new tasks inherit.
    trace: dict[str, str]


current: ContextVar[Current | None] = ContextVar("taskbell.current", default=None)
