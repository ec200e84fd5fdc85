"""The WebSocket and long-polling transports. They use their own threads and never block callers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any

import urllib3
from websockets.sync.client import connect
from websockets.sync.connection import Connection

from ._errors import Disconnected
from ._values import Json, decode

CONNECT_TIMEOUT = 5.0
# Well over the 20 seconds for which a server keeps a poll open.
RESPONSE_TIMEOUT = 60.0
MAX_MESSAGE_BYTES = 1 << 20
MAX_INCOMING_BYTES = 16 << 20
# More than the maximum number of slots, because urllib3 warns about each connection that does not
# fit in its pool.
MAX_IDLE_CONNECTIONS = 1024

# At DEBUG, websockets would log every message, including the session key and the tasks' data.
socket_log = logging.getLogger("taskbell.socket")
socket_log.setLevel(logging.WARNING)


class Transport(ABC):
    """Passes each message from the server to `receive`, and any failure to `on_failure`."""

    def __init__(
        self, url: str, receive: Callable[[Json], None], on_failure: Callable[[str], None]
    ) -> None:
        self._url = url
        self._receive = receive
        self._on_failure = on_failure
        # How many messages may share a WebSocket frame, or 0 if the server takes no batches.
        self.max_batch = 0

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def send(self, message: bytes) -> None: ...

    @abstractmethod
    def authorize(self, session_key: str) -> None: ...

    @abstractmethod
    def listen(self) -> None:
        """Starts receiving the messages that the server sends unasked, such as runs."""

    @abstractmethod
    def close(self) -> None: ...

    def _receive_all(self, messages: Json | list[Json]) -> None:
        for message in messages if isinstance(messages, list) else [messages]:
            self._receive(message)

    def _in_background(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._on_failure(str(error) or type(error).__name__)

        Thread(target=guarded, name="taskbell-link", daemon=True).start()


class SocketTransport(Transport):
    def open(self) -> None:
        # An empty message closes the connection.
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._in_background(self._write)

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def authorize(self, session_key: str) -> None:
        """Does nothing, because the WebSocket itself identifies the session."""

    def listen(self) -> None:
        """Does nothing, because all messages arrive on the WebSocket."""

    def close(self) -> None:
        self._outbox.put(b"")

    def _write(self) -> None:
        with connect(
            self._url,
            proxy=None,
            open_timeout=CONNECT_TIMEOUT,
            ping_interval=None,
            max_size=MAX_INCOMING_BYTES,
            logger=socket_log,
        ) as socket:
            self._in_background(lambda: self._read(socket))
            while message := self._outbox.get():
                waiting = [message]
                while waiting[-1] and len(waiting) < self.max_batch and not self._outbox.empty():
                    waiting.append(self._outbox.get())
                for frame in self._frames([each for each in waiting if each]):
                    socket.send(frame, text=True)
                if not waiting[-1]:
                    return

    def _frames(self, messages: list[bytes]) -> list[bytes]:
        batch = b"[" + b",".join(messages) + b"]"
        return [batch] if self.max_batch and len(batch) <= MAX_MESSAGE_BYTES else messages

    def _read(self, socket: Connection) -> None:
        while True:
            self._receive_all(decode(socket.recv()))


class PollingTransport(Transport):
    def open(self) -> None:
        self._headers = {"Content-Type": "application/json"}
        self._closed = False
        self._pool = urllib3.PoolManager(
            maxsize=MAX_IDLE_CONNECTIONS,
            retries=False,
            timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=RESPONSE_TIMEOUT),
        )

    def send(self, message: bytes) -> None:
        self._in_background(lambda: self._receive(self._request("POST", message)))

    def authorize(self, session_key: str) -> None:
        self._headers["Authorization"] = f"Bearer {session_key}"

    def listen(self) -> None:
        self._in_background(self._poll)

    def close(self) -> None:
        self._closed = True
        self._pool.clear()

    def _poll(self) -> None:
        while not self._closed:
            self._receive_all(self._request("GET", None))

    def _request(self, method: str, body: bytes | None) -> Any:
        response = self._pool.request(method, self._url, body=body, headers=self._headers)
        try:
            answer = decode(response.data)
        except ValueError:
            answer = None
        is_message = isinstance(answer, dict) and "msg_type" in answer
        if is_message or (method == "GET" and isinstance(answer, list)):
            return answer
        raise Disconnected(f"status {response.status}, with no message from a gateway")
