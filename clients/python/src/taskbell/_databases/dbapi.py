"""A connection of PyMySQL, mysqlclient, mysql-connector-python or sqlite3."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._wake import wake
from .base import Database, Statement, run_on_cursor

MAX_PENDING = 1024
# The `id()` of each connection whose commit needs a wake-up, since sqlite3's take no weak
# references. An entry that stays after a plain commit costs at most one needless wake-up.
_pending: OrderedDict[int, bool] = OrderedDict()


class DbApi(Database):
    def __init__(self, connection: Any, engine: str) -> None:
        self._connection = connection
        self._engine = engine

    @property
    def engine(self) -> str:
        return self._engine

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        cursor = self._connection.cursor()
        if self.engine == "mysql":
            return run_on_cursor(cursor, sql.replace("?", "%s"), parameters)
        cursor.row_factory = None
        return run_on_cursor(cursor, sql, parameters)

    def in_transaction(self) -> bool:
        return self._driver_in_transaction(self._connection)

    def commit(self) -> None:
        self._connection.commit()
        if self._ignores_commit():
            self.write("COMMIT")
        if _pending.pop(id(self._connection), False):
            wake()

    def abort(self) -> None:
        _pending.pop(id(self._connection), None)
        try:
            self._connection.rollback()
            if self._ignores_commit():
                self.write("ROLLBACK")
        except Exception:
            self._close()

    def wake_after_commit(self) -> None:
        if not self.in_transaction():
            wake()
            return
        _pending[id(self._connection)] = True
        if len(_pending) > MAX_PENDING:
            _pending.popitem(last=False)

    @contextmanager
    def transaction(self, begin: Statement | None, end: Statement | None) -> Iterator[None]:
        try:
            if begin:
                self._try_begin(begin)
            if not self.in_transaction():
                self.write("BEGIN")
            yield
            self.commit()
        except BaseException:
            self.abort()
            raise
        finally:
            try:
                if begin and end:
                    self.write(*end)
            except Exception:
                self._close()

    def _ignores_commit(self) -> bool:
        """With `autocommit=True`, sqlite3 ends a transaction only by a statement."""
        connection = self._connection
        is_autocommit = self.engine == "sqlite" and getattr(connection, "autocommit", None) is True
        return is_autocommit and connection.in_transaction

    def _close(self) -> None:
        """Closing is the only other way to release the connection's locks."""
        with suppress(Exception):
            # A pool's proxy would otherwise return the connection to its pool.
            getattr(self._connection, "invalidate", self._connection.close)()
