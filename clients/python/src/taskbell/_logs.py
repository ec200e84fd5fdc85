"""Copies the `logging` records of an attempt to its output."""

import functools
import logging
from contextlib import suppress

from ._context import current

FORMATTER = logging.Formatter("%(levelname)s %(name)s: %(message)s")


@functools.cache
def capture_logging() -> None:
    """Wraps `Logger.callHandlers`, which sees each record that passes its logger's level and
    filters. A handler on the root logger would turn off `lastResort` and `basicConfig`, and miss
    the loggers that do not propagate.
    """
    call_handlers = logging.Logger.callHandlers

    @functools.wraps(call_handlers)
    def call_handlers_and_copy(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)
        _copy(record)

    logging.Logger.callHandlers = call_handlers_and_copy  # type: ignore[assignment]


def _copy(record: logging.LogRecord) -> None:
    attempt = current.get()
    if attempt is None or str(record.name).partition(".")[0] == "taskbell":
        return
    # Formatting calls the app's code, which may log in turn.
    token = current.set(None)
    try:
        # The app's own handlers report a record that cannot be formatted.
        with suppress(Exception):
            attempt.log(FORMATTER.format(record))
    finally:
        current.reset(token)
