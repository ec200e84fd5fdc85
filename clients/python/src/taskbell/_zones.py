"""Checks a cron's time zone."""

import functools
import re
import zoneinfo

from ._text import check_text, to_plain, trim

MAX_ZONE_CHARS = 64
MAX_OFFSET_SECONDS = 18 * 3600
UTC_NAMES = {"", "Z", "UT", "UTC", "GMT", "GMT0", "ETC/UTC", "ETC/GMT"}
OFFSETS = [
    r"([0-9]{1,2})(?::([0-5][0-9])(?::([0-5][0-9]))?)?",
    r"([0-9]{2})([0-5][0-9])([0-5][0-9])?",
]


def check_zone(zone: object) -> str:
    """Takes an IANA name, a `ZoneInfo`, or an offset as Java writes it."""
    if isinstance(zone, zoneinfo.ZoneInfo):
        zone = zone.key
    text = trim(check_text("time_zone", zone, MAX_ZONE_CHARS))
    plain = to_plain(text)
    compact = "".join(plain.split()).upper()
    if offset := re.fullmatch("(?:UTC|UT|GMT)?[+-](.*)", compact):
        if not _is_offset(offset[1]):
            raise ValueError(f"time_zone: {text!r} is not an offset from -18:00 to +18:00")
    elif compact not in UTC_NAMES and plain.lower() not in _names():
        raise ValueError(
            f'time_zone: {text!r} is not an IANA name such as "America/Chicago", or an offset such '
            'as "GMT+8". If this system lacks the zone, install the package tzdata.'
        )
    return text or "GMT"


def _is_offset(digits: str) -> bool:
    for pattern in OFFSETS:
        if match := re.fullmatch(pattern, digits):
            hours, minutes, seconds = map(int, match.groups("0"))
            return hours * 3600 + minutes * 60 + seconds <= MAX_OFFSET_SECONDS
    return False


@functools.cache
def _names() -> set[str]:
    # Some systems list their own setting among the zones.
    return {name.lower() for name in zoneinfo.available_timezones()} - {"localtime"}
