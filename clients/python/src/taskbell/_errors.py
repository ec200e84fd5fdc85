"""The exceptions that handlers and callers raise or receive."""

from ._values import Seconds, seconds


class Snooze(Exception):
    """Raise it to run again after `delay`. This does not count as a failed attempt."""

    def __init__(self, delay: Seconds) -> None:
        super().__init__(delay)
        self.seconds = seconds(delay)


class GiveUp(Exception):
    """Raise it to fail the run permanently, when a retry would not help."""


class StepUnknown(GiveUp):
    """An earlier attempt began this `step_once` and stored no value, so its call may have happened.

    Catch it to find out, for example by asking the bank. Otherwise the run fails permanently.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"step `{self.name}`: an earlier attempt began it, and its outcome is unknown"


class Suspended(BaseException):
    """Unwinds a handler that has to wait. `except Exception` does not catch it.

    The attempt ends as suspended even if the handler catches it.
    """


class Cancelled(BaseException):
    """Raised in a handler that must stop. `except Exception` does not catch it.

    `reason` is `timed_out`, `cancelled`, `lost` or `stopping`.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class WrongDatabase(RuntimeError):
    """The connection is not to the app's database, or that database has another schema version."""


class AlreadyCompleted(RuntimeError):
    """An earlier transaction has completed the run, so this one was rolled back."""


class NoSuchTask(LookupError):
    """No task has the id that `wait_for_result` was given."""


class TaskFailed(Exception):
    """The task that `wait_for_result` waited for has failed. `error` is its latest, if any."""

    def __init__(self, id: str, error: str | None) -> None:
        super().__init__(id, error)
        self.id = id
        self.error = error

    def __str__(self) -> str:
        return f"the task {self.id!r} failed" + (f": {self.error}" if self.error else "")


class GatewayError(Exception):
    """An error from the gateway. `code` is the protocol's error code, such as `invalid`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Disconnected(Exception):
    """The session has ended, and the message may or may not have arrived."""
