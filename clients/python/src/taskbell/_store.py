"""The SQL that inserts and edits rows of `Task`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, Protocol

from ._databases import Database, Statement, is_duplicate_key, is_serialization_failure
from ._debounce import upsert_clause
from ._schema import read_session
from ._task import Schedule, Task

MAX_BATCH_ROWS = 500
# Escaping can double this, and `max_allowed_packet` is 4 MiB or more by default.
MAX_BATCH_BYTES = 512 << 10
# Servers poll at least this often, so a task that is due later needs no wake-up.
MAX_POLL = timedelta(minutes=1)

SCHEDULE_COLUMNS = ("firstTriggerTime", "nextTriggerTime", "cronString", "timeZoneId")
COLUMNS = (
    *("id", "type", "dataMap", "contextMap", "options", "mutexId", "canaryVersion", "priority"),
    *("groupId", "createTime", *SCHEDULE_COLUMNS, "debounceUntil"),
)
NARROW_CHARSETS = ("utf8", "utf8mb3")
SKIP_TAKEN = "ON CONFLICT (id) DO NOTHING RETURNING id"
IS_UNFINISHED = "COALESCE(status, 0) IN (0, 1, 2)"

Row = tuple[object, ...]


class Store(Protocol):
    """Saves tasks. The test kit has one that keeps them in memory."""

    def insert(self, tasks: Sequence[Task]) -> list[bool]: ...
    def reschedule(self, id: str, schedule: Schedule) -> bool: ...
    def pause(self, id: str) -> bool: ...
    def resume(self, id: str) -> bool: ...
    def delete(self, id: str) -> bool: ...


class Progress(NamedTuple):
    # `missing`, `unfinished`, `succeeded` or `failed`.
    state: str
    # As JSON.
    result: str | None = None
    error: str | None = None


class TestStore(Store, Protocol):
    """It also takes the calls that need no `SqlStore`."""

    def signal(self, id: str, name: str, data: str) -> None: ...
    def progress(self, id: str) -> Progress: ...


@dataclass(frozen=True)
class Clock:
    """The database's time, and the zone of the times in `Task`."""

    now: datetime
    zone: tzinfo
    # Whether the columns hold instants, as on PostgreSQL, and not local times.
    has_instants: bool

    def column(self, time: datetime | None) -> datetime | str | None:
        if time is None:
            return None
        # Round up, so that a task never starts early.
        rounded = time + timedelta(microseconds=-time.microsecond % 1000)
        if self.has_instants:
            return rounded
        return rounded.astimezone(self.zone).replace(tzinfo=None).isoformat(" ", "milliseconds")

    def schedule_columns(self, schedule: Schedule, has_parents: bool = False) -> Row:
        start = schedule.start(self.now)
        if schedule.cron:
            return self.column(start), None, schedule.cron, schedule.time_zone
        due = start or self.now
        # Without a time, a child is linked to its parents even while its type is on hold.
        column = None if has_parents and due <= self.now else self.column(due)
        return None, column, None, schedule.time_zone

    def needs_wake_up(self, schedule: Schedule) -> bool:
        return bool(schedule.cron) or (schedule.start(self.now) or self.now) <= self.now + MAX_POLL


class SqlStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_postgres = database.engine == "postgres"
        now, zone, self._charset, self._has_fixed_snapshot = read_session(database)
        self._clock = Clock(now, zone, has_instants=self._is_postgres)

    def insert(self, tasks: Sequence[Task]) -> list[bool]:
        # This can refuse a task, so it comes before any write.
        rows = [(task.debounce is not None, self._row(task)) for task in tasks]
        created: list[bool] = []
        # The rows keep the caller's order, since ordered tasks run in it.
        for is_debounced, neighbours in groupby(rows, key=itemgetter(0)):
            save = self._debounce if is_debounced else self._add_first_of_each_id
            created += save([row for _, row in neighbours])
        new = (task for task, is_new in zip(tasks, created, strict=True) if is_new)
        if any(self._clock.needs_wake_up(task.schedule) for task in new):
            self._database.wake_after_commit()
        return created

    def reschedule(self, id: str, schedule: Schedule) -> bool:
        changes = "".join(f"{column} = ?, " for column in SCHEDULE_COLUMNS)
        revive = "status = CASE WHEN status IN (3, 4, 5) THEN 0 ELSE status END"
        found = self._update(id, changes + revive, self._clock.schedule_columns(schedule))
        if found and self._clock.needs_wake_up(schedule):
            self._database.wake_after_commit()
        return found

    def pause(self, id: str) -> bool:
        return self._update(id, "status = 2", condition=IS_UNFINISHED)

    def resume(self, id: str) -> bool:
        change = "status = CASE WHEN status = 2 THEN 0 ELSE status END"
        if found := self._update(id, change, condition=IS_UNFINISHED):
            self._database.wake_after_commit()
        return found

    def delete(self, id: str) -> bool:
        self._check_charset([id])
        return self._write("DELETE FROM Task WHERE id = ?", [id]) > 0

    def _row(self, task: Task) -> Row:
        row = (
            *(task.id, task.type, task.data_json, task.context_json, task.options_json),
            *(task.mutex, task.canary, task.priority, task.group),
            self._clock.column(self._clock.now),
            *self._clock.schedule_columns(task.schedule, "after" in task.options),
            self._clock.column(self._clock.now + task.max_wait if task.max_wait else None),
        )
        self._check_charset(row)
        return row

    def _check_charset(self, values: Sequence[object]) -> None:
        if self._charset in NARROW_CHARSETS:
            check_charset(values, lambda: self._charset, "task")

    def _debounce(self, rows: list[Row]) -> list[bool]:
        # PostgreSQL cannot change a row twice in one statement.
        for part in _split_at_repeated_ids(rows) if self._is_postgres else [rows]:
            for batch in _batches(part):
                self._write(*_insert(batch, upsert_clause(self._database.engine)))
        return [True] * len(rows)

    def _add_first_of_each_id(self, rows: list[Row]) -> list[bool]:
        first: dict[object, Row] = {}
        for row in rows:
            first.setdefault(row[0], row)
        added = {row[0] for batch in _batches(list(first.values())) for row in self._add(batch)}
        return [row[0] in added and first[row[0]] is row for row in rows]

    def _add(self, rows: list[Row]) -> list[Row]:
        """Returns the rows whose ids were free."""
        if self._is_postgres:
            try:
                with self._surviving_conflicts():
                    ids = self._database.query(*_insert(rows, SKIP_TAKEN))
            except Exception as error:
                # A row that the snapshot lacks has an id, or the transaction has a real conflict.
                # A plain INSERT tells which.
                if not (
                    self._has_fixed_snapshot and is_serialization_failure(self._database, error)
                ):
                    raise
            else:
                added = {id for (id,) in ids}
                return [row for row in rows if row[0] in added]
        return self._add_or_fail(rows)

    def _add_or_fail(self, rows: list[Row]) -> list[Row]:
        """A duplicate key undoes only its own statement."""
        try:
            self._write(*_insert(rows))
        except Exception as error:
            if not is_duplicate_key(error):
                raise
        else:
            return rows
        # A SELECT of the taken ids could read an old snapshot, so try each row.
        return [row for row in rows if self._add_or_fail([row])] if len(rows) > 1 else []

    def _write(self, sql: str, parameters: Sequence[object]) -> int:
        with self._surviving_conflicts():
            return self._database.write(sql, parameters)

    def _surviving_conflicts(self) -> AbstractContextManager[None]:
        return self._database.surviving_errors() if self._has_fixed_snapshot else nullcontext()

    def _update(self, id: str, changes: str, values: Row = (), condition: str = "1 = 1") -> bool:
        self._check_charset([id])
        where = f"WHERE id = ? AND {condition}"
        if self._write(f"UPDATE Task SET {changes} {where}", [*values, id]) > 0:
            return True
        # A MySQL driver may count only the rows that changed.
        return self._database.engine == "mysql" and bool(
            self._database.query(f"SELECT id FROM Task {where} FOR UPDATE", [id])
        )


def check_charset(values: Sequence[object], charset: Callable[[], str], what: str) -> None:
    # Outside strict mode, MySQL would store a question mark instead.
    is_wide = re.search("[\U00010000-\U0010ffff]", "".join(map(str, values)))
    if is_wide and charset() in NARROW_CHARSETS:
        raise ValueError(f"the {what} has a character that utf8mb3 lacks: connect with utf8mb4")


def _insert(rows: list[Row], suffix: str = "") -> Statement:
    placeholders = ", ".join([f"({', '.join('?' * len(COLUMNS))})"] * len(rows))
    sql = f"INSERT INTO Task ({', '.join(COLUMNS)}) VALUES {placeholders} {suffix}"
    return sql, [value for row in rows for value in row]


def _split_at_repeated_ids(rows: list[Row]) -> Iterator[list[Row]]:
    part: dict[object, Row] = {}
    for row in rows:
        if row[0] in part:
            yield list(part.values())
            part = {}
        part[row[0]] = row
    yield list(part.values())


def _batches(rows: list[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    for row in rows:
        row_size = sum(len(str(value).encode()) for value in row)
        if batch and (len(batch) == MAX_BATCH_ROWS or size + row_size > MAX_BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row_size
    if batch:
        yield batch
