"""Keeps the transaction of an open `run.transaction` from ending before its mark."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ._databases import Database, is_in_aborted_transaction, is_missing_savepoint
from ._databases.postgres import ABORTED
from ._errors import GiveUp

IN_USE = (
    "this connection is inside run.transaction, which marks the run and commits at its end: "
    "do not commit, mark or nest in it, and give each attempt its own connection"
)
ENDED = (
    "the transaction ended inside run.transaction: "
    "do not commit, roll back, run DDL or reconnect in it, nor ignore a deadlock"
)


class Block:
    """An open `run.transaction`. Set `checkpoint` to commit that, and not complete the run."""

    __slots__ = ("checkpoint",)

    def __init__(self, checkpoint: object) -> None:
        self.checkpoint = checkpoint


# By the `id()` of the connection or session, for all attempts.
_open: dict[int, Block] = {}


def require_no_block(database: Database) -> None:
    if id(database.target) in _open:
        raise RuntimeError(IN_USE)


@contextmanager
def reserving(database: Database, block: Block) -> Iterator[None]:
    """Refuses a second block, whose commit would save the first one's writes with no mark."""
    key = id(database.target)
    if _open.setdefault(key, block) is not block:
        raise RuntimeError(IN_USE)
    try:
        yield
    finally:
        del _open[key]


def note_transaction(database: Database) -> None:
    """A driver starts the next transaction without notice, but a savepoint ends with its own."""
    database.write("SAVEPOINT taskbell_block")


@contextmanager
def keeping_earlier_writes(database: Database) -> Iterator[None]:
    """If the block raises, it undoes only the writes since `note_transaction`, if it can."""
    try:
        with database.nested():
            yield
            if database.is_aborted():
                raise RuntimeError(ABORTED)
    except BaseException:
        with suppress(Exception):
            database.write("ROLLBACK TO SAVEPOINT taskbell_block")
            database.write("RELEASE SAVEPOINT taskbell_block")
            database.keeps_transaction = True
        raise


def require_same_transaction(database: Database) -> None:
    try:
        database.write("RELEASE SAVEPOINT taskbell_block")
    except Exception as error:
        if is_in_aborted_transaction(error):
            raise RuntimeError(ABORTED) from None
        if not is_missing_savepoint(error):
            raise
        # Such a connection has no silent rollbacks or reconnects. So the writes have probably
        # committed, and each retry would repeat them.
        raise (RuntimeError if database.can_refuse_commits() else GiveUp)(ENDED) from None
