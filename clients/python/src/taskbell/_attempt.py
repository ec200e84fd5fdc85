"""The state of a run on this worker: its lease, its cancellation and its result."""

import time
from collections.abc import Callable
from threading import Event, Lock

from ._connection import Gateway
from ._errors import Cancelled, Disconnected, GatewayError, GiveUp
from ._output import Output
from ._values import Json

CHECK_TIMEOUT = 5.0
STATEMENTS_POLL_INTERVAL = 0.005


class Attempt:
    def __init__(self, run_id: str, deadline: float, gateway: Gateway, canary: str | None) -> None:
        self.run_id = run_id
        self.gateway = gateway
        self.canary = canary
        self.output = Output(run_id, gateway)
        # The JSON of `set_result`.
        self.result: str | None = None
        # `marked` once `complete` has run, and `committed` once that is known to have committed.
        self.transaction: str | None = None
        # Why the latest mark failed, if it did.
        self.mark_error: Exception | None = None
        self.reason: str | None = None
        # Whether the handler has seen that it was cancelled.
        self.saw_cancellation = False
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
        self._call_while_leased("checkpoint", {"checkpoint": value})

    def shard_results(self) -> list[Json]:
        results, start = [], 0
        while start is not None:
            page = self._call_while_leased("results", {"from": start})
            results += page["results"]
            start = page["next"]
        return results

    def wait_for_statements(self) -> None:
        """A run can arrive before the reply to `reg`, which has them."""
        while self.gateway.statements is None:
            if reason := self.poll_cancellation(STATEMENTS_POLL_INTERVAL):
                raise Cancelled(reason)

    def ask_state(self) -> Json:
        """Asks why a mark changed no row, and cancels the attempt if the run is no longer its."""
        try:
            reply = self.gateway.call("check", {"run_id": self.run_id}, CHECK_TIMEOUT)
        except (Disconnected, GatewayError):
            reply = {"state": "lost"}
        if reply["state"] == "cancelled":
            self.cancel("cancelled")
        elif reply["state"] not in ("held", "completed"):
            self.mark_lost()
        return reply

    def _call_while_leased(self, kind: str, fields: Json) -> Json:
        body = {"run_id": self.run_id, **fields}
        try:
            return self.gateway.call_with_retry(kind, body, self.is_leased)
        except (Disconnected, GatewayError) as error:
            if isinstance(error, GatewayError) and error.code != "unknown_run":
                raise GiveUp(f"the {kind} was refused: {error.message}") from None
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
            self.gateway.call_with_retry("result", {"run_id": self.run_id, **result})
        except GatewayError as error:
            if error.code != "unknown_run":
                return error.message
        return None
