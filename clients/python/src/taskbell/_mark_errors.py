"""Turns the errors of a mark's statement into ones that name the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._databases import is_in_aborted_transaction, is_missing_table
from ._databases.postgres import ABORTED
from ._errors import WrongDatabase

REMEDY = "connect to the app's own database, and not to a replica"
OLD_SNAPSHOT = (
    "under REPEATABLE READ or SERIALIZABLE, PostgreSQL cannot mark a run whose lease was renewed "
    "or whose task has changed since the transaction's snapshot: use READ COMMITTED"
)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_missing_table(error):
            cause = f"the connection's database does not have Taskbell's tables: {REMEDY}"
            raise WrongDatabase(cause) from error
        if is_in_aborted_transaction(error):
            raise RuntimeError(ABORTED) from None
        raise
