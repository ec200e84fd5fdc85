"""The transactions that an attempt has open on the app's MySQL database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ._databases import BeginAndEnd


class OpenTransactions:
    def __init__(self, begin_and_end: Callable[[], BeginAndEnd | None]) -> None:
        self.begin_and_end = begin_and_end
        # Each connection with row locks, and why its writes must not commit, if they must not.
        self.connections: WeakKeyDictionary[Any, str | None] = WeakKeyDictionary()
        # The connection that has run `begin`. A server can find only one for each attempt.
        self.announced: WeakSet[Any] = WeakSet()
        self.has_succeeded = False

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)

    def require_intact(self) -> None:
        for reference in self.connections.keyrefs():
            if (connection := reference()) and (problem := self.connections.get(connection)):
                raise RuntimeError(problem)


# Those of the attempt that the current thread or asyncio task works on.
active: ContextVar[OpenTransactions | None] = ContextVar("taskbell.transactions", default=None)
