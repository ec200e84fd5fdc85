"""Durations as arguments, and as the text that the server reads."""

import re
from datetime import timedelta

from ._text import to_plain

Duration = float | timedelta | str

MAX_DURATION = timedelta(days=3650)
MILLISECOND = timedelta(milliseconds=1)
# Each unit's length in seconds, and its spellings.
UNITS = [
    (604_800, "weeks?|wks?|w"),
    (86_400, "days?|d"),
    (3600, "hours?|hrs?|h"),
    (60, "minutes?|mins?|m"),
    (1, "seconds?|secs?|s"),
    (1e-3, "milliseconds?|millis?|msecs?|ms"),
    (1e-6, "microseconds?|micros?|usecs?|µsecs?|us|µs"),
    (1e-9, "nanoseconds?|nanos?|nsecs?|ns"),
]
NUMBER = r"([0-9]{1,18}(?:[.,][0-9]{1,9})?)"
WORDS = re.compile("".join(rf"(?:{NUMBER} *(?:{unit})(?:,? +(?=.))?)?" for _, unit in UNITS))
ISO = re.compile(
    rf"p(?:{NUMBER}w)?(?:{NUMBER}d)?(?:t(?=.)(?:{NUMBER}h)?(?:{NUMBER}m)?(?:{NUMBER}s)?)?"
)
CLOCK = re.compile(r"()()([0-9]{1,9}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]{1,9})?)")


def to_duration(field: str, value: object) -> timedelta:
    """Reads seconds, a `timedelta`, or text such as `1h 30m`."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str):
        seconds = _parse(field, value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        raise TypeError(f'{field}: {value!r} is not seconds, a timedelta or text such as "1h 30m"')
    if not 0 <= seconds <= MAX_DURATION.total_seconds():
        raise ValueError(f"{field}: must be from zero to ten years, not {value!r}")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Rounds up to a millisecond."""
    rest, parts = -(-duration // MILLISECOND), []
    for size, unit in [(3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")]:
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts) or "0s"


def _parse(field: str, text: str) -> float:
    plain = to_plain(text).lower()
    match = WORDS.fullmatch(plain) or ISO.fullmatch(plain) or CLOCK.fullmatch(plain)
    counts = zip(match.groups() if match else [], UNITS, strict=False)
    parts = [(count, size) for count, (size, _) in counts if count]
    # Only the last unit may have a fraction, and only if it is an hour or less.
    whole = parts[:-1] if parts and parts[-1][1] <= 3600 else parts
    if not parts or not all(count.isdigit() for count, _ in whole):
        raise ValueError(f'{field}: {text!r} is not a duration such as "30s" or "1h 30m"')
    return sum(float(count.replace(",", ".")) * size for count, size in parts)
