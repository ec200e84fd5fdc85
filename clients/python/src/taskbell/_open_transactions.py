"""The transactions that an attempt has open on the app's database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ._databases import BeginAndEnd


class OpenTransactions:
    def __init__(self, begin_and_end: Callable[[str], BeginAndEnd | None]) -> None:
        # It takes the engine of a connection.
        self.begin_and_end = begin_and_end
        # For each connection that the attempt has written on, the error that a mark must raise.
        self.refusals: WeakKeyDictionary[Any, Exception | None] = WeakKeyDictionary()
        self.has_succeeded = False

    @contextmanager
    def activated(self, *, is_marking: bool = False) -> Iterator[None]:
        token = caller.set(Caller(self, is_marking))
        try:
            yield
        finally:
            caller.reset(token)

    def is_active(self) -> bool:
        return caller.get().transactions is self


class Caller(NamedTuple):
    transactions: OpenTransactions | None
    # Whether the statements that it sends now are marks.
    is_marking: bool


NO_ATTEMPT = Caller(None, False)
# The attempt that the current thread or asyncio task works on.
caller: ContextVar[Caller] = ContextVar("taskbell.caller", default=NO_ATTEMPT)
