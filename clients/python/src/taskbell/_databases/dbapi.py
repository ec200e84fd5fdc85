"""A connection of PyMySQL, mysqlclient, mysql-connector-python or sqlite3."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._wake import wake
from .base import NO_COMMIT, Database, is_in_progress, run_on_cursor

MAX_PENDING = 1024
# The `id()` of each connection whose commit needs a wake-up, since sqlite3's take no weak
# references, and whether it is urgent. An entry that stays after a plain commit costs at most one
# needless wake-up.
_pending: OrderedDict[int, bool] = OrderedDict()


class DbApi(Database):
    def __init__(self, connection: Any, engine: str) -> None:
        self.target = connection
        self._engine = engine

    @property
    def engine(self) -> str:
        return self._engine

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        cursor = self.target.cursor()
        if self.engine == "mysql":
            return run_on_cursor(cursor, sql.replace("?", "%s"), parameters)
        cursor.row_factory = None
        return run_on_cursor(cursor, sql, parameters)

    def in_transaction(self) -> bool:
        return self._driver_in_transaction(self.target)

    def begin_reading(self) -> bool:
        is_sqlite = self.engine == "sqlite"
        # With `autocommit=False`, sqlite3 is always in a transaction, which may be unused.
        if is_sqlite and getattr(self.target, "autocommit", None) is not False:
            return not self.target.in_transaction
        try:
            # Both fail in a transaction that has read or written, and leave it as it is.
            self.write("PRAGMA wal_checkpoint" if is_sqlite else "SET TRANSACTION READ ONLY")
        except Exception as error:
            if not is_in_progress(error):
                raise
            return False
        return True

    def may_have_writes(self, written: Collection[object] | None) -> bool:
        # The target may be a pool's proxy, so any of those connections may be its own.
        if self.engine == "mysql" and written is not None and not written:
            return False
        return self._driver_may_have_writes(self.target)

    def is_autocommit(self) -> bool:
        """For MySQL. It does not tell whether a BEGIN has opened a transaction all the same."""
        driver = getattr(self.target, "driver_connection", self.target)
        if hasattr(driver, "get_autocommit"):
            return bool(driver.get_autocommit())
        return bool(self.query("SELECT 'on' FROM DUAL WHERE @@autocommit"))

    def commit(self) -> None:
        self.target.commit()
        if self._ignores_commit():
            self.write("COMMIT")
        if (is_urgent := _pending.pop(id(self.target), None)) is not None:
            wake(is_urgent)

    def abort(self) -> None:
        _pending.pop(id(self.target), None)
        try:
            self.target.rollback()
            if self._ignores_commit():
                self.write("ROLLBACK")
        except Exception:
            self.close()

    def close(self) -> None:
        """Releases the connection's locks when no statement can. It does not raise."""
        with suppress(Exception):
            # A pool's proxy would otherwise return the connection to its pool.
            getattr(self.target, "invalidate", self.target.close)()

    def wake_after_commit(self, is_urgent: bool = False) -> None:
        if not self.in_transaction():
            wake(is_urgent)
            return
        _pending[id(self.target)] = is_urgent or _pending.get(id(self.target), False)
        if len(_pending) > MAX_PENDING:
            _pending.popitem(last=False)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        restores_autocommit = False
        try:
            if not self.in_transaction():
                # After a BEGIN on MySQL, each write that follows a deadlock would commit alone.
                restores_autocommit = self.engine == "mysql"
                self.write("SET autocommit = 0" if restores_autocommit else "BEGIN")
            with self._refusing_commits():
                yield
            self.commit()
        except BaseException:
            if not self.keeps_transaction:
                self.abort()
            raise
        finally:
            try:
                if restores_autocommit:
                    self.write("SET autocommit = 1")
            except Exception:
                self.close()

    @contextmanager
    def _refusing_commits(self) -> Iterator[None]:
        """Hides this one connection's `commit`. A plain sqlite3 connection does not allow that."""

        def refuse() -> None:
            raise RuntimeError(NO_COMMIT)

        attributes = getattr(self.target, "__dict__", {})
        attributes.setdefault("commit", refuse)
        try:
            yield
        finally:
            if attributes.get("commit") is refuse:
                del attributes["commit"]

    def _ignores_commit(self) -> bool:
        """With `autocommit=True`, sqlite3 ends a transaction only by a statement."""
        connection = self.target
        is_autocommit = self.engine == "sqlite" and getattr(connection, "autocommit", None) is True
        return is_autocommit and connection.in_transaction
