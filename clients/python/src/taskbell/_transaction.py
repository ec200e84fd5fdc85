"""The context manager that `run.transaction` returns."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from ._blocks import Block
from ._databases import adapt, resolve_async
from ._marks import Marks

T = TypeVar("T")


class Transaction:
    def __init__(self, marks: Marks, connection: object, checkpoint: object) -> None:
        self._marks = marks
        self._connection: Any = connection
        self._block = Block(checkpoint)
        self._manager: AbstractContextManager[None]

    def __enter__(self) -> Block:
        return self._enter(self._connection)

    def __exit__(self, *error: Any) -> None:
        self._manager.__exit__(*error)

    async def __aenter__(self) -> Block:
        self._connection = resolve_async(self._connection)
        await self._connection.run_sync(self._enter)
        return self._block

    async def __aexit__(self, *error: Any) -> None:
        await run_to_end(self._connection, lambda _: self.__exit__(*error))

    def _enter(self, connection: object) -> Block:
        self._manager = self._marks.transaction(adapt(connection), self._block)
        self._manager.__enter__()
        return self._block


async def run_to_end(connection: object, work: Callable[[object], None]) -> None:
    """Calls `work` with the plain connection, and delays a cancellation until it has returned, so
    that no commit, rollback or `end` is cut short.
    """
    await wait_to_end(resolve_async(connection).run_sync(work))


async def wait_to_end(running: Awaitable[T]) -> T:
    """Delays a cancellation until `running` has ended."""
    task = asyncio.ensure_future(running)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    result = task.result()
    if cancellation:
        raise cancellation
    return result
