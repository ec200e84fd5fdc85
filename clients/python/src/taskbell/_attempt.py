"""The state of a run on this worker: its lease, its cancellation and its result."""

import time
from collections.abc import Callable
from threading import Event, Lock

from ._connection import Connection
from ._errors import Cancelled, Disconnected, GatewayError, GiveUp
from ._output import Output
from ._values import Json


class Attempt:
    def __init__(self, run_id: str, deadline: float, connection: Connection) -> None:
        self.run_id = run_id
        self.output = Output(run_id, connection)
        self.reason: str | None = None
        # Whether the handler has seen that it was cancelled.
        self.saw_cancellation = False
        self._connection = connection
        self._deadline = deadline
        self._lock = Lock()
        self._cancelled = Event()
        self._interrupt: Callable[[], object] | None = None

    def extend(self, deadline: float) -> None:
        self._deadline = max(self._deadline, deadline)

    def is_leased(self) -> bool:
        return time.monotonic() < self._deadline

    def check_lease(self) -> None:
        if not self.is_leased():
            self.cancel("lost")

    def mark_lost(self) -> None:
        self._deadline = float("-inf")
        self.cancel("lost")

    def cancel(self, reason: str) -> None:
        with self._lock:
            if self.reason is None:
                self.reason = reason
                self._cancelled.set()
                if self._interrupt:
                    self._interrupt()

    def on_cancel(self, interrupt: Callable[[], object] | None) -> None:
        with self._lock:
            self._interrupt = interrupt
            if interrupt and self.reason:
                interrupt()

    def poll_cancellation(self, wait: float = 0) -> str | None:
        """Waits up to `wait` seconds for a cancellation, and returns its reason or None."""
        if wait:
            self._cancelled.wait(wait)
        # After the process was frozen, the handler may get here before the supervisor has checked
        # the lease.
        self.check_lease()
        if reason := self.reason:
            self.saw_cancellation = True
        return reason

    def checkpoint(self, value: object) -> None:
        body = {"run_id": self.run_id, "checkpoint": value}
        try:
            self._connection.call_with_retry("checkpoint", body, self.is_leased)
        except (Disconnected, GatewayError) as error:
            if isinstance(error, GatewayError) and error.code != "unknown_run":
                raise GiveUp(f"the checkpoint was refused: {error.message}") from None
            self.mark_lost()
            raise Cancelled(self.poll_cancellation() or "lost") from None

    def report(self, result: Json) -> None:
        """Sends the remaining output and the result. Raises `Disconnected` if the worker stops."""
        self.output.finish()
        if refusal := self._send_result(result):
            # Without a result, this worker would hold the run forever.
            self._send_result({"outcome": "failed", "error": f"the result was refused: {refusal}"})

    # Returns the server's message if it rejects the result.
    def _send_result(self, result: Json) -> str | None:
        try:
            self._connection.call_with_retry("result", {"run_id": self.run_id, **result})
        except GatewayError as error:
            if error.code != "unknown_run":
                return error.message
        return None
