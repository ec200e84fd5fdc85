"""A connection of PyMySQL, mysqlclient, mysql-connector-python, psycopg, psycopg2 or sqlite3."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from .._wake import wake
from . import postgres
from .base import NO_COMMIT, Database, is_in_progress, run_on_cursor
from .postgres import Status

IN_BLOCK = (
    "run.transaction cannot commit inside `with connection.transaction()`: "
    "use it in place of that block, or call run.complete in the block"
)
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

    @property
    def raw(self) -> Any:
        return self.target

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> tuple[int, Iterable[Any]]:
        if self.engine == "postgres":
            return postgres.execute(self.target, sql, parameters)
        cursor = self.target.cursor()
        if self.engine == "mysql":
            return run_on_cursor(cursor, sql.replace("?", "%s"), parameters)
        cursor.row_factory = None
        return run_on_cursor(cursor, sql, parameters)

    def in_transaction(self) -> bool:
        return self._driver_in_transaction(self.target)

    def is_in_block(self) -> bool:
        return self.engine == "postgres" and postgres.is_in_block(self.target)

    def can_refuse_commits(self) -> bool:
        return super().can_refuse_commits() and hasattr(self.target, "__dict__")

    def begin_reading(self) -> bool:
        if self.engine == "postgres":
            return postgres.status(self.target) in (Status.IDLE, Status.CLOSED)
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
        if self.is_aborted():
            self.abort()
            raise RuntimeError(postgres.ABORTED)
        self.target.commit()
        if self._ignores_commit():
            self.write("COMMIT")
        _end_pending(id(self.target), has_committed=True)

    def abort(self) -> None:
        _end_pending(id(self.target), has_committed=False)
        try:
            if self.is_in_block():
                # psycopg refuses `rollback` here, and the rest of the block needs a transaction.
                self.write("ROLLBACK AND CHAIN")
                return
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
        if self.engine == "postgres":
            postgres.on_end(self.target, partial(_end_pending, id(self.target)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self.is_in_block():
            raise RuntimeError(IN_BLOCK)
        restores_autocommit = False
        try:
            if not self.in_transaction():
                # After a BEGIN, each write after a deadlock or a rollback would commit alone.
                restores_autocommit = self.engine != "sqlite"
                if restores_autocommit:
                    self._set_autocommit(False)
                else:
                    self.write("BEGIN")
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
                    self._set_autocommit(True)
            except Exception:
                self.close()

    def _set_autocommit(self, is_on: bool) -> None:
        if self.engine == "postgres":
            postgres.set_autocommit(self.target, is_on)
        else:
            self.write(f"SET autocommit = {is_on:d}")

    @contextmanager
    def _refusing_commits(self) -> Iterator[None]:
        """Hides this one connection's `commit`. A class that is written in C may not allow that."""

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
        """With `autocommit=True`, sqlite3 and psycopg2 end a transaction only by a statement."""
        connection = self.target
        if self.engine == "postgres":
            return postgres.status(connection) in (Status.OPEN, Status.ABORTED)
        is_autocommit = self.engine == "sqlite" and getattr(connection, "autocommit", None) is True
        return is_autocommit and connection.in_transaction


def _end_pending(key: int, has_committed: bool) -> None:
    if (is_urgent := _pending.pop(key, None)) is not None and has_committed:
        wake(is_urgent)
