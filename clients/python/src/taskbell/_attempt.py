"""The state of a run on this worker: its lease, its cancellation and its result."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock

from ._connection import Gateway
from ._errors import Cancelled, Disconnected, GatewayError, GiveUp
from ._output import Output
from ._step_row import step_failure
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
        # Set once a failed step has rolled back the handler's earlier writes.
        self.lost_writes: Exception | None = None
        # What the server gave for the result, once a delay or a wait has suspended the attempt.
        self.suspension: Json | None = None
        # How many steps and checkpoint marks are known to have committed.
        self.commits = 0
        self.reason: str | None = None
        # Whether the handler has seen that it was cancelled.
        self.saw_cancellation = False
        self._deadline = deadline
        # Whether a server has taken the run back, which it may do after another cancellation.
        self._is_taken_back = False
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
            self._is_taken_back |= reason in ("lost", "cancelled")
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

    def count_commit(self, before: int) -> None:
        """Marks that overlap have bound the same count, so the database counts them as one."""
        with self._lock:
            self.commits = max(self.commits, before + 1)

    def read_pages(self, kind: str) -> list[Json]:
        """Reads all `results` or `steps`."""
        entries, start = [], 0
        while start is not None:
            page = self.call(kind, {"from": start})
            entries += page[kind]
            start = page["next"]
        return entries

    def wait_for_statements(self) -> None:
        """A run can arrive before the reply to `reg`, which has them."""
        while self.gateway.statements is None:
            if reason := self.poll_cancellation(STATEMENTS_POLL_INTERVAL):
                raise Cancelled(reason)

    def ask_state(self) -> Json:
        """Asks why a mark changed no row, and cancels the attempt if the run is no longer its."""
        body = {"run_id": self.run_id, "commits": self.commits}
        try:
            reply = self.gateway.call("check", body, CHECK_TIMEOUT)
        except (Disconnected, GatewayError):
            reply = {"state": "lost"}
        if reply["state"] == "cancelled":
            self.cancel("cancelled")
        elif reply["state"] not in ("held", "completed"):
            self.mark_lost()
        return reply

    def call(self, kind: str, fields: Json) -> Json:
        """Sends a message about the run until a server answers or the run is not this worker's."""
        body, tries = {"run_id": self.run_id, **fields}, itertools.count()

        def is_needed() -> bool:
            # A server may still accept the message of a cancelled run, so it is sent once.
            return self.is_leased() and (next(tries) == 0 or not self._is_taken_back)

        try:
            return self.gateway.call_with_retry(kind, body, is_needed)
        except (Disconnected, GatewayError) as error:
            if isinstance(error, GatewayError) and error.code != "unknown_run":
                raise _refusal(kind, fields, error.message) from None
            self.mark_lost()
            raise Cancelled(self.poll_cancellation() or "lost") from None

    async def acall(self, kind: str, fields: Json) -> Json:
        """`call`, for a message that is safe to resend. It takes a thread only after an error."""
        if self.is_leased():
            with suppress(Disconnected, GatewayError):
                reply = self.gateway.send(kind, {"run_id": self.run_id, **fields})
                # Cancelling the reply would end the session when it arrives.
                return await asyncio.shield(asyncio.wrap_future(reply))
        return await asyncio.to_thread(self.call, kind, fields)

    def result_message(self, result: Json) -> Json:
        commits = {"commits": self.commits} if self.commits else {}
        return {"run_id": self.run_id, **result, **commits}

    def report(self, result: Json) -> None:
        """Sends the remaining output and the result. Raises `Disconnected` if the worker stops."""
        self.output.finish()
        if refusal := self._send_result(result):
            # Without a result, this worker would hold the run forever.
            self._send_result({"outcome": "failed", "error": f"the result was refused: {refusal}"})

    # Returns the server's message if it rejects the result.
    def _send_result(self, result: Json) -> str | None:
        try:
            self.gateway.call_with_retry("result", self.result_message(result))
        except GatewayError as error:
            if error.code != "unknown_run":
                return error.message
        return None


def _refusal(kind: str, fields: Json, cause: str) -> GiveUp:
    if cause.startswith("step `"):
        return GiveUp(cause)
    cause = f"the {kind} was refused: {cause}"
    return step_failure(fields["name"], cause) if "name" in fields else GiveUp(cause)
