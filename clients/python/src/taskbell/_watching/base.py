"""Which attempt a connection's open transaction belongs to."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from threading import RLock
from typing import Any, ClassVar

from .._databases import Statement
from .._databases.dbapi import DbApi
from .._databases.statements import Kind
from .._open_transactions import Caller, OpenTransactions

SHARED = (
    "another attempt has used this connection in the same transaction: "
    "give each attempt its own connection, and roll back after an error"
)
# A savepoint counts as a write, so that `run.transaction` is followed from its start.
WRITES = (Kind.WRITE, Kind.CALL, Kind.SAVEPOINT)


class WatchedConnection(ABC):
    engine: ClassVar[str]

    def __init__(self) -> None:
        self.lock = RLock()
        self.is_busy = False
        # The thread that used the connection last.
        self.thread = 0
        # Those of the attempt that has written in the open transaction last.
        self.owner: OpenTransactions | None = None
        # It is None until the database has been asked.
        self._has_tables: bool | None = None

    @staticmethod
    def key_of(connection: Any) -> Any:
        """Returns the object that stands for the connection, or None if it is gone."""
        return connection

    @abstractmethod
    def run(self, database: DbApi, by: Caller, sql: str, call: Callable[[], Any]) -> Any:
        """Makes the driver's `call`, which amounts to `sql`."""

    @abstractmethod
    def _is_apps_transaction(self, database: DbApi) -> bool: ...

    @abstractmethod
    def _begin(self, database: DbApi, begin: Statement, end: Statement | None) -> None: ...

    @abstractmethod
    def _release(self, database: DbApi) -> None:
        """Takes the connection from its attempt."""

    def _join(self, database: DbApi, transactions: OpenTransactions) -> None:
        connection, owner = self.key_of(database.target), self.owner
        if owner is transactions:
            transactions.refusals.setdefault(connection, None)
            return
        statements = transactions.begin_and_end(self.engine)
        if not statements or not (owner or self._is_apps_transaction(database)):
            return
        if owner and not owner.has_succeeded and connection in owner.refusals:
            for each in (owner, transactions):
                each.refusals[connection] = RuntimeError(SHARED)
        self._release(database)
        self.owner = transactions
        transactions.refusals.setdefault(connection, None)
        self._begin(database, *statements)

    def _note_end(self, database: DbApi, by: OpenTransactions | None, is_undone: bool) -> None:
        connection = self.key_of(database.target)
        if by := by or self.owner:
            by.refusals.pop(connection, None)
        if self.owner and self.owner is not by and is_undone:
            self.owner.refusals[connection] = RuntimeError(SHARED)

    def _check_mark(self, database: DbApi, by: Caller) -> None:
        owner = self.owner if by.is_marking else None
        if owner and (refusal := owner.refusals.get(self.key_of(database.target))):
            raise refusal
