"""Runs `begin` in the transactions that an attempt opens through Django or SQLAlchemy.

A server can then end such a transaction if the worker freezes before it has marked the run.
"""

import re
import sys
from collections.abc import Hashable
from threading import Lock

from ._context import current
from ._databases import BeginAndEnd, Database, is_missing_table

NO_WRITE = re.compile(r"[\s(]*(SELECT|SHOW|DO|SAVEPOINT|RELEASE)\b", re.IGNORECASE)
LOCKING_READ = re.compile(r"\b(FOR\s+(UPDATE|SHARE)|LOCK\s+IN)\b", re.IGNORECASE)

_installing = Lock()
# Whether each database has Taskbell's tables, by its address and name.
_has_tables: dict[Hashable, bool] = {}


def uses_django() -> bool:
    """An older release lacks what the adapter needs, so the worker leaves it alone."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    is_set_up = "django.db" in sys.modules and settings is not None and settings.configured
    return bool(is_set_up and sys.modules["django"].VERSION >= (4, 1))


def uses_sqlalchemy() -> bool:
    return not getattr(sys.modules.get("sqlalchemy"), "__version__", "1.").startswith("1.")


def watch_transactions() -> None:
    """Each attempt calls this, since the app may import its framework late."""
    with _installing:
        if uses_django():
            from ._databases import django

            django.watch(_statements_before)
        if uses_sqlalchemy():
            from ._databases import sqlalchemy

            sqlalchemy.watch(_statements_before)


def _statements_before(sql: str, database: Database, address: Hashable) -> BeginAndEnd | None:
    """Returns `begin` and `end` if `sql` takes row locks for an attempt in the app's database.

    A server can find only one connection of an attempt, so no other may run `begin`.
    """
    attempt = current.get()
    if attempt is None or (NO_WRITE.match(sql) and not LOCKING_READ.search(sql)):
        return None
    if (statements := attempt.begin_and_end()) and address not in _has_tables:
        try:
            _has_tables[address] = bool(database.query("SHOW TABLES LIKE 'TaskSetting'"))
        except Exception as error:
            if not is_missing_table(error):
                raise
            _has_tables[address] = False
    return statements if _has_tables.get(address) else None
