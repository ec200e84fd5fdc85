"""Checks the syntax of a cron expression. Servers compute its fire times."""

import re
from dataclasses import dataclass
from datetime import timedelta

from ._durations import to_duration
from ._text import check_text, to_plain, trim

MAX_CRON_CHARS = 1000
MIN_INTERVAL = timedelta(milliseconds=100)
SHORTHANDS = {"@YEARLY", "@ANNUALLY", "@MONTHLY", "@WEEKLY", "@DAILY", "@MIDNIGHT", "@HOURLY"}
MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
WEEKDAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"


@dataclass(frozen=True)
class Field:
    name: str
    min: int
    max: int
    max_step: int
    # The names of the values from `min` on.
    names: str = ""
    wraps: bool = True

    def value(self, text: str) -> int:
        for index, name in enumerate(self.names.split()):
            if len(text) >= 3 and name.startswith(text):
                return self.min + index
        return _number(f"the {self.name}", text, self.min, self.max)

    def check_list(self, text: str) -> None:
        for item in text.split(","):
            self.check_item(item)

    def check_item(self, item: str) -> None:
        """Checks `*`, `a` or `a-b`, each with an optional `/step`."""
        values, has_step, step = item.partition("/")
        if has_step:
            _number(f"the {self.name}'s step", step, 1, self.max_step)
        if values == "*" or (has_step and not values):
            return
        ends = [self.value(end) for end in values.split("-", 1)]
        if ends[0] > ends[-1] and not self.wraps:
            raise ValueError(f"the {self.name} {ends[0]} is after {ends[-1]}")


SECOND = Field("second", 0, 59, 60)
MINUTE = Field("minute", 0, 59, 60)
HOUR = Field("hour", 0, 23, 24)
DAY = Field("day of the month", 1, 31, 31)
MONTH = Field("month", 1, 12, 12, MONTHS)
UNIX_WEEKDAY = Field("weekday", 0, 7, 7, WEEKDAYS)
QUARTZ_WEEKDAY = Field("weekday", 1, 7, 7, WEEKDAYS)
YEAR = Field("year", 1970, 2199, 229, wraps=False)


def check_cron(expression: object) -> str:
    text = trim(check_text("cron", expression, MAX_CRON_CHARS))
    plain = to_plain(text)
    if interval := re.fullmatch("@(?:every|delay)(.*)", plain.lower()):
        if to_duration("cron", interval[1].strip()) < MIN_INTERVAL:
            raise ValueError("cron: the shortest interval is 100ms")
        return text
    try:
        if not plain.isascii():
            raise ValueError("it has a character that is not ASCII")
        _check_expression(plain.upper())
    except ValueError as error:
        raise ValueError(f"cron: {text!r} is not valid: {error}") from None
    return text


def _check_expression(text: str) -> None:
    if text in SHORTHANDS:
        return
    if text.startswith("@"):
        raise ValueError("there is no such shorthand")
    if text.startswith(("TZ=", "CRON_TZ=")):
        raise ValueError("give the zone as `time_zone`")
    fields = re.findall(r"\S+", text, re.ASCII)
    if len(fields) not in (5, 6, 7):
        raise ValueError(f"it needs 5 fields (Unix), or 6 or 7 (Quartz), not {len(fields)}")
    is_unix = len(fields) == 5
    second, minute, hour, day, month, weekday, *year = ["0", *fields] if is_unix else fields
    SECOND.check_list(second)
    MINUTE.check_list(minute)
    HOUR.check_list(hour)
    _check_days(day)
    MONTH.check_list(month)
    _check_weekdays(weekday, is_unix)
    YEAR.check_list(year[0] if year else "*")
    if is_unix and "?" in (day, weekday):
        raise ValueError("? belongs to Quartz expressions, which have 6 or 7 fields")
    if is_unix and day.startswith("L-") and weekday != "*":
        raise ValueError("L-n needs * in the weekday field")
    if not is_unix and day != "?" and any(map(_depends_on_numbering, weekday.split(","))):
        raise ValueError(
            "1 is Sunday in Quartz but Monday in Spring; write names such as MON-FRI, "
            "or put ? in the day-of-month field for Quartz's numbers"
        )


def _check_days(text: str) -> None:
    if text.startswith("L-"):
        _number("the number after L-", text[2:].removesuffix("W"), 0, 30)
    elif text != "?":
        for item in text.split(","):
            if item.endswith("W") and item != "LW":
                DAY.value(item[:-1])
            elif item not in ("L", "LW"):
                DAY.check_item(item)


def _check_weekdays(text: str, is_unix: bool) -> None:
    field = UNIX_WEEKDAY if is_unix else QUARTZ_WEEKDAY
    for item in [] if text == "?" else text.split(","):
        weekday, has_nth, nth = item.partition("#")
        if has_nth:
            field.value(weekday)
            _number("the number after #", nth, 1, 5)
        elif not item.endswith("L"):
            field.check_item(item)
        elif is_unix or item != "L":
            field.value(item[:-1])


def _depends_on_numbering(item: str) -> bool:
    days, step, *_ = [*re.split("[/#]", item, maxsplit=1), "1"]
    return any(map(str.isdigit, days)) or (item.startswith(("*", "/")) and step != "1")


def _number(what: str, text: str, low: int, high: int) -> int:
    if not text.isdigit() or not low <= int(text) <= high:
        raise ValueError(f"{what} must be from {low} to {high}, not {text!r}")
    return int(text)
