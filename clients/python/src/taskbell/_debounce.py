"""Checks a debounced task, and builds the SQL that saves it."""

from datetime import timedelta

from ._durations import to_duration

REPLACED = (
    *("type", "firstTriggerTime", "cronString", "timeZoneId", "dataMap", "contextMap", "options"),
    *("mutexId", "canaryVersion", "priority", "groupId"),
)


def check_debounce(quiet: object, max_wait: object) -> tuple[timedelta | None, timedelta | None]:
    if quiet is None and max_wait is None:
        return None, None
    if quiet is None or max_wait is None:
        raise ValueError("give both `debounce` and `max_wait`")
    quiet, max_wait = to_duration("debounce", quiet), to_duration("max_wait", max_wait)
    if not quiet:
        raise ValueError("debounce: the quiet time must be longer than zero")
    if max_wait < quiet:
        raise ValueError("debounce: max_wait must be at least the quiet time")
    return quiet, max_wait


def upsert_clause(engine: str) -> str:
    """Makes an INSERT replace the task and move its time.

    Unlike an INSERT and then an UPDATE, it takes the row's exclusive lock at once, so two saves
    cannot deadlock.
    """
    if engine == "mysql":
        start, inserted = "ON DUPLICATE KEY UPDATE", "VALUES({})".format
    else:
        start, inserted = "ON CONFLICT (id) DO UPDATE SET", "excluded.{}".format
    least = "min" if engine == "sqlite" else "LEAST"
    # A burst keeps the upper bound of its first save. Servers clear it when the round opens.
    bound = (
        "CASE WHEN Task.debounceUntil IS NULL OR Task.nextTriggerTime > Task.debounceUntil "
        f"OR Task.status IN (3, 4, 5) THEN {inserted('debounceUntil')} ELSE Task.debounceUntil END"
    )
    time = f"{least}({inserted('nextTriggerTime')}, {bound})"
    changes = [
        *(f"{column} = {inserted(column)}" for column in REPLACED),
        f"debounceUntil = {bound}",
        f"debounceAt = CASE WHEN Task.openRound IS NOT NULL THEN {time} END",
        f"nextTriggerTime = CASE WHEN Task.openRound IS NULL THEN {time} "
        "ELSE Task.nextTriggerTime END",
        # MySQL assigns from left to right, so this must be last.
        "status = CASE WHEN Task.status IN (3, 4, 5) THEN 0 ELSE Task.status END",
    ]
    return f"{start} {', '.join(changes)}"
