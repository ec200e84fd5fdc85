"""Converts between Python values and the protocol's JSON."""

import json
from datetime import timedelta
from decimal import Decimal
from typing import Any

from ._data import dumps

Json = dict[str, Any]
Seconds = float | timedelta


def encode(value: object) -> bytes:
    # Replace lone surrogates, such as those in a file name that is not UTF-8, because the server
    # rejects them.
    return dumps(value).encode(errors="replace")


def decode(text: str | bytes) -> Any:
    # `int` rejects text of over 4,300 digits, and one task's data must not end the session.
    return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))


def without_none(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def seconds(duration: Seconds) -> float:
    count = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(count, int | float) or not 0 <= count < float("inf"):
        raise ValueError(f"{duration!r} is neither seconds nor a timedelta, of 0 or more")
    return count


def duration_text(duration: Seconds | str | None) -> str | None:
    if duration is None or isinstance(duration, str):
        return duration
    return f"{round(seconds(duration) * 1000)}ms"


def normalize_type(task_type: str) -> str:
    """Trims and lowercases a type as the server does, mapping each character to exactly one."""
    return "".join(character.lower()[0] for character in task_type.strip())
