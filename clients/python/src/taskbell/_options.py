"""Checks a task's options, and converts them to what the `options` column holds."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from functools import partial

from ._data import MAX_JSON_BYTES
from ._durations import format_duration, to_duration
from ._text import check_id, check_text, to_plain, trim
from ._values import Json

MAX_COUNT = 2**31 - 1
MAX_SHARDS = 10_000
MAX_PARENTS = 100
MAX_WAITS = 100
STRATEGIES = ("any", "average", "avg_allocation", "odevity", "round_robin", "weighted")
TIME_OF_DAY = "([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9])?"
DATE_OR_TIME = (
    "([0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,9})?)?"
    "(Z|[+-]([01][0-9]|2[0-3])(:?[0-5][0-9])?)?)?"
)


def check_options(given: Mapping[str, object], *, recurring: bool, has_mutex: bool) -> Json:
    options = {}
    for name, value in given.items():
        if name not in READERS:
            similar = difflib.get_close_matches(name, READERS, 1)
            hint = f"; did you mean {similar[0]}?" if similar else ""
            raise ValueError(f"{name}: a task has no such field or option{hint}")
        if value is not None:
            options[name] = READERS[name](name, value)
    for name in ("until", "max_rounds", "calendar"):
        if name in options and not recurring:
            raise ValueError(f"{name}: needs a cron")
    if options.get("shards") == "broadcast" and options.get("strategy", "any") != "any":
        raise ValueError("strategy: a broadcast goes to every worker, so it takes none")
    if options.get("ordered"):
        if not has_mutex:
            raise ValueError("ordered: needs a mutex, whose tasks it puts in order")
        if recurring or "after_tasks" in options:
            raise ValueError("ordered: is for one-shot tasks, with no cron or parents")
    # The keyword `after` is the delay.
    if "after_tasks" in options:
        if recurring:
            raise ValueError("after_tasks: such a task has no times of its own, so give no cron")
        options["after"] = options.pop("after_tasks")
    return options


def whole_number(name: str, value: object, low: int = 1, high: int = MAX_COUNT) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise ValueError(f"{name}: must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def check_backoff(name: str, value: object) -> str | list[str]:
    """Reads one wait, or the waits of a retry ladder."""
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        return _duration(name, value)
    if not 1 <= len(value) <= MAX_WAITS:
        raise ValueError(f"{name}: a list needs 1 to {MAX_WAITS} waits")
    return [_duration(name, wait) for wait in value]


def _text(name: str, value: object) -> str:
    return check_text(name, value, MAX_JSON_BYTES)


def _word(name: str, value: object, words: tuple[str, ...]) -> str:
    word = to_plain(_text(name, value)).lower().replace("-", "_")
    if word not in words:
        raise ValueError(f"{name}: {value!r} is not one of {', '.join(words)}")
    return word


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name}: must be True or False, not {value!r}")
    return value


def _list(name: str, value: object) -> list[object]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes):
        raise TypeError(f"{name}: must be a list, not {type(value).__name__}")
    return list(value)


def _duration(name: str, value: object) -> str:
    return format_duration(to_duration(name, value))


def _positive_duration(name: str, value: object) -> str:
    if not to_duration(name, value):
        raise ValueError(f"{name}: must be longer than zero")
    return _duration(name, value)


def _until(name: str, value: object) -> str:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise ValueError(f"{name}: the datetime {value} has no time zone")
    text = value.isoformat() if isinstance(value, date) else to_plain(_text(name, value)).upper()
    match = re.fullmatch(DATE_OR_TIME, text)
    try:
        date.fromisoformat(match[1] if match else "")
    except ValueError:
        raise ValueError(f"{name}: {text!r} is not a date or time such as 2030-01-31") from None
    return text


def _finish_by(name: str, value: object) -> str:
    if isinstance(value, time):
        value = value.isoformat("seconds")
    if not isinstance(value, str) or ":" not in to_plain(value):
        return _positive_duration(name, value)
    if not re.fullmatch(TIME_OF_DAY, to_plain(value)):
        raise ValueError(f'{name}: {value!r} is not a time of day such as "06:00", with no zone')
    return to_plain(value)


def _parents(name: str, value: object) -> list[str]:
    ids = [value] if isinstance(value, str) else _list(name, value)
    if not 1 <= len(ids) <= MAX_PARENTS:
        raise ValueError(f"{name}: needs 1 to {MAX_PARENTS} ids")
    return [check_id(id, name) for id in ids]


def _shards(name: str, value: object) -> int | str:
    if isinstance(value, str):
        return _word(name, value, ("broadcast",))
    return whole_number(name, value, high=MAX_SHARDS)


def _disabled_shards(name: str, value: object) -> list[int]:
    return sorted({whole_number(name, shard, low=0) for shard in _list(name, value)})


def _shard_params(name: str, value: object) -> str:
    text = _text(name, value)
    pairs = trim(text).rstrip(",")
    for pair in pairs.split(",") if pairs else []:
        shard, _, parameter = pair.partition("=")
        parameter = trim(parameter).rstrip("=")
        has_equals = "=" in parameter or ("，" in parameter and "＝" in parameter)
        if not re.fullmatch("[0-9]{1,9}", to_plain(shard)) or not parameter or has_equals:
            raise ValueError(f'{name}: {pair!r} is not a pair as in "0=Beijing,1=Shanghai"')
    return text


def _strategy(name: str, value: object) -> str:
    word, _, custom = _text(name, value).partition(":")
    if to_plain(word).lower() == "custom" and trim(custom):
        return f"custom:{trim(custom)}"
    return _word(name, value, STRATEGIES)


READERS: dict[str, Callable[[str, object], object]] = {
    "max_attempts": whole_number,
    "backoff": check_backoff,
    "timeout": _positive_duration,
    "expires_after": _positive_duration,
    "ordered": _flag,
    "misfire": partial(_word, words=("once", "skip", "all")),
    "misfire_after": _duration,
    "until": _until,
    "max_rounds": whole_number,
    "jitter": _duration,
    "calendar": _text,
    "after_tasks": _parents,
    "finish_by": _finish_by,
    "shards": _shards,
    "shard_params": _shard_params,
    "disabled_shards": _disabled_shards,
    "strategy": _strategy,
    "failover": _flag,
    "description": _text,
}
