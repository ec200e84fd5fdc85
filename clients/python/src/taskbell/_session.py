"""One session with one server: authenticates both sides and matches replies to requests."""

import hmac
import itertools
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoReply
from threading import Event, RLock

from ._errors import Disconnected, GatewayError
from ._settings import Token
from ._transport import CONNECT_TIMEOUT, MAX_MESSAGE_BYTES, PollingTransport, SocketTransport
from ._values import Json, encode


class Session:
    """Passes the server's requests to `on_request`, from authentication until `end` returns."""

    def __init__(self, url: str, on_request: Callable[[str, Json], None]) -> None:
        self.ended = Event()
        self._cause = ""
        self._on_request = on_request
        self._authenticated = False
        self._lock = RLock()
        self._ids = itertools.count(1)
        self._pending: dict[str, Future[Json]] = {}
        transport = SocketTransport if url.startswith("ws") else PollingTransport
        self._transport = transport(url, self._receive, self.end)
        self._transport.open()

    def authenticate(self, app: str, token: Token) -> float:
        """Proves the token, checks the server's proof, and returns the heartbeat interval in
        seconds.
        """
        challenge = self.call("hello", {}, CONNECT_TIMEOUT)["challenge"]
        signed = {"app": app, "challenge": challenge, "nonce": secrets.token_hex(16)}
        proof = token.proof("worker", *signed.values())
        reply = self.call("conn", {**signed, "proof": proof}, CONNECT_TIMEOUT)
        expected = token.proof("server", *signed.values())
        if not hmac.compare_digest(encode(reply.get("proof")), encode(expected)):
            raise GatewayError("unauthenticated", "the server cannot prove that it has the token")
        self._authenticated = True
        self._transport.authorize(reply["session"])
        self._transport.max_batch = reply.get("max_batch", 0)
        return float(reply["heartbeat_ms"]) / 1000

    def listen(self) -> None:
        self._transport.listen()

    def call(self, kind: str, body: Json, timeout: float | None = None) -> Json:
        """Returns the body of `ok`. Raises `GatewayError` or `Disconnected`."""
        reply = self.send(kind, body)
        try:
            return reply.result(timeout)
        except NoReply:
            self.end(f"no reply to {kind} within {timeout:g} s")
            return reply.result()

    def send(self, kind: str, body: Json) -> Future[Json]:
        reply: Future[Json] = Future()
        with self._lock:
            number = str(next(self._ids))
            message = encode({"msg_id": number, "msg_type": kind, "msg_body": body})
            if len(message) > MAX_MESSAGE_BYTES:
                reply.set_exception(GatewayError("too_large", f"the {kind} is over 1 MiB"))
            elif self.ended.is_set():
                reply.set_exception(Disconnected(self._cause))
            else:
                self._pending[number] = reply
                self._transport.send(message)
        return reply

    def end(self, cause: str) -> None:
        with self._lock:
            if self.ended.is_set():
                return
            self._cause = cause
            self.ended.set()
            self._transport.close()
            while self._pending:
                self._pending.popitem()[1].set_exception(Disconnected(cause))

    def _receive(self, message: Json) -> None:
        kind, body = message["msg_type"], message.get("msg_body") or {}
        number = str(message.get("reply_to"))
        with self._lock:
            if kind == "error":
                error = GatewayError(body["code"], body["message"])
                if error.code == "no_session" or number not in self._pending:
                    self.end(str(error))
                else:
                    self._pending.pop(number).set_exception(error)
            elif kind == "ok":
                if number in self._pending:
                    self._pending.pop(number).set_result(body)
            elif self._authenticated and not self.ended.is_set():
                self._on_request(kind, body)
