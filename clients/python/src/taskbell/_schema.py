"""Reads what scheduling must know about a database, and checks that it has the right tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple

from ._databases import Database, is_missing_table
from ._errors import WrongDatabase

RELEASE = (0, 2, 0)
MIN_SCHEMA_VERSION = 21
NOT_MIGRATED = (
    "this database lacks Taskbell's tables, or has those of an older release: "
    "connect to the app's database, and run `taskbell migrate` on it"
)
# The time in UTC, the connection's character set, and on PostgreSQL its isolation level.
SESSION = {
    "mysql": ("CAST(UTC_TIMESTAMP(3) AS CHAR), @@character_set_client, ''", []),
    "postgres": (
        "to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.MS'), 'utf8mb4', "
        "current_setting('transaction_isolation')",
        [],
    ),
    "sqlite": ("strftime(?, 'now'), 'utf8mb4', ''", ["%Y-%m-%d %H:%M:%f"]),
}


class Session(NamedTuple):
    now: datetime
    # That of the times in `Task`.
    zone: tzinfo
    charset: str
    # Whether a write fails if another transaction has changed the row since this one's snapshot.
    has_fixed_snapshot: bool


def read_session(database: Database) -> Session:
    require_table(database, "TaskSetting")
    extras, parameters = SESSION[database.engine]
    with explaining_missing_tables():
        if database.engine == "sqlite":
            database.lock_sqlite()
        rows = database.query(f"SELECT name, value, {extras} FROM TaskSetting", parameters)
    if not rows:
        raise WrongDatabase(NOT_MIGRATED)
    _, _, now, charset, isolation = rows[0]
    return Session(
        datetime.fromisoformat(now).replace(tzinfo=timezone.utc),
        _check_schema({name: value for name, value, *_ in rows}),
        charset,
        isolation in ("repeatable read", "serializable"),
    )


def require_table(database: Database, table: str) -> None:
    """On PostgreSQL, a statement on a missing table would abort the caller's transaction."""
    find = f"SELECT 'found' WHERE to_regclass('{table}') IS NOT NULL"
    if database.engine == "postgres" and not database.query(find):
        raise WrongDatabase(f"{NOT_MIGRATED}, or add their schema to the search_path")


@contextmanager
def explaining_missing_tables() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_missing_table(error):
            raise WrongDatabase(NOT_MIGRATED) from error
        raise


def _check_schema(settings: dict[str, str]) -> tzinfo:
    """Returns the zone of the times in `Task`."""
    oldest = settings.get("oldest_release", "0.0.0")
    if tuple(map(int, re.findall("[0-9]+", oldest)[:3])) > RELEASE:
        raise WrongDatabase(f"this database needs Taskbell {oldest} or later: upgrade the package")
    version, zone = settings.get("schema_version", ""), settings.get("column_time_zone", "")
    if not version.isdecimal() or int(version) < MIN_SCHEMA_VERSION or not zone:
        raise WrongDatabase(NOT_MIGRATED)
    try:
        return datetime.strptime(zone, "%z").tzinfo or timezone.utc
    except ValueError:
        cause = f"column_time_zone in TaskSetting must be an offset such as +08:00, not {zone!r}"
        raise WrongDatabase(cause) from None
