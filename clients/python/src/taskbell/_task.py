"""`Task`, a validated task that is ready to be saved."""

from __future__ import annotations

import secrets
import time as clock
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, timezone
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

from ._cron import check_cron
from ._data import to_json
from ._debounce import check_debounce
from ._durations import Duration, to_duration
from ._options import check_options, whole_number
from ._text import check_column, check_id, check_name
from ._values import decode
from ._zones import check_zone

if TYPE_CHECKING:
    from typing_extensions import Unpack

MAX_TYPE_CHARS = 256
MAX_MUTEX_CHARS = 128
MAX_GROUP_CHARS = 128
MAX_CANARY_CHARS = 20
MAX_PRIORITY = 4
DEFAULT_PRIORITY = 2
# A column can hold these in any zone.
MIN_TIME = datetime(1000, 1, 2, tzinfo=timezone.utc)
MAX_TIME = datetime(9999, 12, 30, tzinfo=timezone.utc)


class ScheduleFields(TypedDict, total=False):
    after: Duration | None
    at: datetime | None
    cron: str | None
    time_zone: str | ZoneInfo | None


class TaskFields(ScheduleFields, total=False):
    id: str | None
    debounce: Duration | None
    max_wait: Duration | None
    mutex: str | None
    priority: int | None
    group: str | None
    canary: str | None
    stable: bool
    context: object
    max_attempts: int | None
    backoff: Duration | Sequence[Duration] | None
    timeout: Duration | None
    expires_after: Duration | None
    ordered: bool | None
    misfire: str | None
    misfire_after: Duration | None
    until: date | str | None
    max_rounds: int | None
    jitter: Duration | None
    calendar: str | None
    after_tasks: str | Iterable[str] | None
    finish_by: Duration | time | None
    shards: int | str | None
    shard_params: str | None
    disabled_shards: Iterable[int] | None
    strategy: str | None
    failover: bool | None
    description: str | None


class Saved(NamedTuple):
    """`created` is False if a task had this id already. That task is left as it was.

    A debounced save always takes effect, so it gives True.
    """

    id: str
    created: bool


@dataclass(frozen=True)
class Schedule:
    """When a task runs. With a `cron`, `after` or `at` is the earliest that it does."""

    after: timedelta | None
    at: datetime | None
    cron: str | None
    time_zone: str

    @staticmethod
    def checked(
        after: object = None, at: object = None, cron: object = None, time_zone: object = None
    ) -> Schedule:
        if after is not None and at is not None:
            raise ValueError("give `after` or `at`, not both")
        return Schedule(
            None if after is None else to_duration("after", after),
            None if at is None else _check_time(at),
            None if cron is None else check_cron(cron),
            "GMT" if time_zone is None else check_zone(time_zone),
        )

    def start(self, now: datetime) -> datetime | None:
        return self.at if self.after is None else now + self.after


class Task:
    """A task for `schedule_many`. It takes the arguments of `schedule`, and checks them at once."""

    def __init__(self, type: str, data: object = None, **fields: Unpack[TaskFields]) -> None:
        given: dict[str, Any] = dict(fields)
        id, group, priority = (given.pop(name, None) for name in ("id", "group", "priority"))
        self.type = check_name("type", type, MAX_TYPE_CHARS) or ""
        if not self.type:
            raise ValueError("type: is blank")
        self.id = None if id is None else check_id(id)
        self.group = None if group is None else check_column("group", group, MAX_GROUP_CHARS)
        self.priority = whole_number(
            "priority", DEFAULT_PRIORITY if priority is None else priority, 0, MAX_PRIORITY
        )
        self.mutex = check_name("mutex", given.pop("mutex", None), MAX_MUTEX_CHARS)
        self.canary = check_name("canary", given.pop("canary", None), MAX_CANARY_CHARS)
        self.stable = bool(given.pop("stable", False))
        if self.stable and self.canary:
            raise ValueError("give `canary` or `stable`, not both")
        times = {name: given.pop(name, None) for name in ScheduleFields.__annotations__}
        self.schedule = Schedule.checked(**times)
        self.debounce, self.max_wait = check_debounce(
            given.pop("debounce", None), given.pop("max_wait", None)
        )
        self.data_json = _column("data", data)
        self.context_json = _column("context", given.pop("context", None))
        self.options = check_options(
            given, recurring=self.schedule.cron is not None, has_mutex=self.mutex is not None
        )
        self.options_json = _column("options", self.options or None)
        if self.id in self.options.get("after", []):
            raise ValueError("after_tasks: a task cannot run after itself")
        if self.debounce:
            self.schedule = self._debounced_schedule()

    def _debounced_schedule(self) -> Schedule:
        if self.id is None:
            raise ValueError("debounce: needs an id")
        if self.schedule.after or self.schedule.at or self.schedule.cron:
            raise ValueError("debounce: sets the task's time, so it takes no schedule")
        if "after" in self.options or self.options.get("ordered"):
            raise ValueError("debounce: cannot be combined with `after_tasks` or `ordered`")
        return replace(self.schedule, after=self.debounce)

    @property
    def data(self) -> Any:
        """The data as a handler will get it."""
        return decode(self.data_json or "{}")

    @property
    def context(self) -> Any:
        return decode(self.context_json or "{}")

    def __repr__(self) -> str:
        return f"<Task {self.id!r} of type {self.type!r}, {self.schedule}>"


def new_id() -> str:
    """A version 7 UUID. These sort by time, so inserts go to the end of the primary key."""
    number = (clock.time_ns() // 1_000_000) << 80 | 7 << 76 | secrets.randbits(12) << 64
    return str(UUID(int=number | 2 << 62 | secrets.randbits(62)))


def _column(field: str, value: object) -> str | None:
    return None if value is None else to_json(field, value)


def _check_time(at: object) -> datetime:
    if not isinstance(at, datetime):
        raise TypeError(f"at: must be a datetime, not {type(at).__name__}")
    if at.utcoffset() is None:
        raise ValueError(f"at: the datetime {at} has no time zone")
    if not MIN_TIME <= at <= MAX_TIME:
        raise ValueError(f"at: must be from {MIN_TIME.date()} to {MAX_TIME.date()}")
    return at.astimezone(timezone.utc)
