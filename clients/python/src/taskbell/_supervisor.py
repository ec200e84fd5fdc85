"""Runs a worker: starts handlers, watches their leases and shuts down gracefully."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Event

from ._attempt import Attempt
from ._connection import Connection
from ._errors import Disconnected
from ._handling import Handler, Handlers, handle
from ._marks import Marks
from ._run import Run
from ._settings import Settings
from ._threads import ThreadPool, start_new_thread
from ._values import Json

log = logging.getLogger("taskbell")

POLL_INTERVAL = 0.05
FLUSH_INTERVAL = 0.5
# How long a stopping worker waits for the handlers that it has cancelled.
CANCEL_TIMEOUT = 5.0


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        registration: Json,
        handlers: Handlers,
        loop: asyncio.AbstractEventLoop,
        reuse_threads: bool,
    ) -> None:
        self._connection = Connection(settings, registration, self)
        self._canary: str | None = registration.get("canary")
        self._handlers = handlers
        self._loop = loop
        self._start_thread = ThreadPool().start if reuse_threads else start_new_thread
        # The results that a server has not accepted. None ends their thread.
        self._unreported: SimpleQueue[tuple[Attempt, Json] | None] = SimpleQueue()
        # Several threads modify this, so readers iterate over a copy.
        self._attempts: dict[str, Attempt] = {}
        self._stopping = False
        self._stopped = Event()

    def work(self, grace: float, stop_requests: Callable[[], int]) -> None:
        """Runs until the first request to stop. A second request ends the grace period."""
        connection = self._connection
        start_new_thread("taskbell-connection", connection.maintain)
        start_new_thread("taskbell-output", self._flush_outputs)
        start_new_thread("taskbell-results", self._retry_reports)
        self._watch_until(lambda: stop_requests() or connection.fatal_error, float("inf"))

        self._stopping = True
        connection.announce_stopping()
        log.info("stopping, with %d runs to finish", len(self._attempts))
        self._watch_until(
            lambda: not self._attempts or stop_requests() > 1 or connection.fatal_error, grace
        )
        for attempt in self._active_attempts():
            attempt.cancel("stopping")
        if connection.fatal_error:
            connection.close(deregister=False)
        self._watch_until(lambda: not self._attempts, CANCEL_TIMEOUT)

        if unfinished := self.run_ids():
            log.warning("runs %s are unfinished, and left to their leases", ", ".join(unfinished))
        connection.close(deregister=not unfinished)
        self._stopped.set()
        self._unreported.put(None)
        if connection.fatal_error:
            raise connection.fatal_error

    def run_ids(self) -> list[str]:
        return list(self._attempts.copy())

    def on_request(self, kind: str, body: Json) -> None:
        if kind == "run":
            self._start(body)
        elif kind == "cancel" and (attempt := self._attempts.get(body["run_id"])):
            attempt.cancel(body["reason"])

    def extend(self, leases: dict[str, int], since: float) -> None:
        for run_id, milliseconds in leases.items():
            if attempt := self._attempts.get(run_id):
                attempt.extend(since + milliseconds / 1000)

    def mark_lost(self, run_id: str) -> None:
        if attempt := self._attempts.get(run_id):
            attempt.mark_lost()

    def _active_attempts(self) -> list[Attempt]:
        return list(self._attempts.copy().values())

    def _watch_until(self, condition: Callable[[], object], timeout: float) -> None:
        # This polls because the signal handler that requests a stop must not take a lock.
        deadline = time.monotonic() + timeout
        while not condition() and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
            for attempt in self._active_attempts():
                attempt.check_lease()

    def _flush_outputs(self) -> None:
        while not self._stopped.wait(FLUSH_INTERVAL):
            for attempt in self._active_attempts():
                attempt.output.flush()

    def _start(self, message: Json) -> None:
        # The lease counts from when the server sent the run, not from now. Otherwise a run that sat
        # unread while the process was frozen could start alongside its retry.
        deadline = (message["sent_ms"] + message["lease_ms"]) / 1000
        attempt = Attempt(message["run_id"], deadline, self._connection, self._canary)
        run = Run(message, attempt, Marks(attempt, message))
        handler = self._handlers[run.type, run.phase]
        self._attempts[attempt.run_id] = attempt
        if self._stopping:
            attempt.cancel("stopping")
        try:
            name = f"taskbell-run-{attempt.run_id}"
            self._start_thread(name, lambda: self._execute(handler, run, attempt))
        except RuntimeError:
            # No more threads can be started. Raising ends the session, and the next registration
            # does not list this run.
            del self._attempts[attempt.run_id]
            raise

    def _execute(self, handler: Handler, run: Run, attempt: Attempt) -> None:
        reply = None
        try:
            result = handle(handler, run, attempt, self._loop)
            with suppress(Disconnected):
                attempt.output.finish()
                reply = self._connection.send("result", attempt.result_message(result))
        finally:
            if reply is None:
                del self._attempts[attempt.run_id]
        # The thread does not wait, because hundreds of waiting threads would slow the interpreter.
        if reply is not None:
            reply.add_done_callback(lambda reply: self._on_reply(attempt, result, reply))

    def _on_reply(self, attempt: Attempt, result: Json, reply: Future[Json]) -> None:
        if reply.exception():
            self._unreported.put((attempt, result))
        else:
            del self._attempts[attempt.run_id]

    def _retry_reports(self) -> None:
        while unreported := self._unreported.get():
            attempt, result = unreported
            with suppress(Disconnected):
                attempt.report(result)
            del self._attempts[attempt.run_id]
