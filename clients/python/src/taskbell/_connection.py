"""Keeps a session open with one of the servers, and renews the leases through it."""

import itertools
import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Condition, Event
from typing import Protocol

from ._errors import Disconnected, GatewayError
from ._session import Session
from ._settings import Settings
from ._values import Json

log = logging.getLogger("taskbell")

REG_TIMEOUT = 30.0
BYE_TIMEOUT = 2.0
# These are short because running handlers must reach a server before their leases expire.
MIN_RECONNECT_DELAY = 0.05
MAX_RECONNECT_DELAY = 1.0
RETRY_DELAY = 0.25
# Errors in the worker's own registration or messages, which reconnecting cannot fix.
FATAL_CODES = ("invalid", "malformed", "too_large")


class RunTracker(Protocol):
    """Keeps track of the worker's runs. The supervisor implements it."""

    def run_ids(self) -> list[str]: ...
    def on_request(self, kind: str, body: Json) -> None: ...
    def extend(self, leases: dict[str, int], since: float) -> None: ...
    def mark_lost(self, run_id: str) -> None: ...


class Gateway(Protocol):
    """What an attempt needs from the servers. The test kit has one that needs none."""

    statements: Json | None

    def call(self, kind: str, body: Json, timeout: float | None = None) -> Json: ...
    def send(self, kind: str, body: Json) -> Future[Json]: ...
    def call_with_retry(
        self, kind: str, body: Json, is_needed: Callable[[], bool] = ...
    ) -> Json: ...


class Connection:
    def __init__(self, settings: Settings, registration: Json, tracker: RunTracker) -> None:
        # The error that stopped the connection permanently, if any.
        self.fatal_error: GatewayError | None = None
        # The SQL for transactions: None until a server has replied, and empty if it has none.
        self.statements: Json | None = None
        self._settings = settings
        self._registration = dict(registration)
        self._tracker = tracker
        self._stopping = False
        self._closed = Event()
        self._changed = Condition()
        self._session: Session | None = None
        # The latest error of each server since the last successful registration.
        self._last_errors: dict[str, Exception] = {}

    def maintain(self) -> None:
        """Connects and reconnects until the connection is closed or a fatal error occurs."""
        delay = MIN_RECONNECT_DELAY
        for url in itertools.cycle(self._settings.urls):
            tokens = self._settings.tokens.candidates()
            for token in tokens:
                session = Session(url, self._tracker.on_request)
                try:
                    interval = session.authenticate(self._settings.app, token)
                    self._settings.tokens.accepted = token
                    self._register(session, url)
                    delay = MIN_RECONNECT_DELAY
                    self._send_heartbeats(session, interval)
                except Exception as error:
                    if code_of(error) == "unauthenticated" and token is not tokens[-1]:
                        continue
                    self._record_error(url, error)
                finally:
                    session.end("the worker has left this session")
                break
            if self.fatal_error or self._closed.wait(random.uniform(delay / 2, delay)):
                return
            if url == self._settings.urls[-1]:
                delay = min(delay * 2, MAX_RECONNECT_DELAY)

    def call(self, kind: str, body: Json, timeout: float | None = None) -> Json:
        """Sends a message once, in the current session."""
        if self._session is None:
            raise Disconnected("there is no session yet")
        return self._session.call(kind, body, timeout)

    def send(self, kind: str, body: Json) -> Future[Json]:
        """Like `call`, but does not wait for the reply."""
        if self._session is None:
            failed: Future[Json] = Future()
            failed.set_exception(Disconnected("there is no session yet"))
            return failed
        return self._session.send(kind, body)

    def call_with_retry(
        self, kind: str, body: Json, is_needed: Callable[[], bool] = lambda: True
    ) -> Json:
        """Retries across sessions. Raises `Disconnected` once closed or `is_needed` is false."""
        while is_needed() and not self._closed.is_set():
            tried = self._session
            try:
                return self.call(kind, body)
            except Disconnected:
                pass
            except GatewayError as error:
                if error.code != "unavailable":
                    raise
            with self._changed:
                if self._session is tried:
                    self._changed.wait(RETRY_DELAY)
        raise Disconnected(f"no server took the {kind}")

    def announce_stopping(self) -> None:
        self._stopping = True
        if self._session:
            self._session.send("heartbeat", {"stopping": True})

    def close(self, *, deregister: bool) -> None:
        self._closed.set()
        if session := self._session:
            with suppress(Disconnected, GatewayError):
                if deregister:
                    session.call("bye", {"runs": self._tracker.run_ids()}, BYE_TIMEOUT)
            session.end("the worker has stopped")

    def _register(self, session: Session, url: str) -> None:
        if self._closed.is_set():
            raise Disconnected("the worker has stopped")
        listed, sent = self._tracker.run_ids(), time.monotonic()
        body = {**self._registration, "runs": listed, "clock_ms": int(sent * 1000)}
        reply = session.call("reg", body, REG_TIMEOUT)
        # Declare recurring tasks only once, or a reconnect would undo what a newer release has
        # declared since.
        self._registration.pop("recurring", None)
        self._tracker.extend(reply["runs"], sent)
        for run_id in set(listed) - set(reply["runs"]):
            self._tracker.mark_lost(run_id)
        session.listen()
        self._last_errors.clear()
        with self._changed:
            self._session = session
            self.statements = reply.get("statements") or {}
            self._changed.notify_all()
        log.info("connected to %s as %s", url, reply["worker"])

    def _send_heartbeats(self, session: Session, interval: float) -> None:
        while not self._closed.is_set():
            sent = time.monotonic()
            listed = self._tracker.run_ids()
            body = {"runs": listed, "stopping": self._stopping, "clock_ms": int(sent * 1000)}
            self._tracker.extend(session.call("heartbeat", body, 3 * interval)["runs"], sent)
            session.ended.wait(sent + interval - time.monotonic())
        # `close` may still be waiting for the reply to `bye`.
        session.ended.wait(BYE_TIMEOUT)

    def _record_error(self, url: str, error: Exception) -> None:
        # Log a server that stays down once, not on every retry.
        if code_of(error) != code_of(self._last_errors.get(url)) and not self._closed.is_set():
            log.warning("no session with %s: %s", url, error)
        self._last_errors[url] = error
        # A rejected token is fatal only if every server rejects it.
        codes = {code_of(self._last_errors.get(each)) for each in self._settings.urls}
        all_refuse = codes == {"unauthenticated"} and not self._settings.tokens.may_be_changing()
        if isinstance(error, GatewayError) and (error.code in FATAL_CODES or all_refuse):
            self.fatal_error = error


def code_of(error: Exception | None) -> str:
    return error.code if isinstance(error, GatewayError) else type(error).__name__
