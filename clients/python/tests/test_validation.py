"""What a task accepts, with no database."""

import json
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from taskbell import Task, Worker
from taskbell._data import convert

CASES = Path(__file__).parents[3] / "core/cases"
NOW = datetime(2030, 1, 31, 9, 0, 0, 250_000, tzinfo=timezone(timedelta(hours=8)))


def cases(name):
    lines = (CASES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    assert lines
    return map(json.loads, lines)


def is_valid(**fields):
    try:
        Task("mail", **fields)
    except ValueError:
        return False
    return True


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize("name", ["quartz", "unix", "dst", "never", "typed"])
def test_valid_crons(name):
    for case in cases(name):
        Task("mail", cron=case["cron"], time_zone=case.get("zone"))


def test_invalid_crons():
    others = [
        "",
        "0 0 9 * * 1",
        "0 9 ? * *",
        "TZ=UTC 0 9 * * *",
        "@every 99ms",
        "@every",
        "*/61 * * * *",
    ]
    crons = [case["cron"] for case in cases("invalid")] + others
    assert [cron for cron in crons if is_valid(cron=cron)] == []


def test_zones():
    for case in cases("zones"):
        assert is_valid(cron="@daily", time_zone=case["zone"]) != ("invalid" in case), case
    assert Task("a", time_zone=ZoneInfo("Europe/Paris")).schedule.time_zone == "Europe/Paris"


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (90, "1m 30s"),
        (0.0001, "1ms"),
        (timedelta(days=2), "48h"),
        ("1h30m", "1h 30m"),
        ("1.5 Hours", "1h 30m"),
        ("500ms", "500ms"),
        ("１ｗ", "168h"),
        ("PT1M", "1m"),
        ("01:00:01", "1h 1s"),
    ],
)
def test_durations(given, stored):
    assert Task("mail", backoff=given).options == {"backoff": stored}


def test_a_ladder_takes_any_durations():
    waits, stored = (15, "1m", timedelta(hours=2)), ["15s", "1m", "2h"]
    assert Task("mail", backoff=waits).options == {"backoff": stored}
    worker = Worker()
    worker.handler("mail", backoff=waits)(print)
    worker.recurring("mail", "@daily", backoff=waits)
    assert worker._types[0]["backoff"] == worker._recurring[0]["options"]["backoff"] == stored
    with pytest.raises(ValueError, match="backoff: a list needs 1 to 100"):
        worker.handler("other", backoff=[])


def test_values_at_the_limits():
    Task("对" * 256, "x" * 65_533, id="😀" * 256, mutex="m" * 128, context=nested(100), priority=0)
    Task("mail", "[" * 200 + '"', cron="@every 100ms", at=NOW, until=date(2040, 1, 1))
    assert Task("mail", after_tasks="parent").options == {"after": ["parent"]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": " \u200b"}, "type: is blank"),
        ({"type": "a\nb"}, "control character"),
        ({"id": " "}, "blank"),
        ({"id": "a "}, "end in a space"),
        ({"id": "a" * 257}, "256 characters"),
        ({"id": "a\0"}, "id: .* NUL"),
        ({"group": "a\0"}, "group: .* NUL"),
        ({"id": 7}, "id: must be a str"),
        ({"group": "\ud800"}, "surrogate"),
        ({"canary": "v" * 21}, "20 characters"),
        ({"canary": "v2", "stable": True}, "not both"),
        ({"priority": True}, "priority"),
        ({"data": "对" * 21_845}, "65535 bytes"),
        ({"data": nested(101)}, "100 levels"),
        ({"data": {"\udc80": 1}}, "surrogate"),
        ({"data": float("nan")}, "data: Out of range"),
        ({"data": {1}}, "set is neither"),
        ({"context": datetime(2030, 1, 1)}, "context: .* no time zone"),
        ({"at": datetime(2030, 1, 1)}, "no time zone"),
        ({"at": date(2030, 1, 1)}, "must be a datetime"),
        ({"at": datetime.max.replace(tzinfo=timezone.utc)}, "9999-12-30"),
        ({"at": NOW, "after": 1}, "not both"),
        ({"after": -1}, "from zero"),
        ({"after": float("nan")}, "from zero"),
        ({"after": 10**400}, "ten years"),
        ({"after": "30"}, "not a duration"),
        ({"after": "30s 1h"}, "not a duration"),
        ({"after": "1.5d"}, "not a duration"),
        ({"timeout": 0}, "longer than zero"),
        ({"backoff": {"15s", "1m"}}, "backoff: .* is not seconds"),
        ({"backoff": ["15s", None]}, "backoff: None"),
        ({"ordered": "yes", "mutex": "m"}, "True or False"),
        ({"ordered": True, "mutex": "m", "after_tasks": "a"}, "no cron or parents"),
        ({"id": "a", "debounce": 5}, "both `debounce` and `max_wait`"),
        ({"id": "a", "debounce": 5, "max_wait": 9, "after_tasks": "b"}, "cannot be combined"),
        ({"max_attemps": 3}, "did you mean max_attempts"),
        ({"max_attempts": 0}, "from 1"),
        ({"shards": 10_001}, "10000"),
        ({"shards": "broadcast", "strategy": "average"}, "takes none"),
        ({"shard_params": "0=a，1=b"}, "not a pair"),
        ({"until": "2040-01-01"}, "needs a cron"),
        ({"until": "2040-02-30", "cron": "@daily"}, "not a date"),
        ({"finish_by": "25:00"}, "time of day"),
        ({"after_tasks": "a", "cron": "@daily"}, "no cron"),
        ({"after_tasks": ["a"], "id": "a"}, "itself"),
    ],
)
def test_a_bad_argument_is_named(fields, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Task(**{"type": "mail", **fields})


class Channel(Enum):
    MAIL = "mail"


@dataclass
class Line:
    price: Decimal
    weight: float = 0.0


@dataclass
class Order:
    id: UUID
    placed: datetime
    day: date
    channel: Channel
    lines: list[Line]
    by_shop: dict[int, tuple[str, int]] = field(default_factory=dict)
    gift: Line | None = None
    kind: Literal["a", "b"] = "a"


ORDER = Order(UUID(int=7), NOW, NOW.date(), Channel.MAIL, [Line(Decimal("1.10"))], {1: ("a", 2)})


def test_a_dataclass_survives_the_trip():
    data = Task("mail", ORDER).data
    assert data["placed"] == "2030-01-31T09:00:00.250000+08:00"
    assert data["lines"] == [{"price": "1.10", "weight": 0.0}]
    assert convert(data | {"added_later": 1}, Order, "data") == ORDER


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lines": [{"price": "a"}]}, r"data\.lines\[0\]\.price"),
        ({"lines": [{}]}, "missing .* 'price'"),
        ({"gift": {"price": 1, "weight": True}}, r"data\.gift\.weight"),
        ({"placed": None}, r"data\.placed"),
        ({"kind": "c"}, r"data\.kind"),
    ],
)
def test_data_that_does_not_fit_its_dataclass_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        convert(Task("mail", ORDER).data | change, Order, "data")
