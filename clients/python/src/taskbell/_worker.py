"""`Worker`, the entry point for registering handlers and running them."""

import asyncio
import inspect
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

from ._handling import Handler, Handlers
from ._options import check_backoff
from ._run import Run, ShardResult, shard_results
from ._settings import Settings, find_settings, read_env
from ._supervisor import Supervisor
from ._values import Json, Seconds, duration_text, encode, normalize_type, seconds, without_none
from ._wake import use_worker_settings
from ._watching import watch_transactions

H = TypeVar("H", bound=Handler)
A = TypeVar("A", bound=Callable[[Run, list[ShardResult]], object])


class Worker:
    """Takes an app's runs from a server's gateway, and calls their handlers.

    `servers` is one URL or several, tried in order: `ws://` or `wss://` for a WebSocket, and
    `http://` or `https://` for long polling. Omitted arguments are read from
    `TASKBELL_GATEWAY_URL`, `TASKBELL_APP`, `TASKBELL_GATEWAY_TOKEN` or
    `TASKBELL_GATEWAY_TOKEN_FILE`, and `TASKBELL_CANARY`.

    `reuse_threads` makes short handlers faster, but what one leaves in a thread-local variable,
    such as an open session, then reaches a later run.
    """

    def __init__(
        self,
        servers: str | Sequence[str] | None = None,
        *,
        app: str | None = None,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        slots: int = 16,
        canary: str | None = None,
        shutdown_grace: Seconds = 30,
        reuse_threads: bool = False,
    ) -> None:
        self._arguments = servers, app, token, token_file
        self._settings: Settings | None = None
        if servers is None and token is None and token_file is None:
            # Tests import the worker's module without these variables, so `run` reports the error.
            with suppress(OSError, ValueError):
                self._find_settings()
        else:
            self._find_settings()
        self._slots = slots
        self._reuse_threads = reuse_threads
        self._canary = canary or read_env("TASKBELL_CANARY")
        self._grace = seconds(shutdown_grace)
        self._handlers: Handlers = {}
        self._types: list[Json] = []
        self._recurring: list[Json] = []
        self._started = False
        self._stop_requests = 0
        # This imports drivers. `run` may be on a thread, whose imports could clash with the app's.
        watch_transactions()

    def __repr__(self) -> str:
        app = self._settings and self._settings.app
        return f"<Worker of {app!r} for {[each['type'] for each in self._types]}>"

    def handler(
        self,
        task_type: str,
        *,
        max_attempts: int | None = None,
        backoff: Seconds | str | Sequence[Seconds | str] | None = None,
        timeout: Seconds | str | None = None,
        concurrency: int | None = None,
    ) -> Callable[[H], H]:
        """Decorates the function, plain or `async`, that is called with each `Run` of a type.

        A task's `options` override `max_attempts`, `backoff` and `timeout`. A list as `backoff` is
        a retry ladder. `concurrency` is the maximum number of runs of this type that the worker
        executes at once.
        """
        name = _type_name(task_type, "handler")
        defaults = without_none(
            max_attempts=max_attempts,
            backoff=_backoff(backoff),
            timeout=duration_text(timeout),
            concurrency=concurrency,
        )

        def register(function: H) -> H:
            self._add(name, None, function, function)
            self._types.append({"type": name, **defaults})
            return function

        return register

    def before_round(self, task_type: str) -> Callable[[H], H]:
        """Decorates a function that is called with a `Run` once, before a round's shards start."""
        name = _type_name(task_type, "before_round")

        def register(function: H) -> H:
            self._add(name, "before", function, function)
            return function

        return register

    def after_round(self, task_type: str) -> Callable[[A], A]:
        """Decorates a function that is called once all of a round's shards have ended, with a
        `Run` and a list of their `ShardResult`s.
        """
        name = _type_name(task_type, "after_round")

        def register(function: A) -> A:
            self._add(name, "after", function, lambda run: function(run, shard_results(run)))
            return function

        return register

    def recurring(
        self,
        task_type: str,
        cron: str,
        *,
        id: str | None = None,
        time_zone: str | None = None,
        data: object = None,
        context: object = None,
        mutex: str | None = None,
        group: str | None = None,
        priority: int | None = None,
        canary: str | None = None,
        **options: object,
    ) -> None:
        """Declares a task when the worker starts. Its `id` is the type by default.

        Other keywords, such as `shards=4`, are the task's `options`.
        """
        self._check_not_started()
        for name, value in options.items():
            if isinstance(value, timedelta):
                options[name] = duration_text(value)
            elif name == "backoff" and isinstance(value, list | tuple):
                options[name] = check_backoff(name, value)
        task = without_none(id=id, type=task_type, cron=cron, time_zone=time_zone, data=data)
        task |= without_none(context=context, mutex=mutex, priority=priority, canary=canary)
        task |= without_none(group=group, options=without_none(**options) or None)
        # Fail now if a value is not JSON, so that the traceback points at the caller.
        encode(task)
        self._recurring.append(task)

    def run(self) -> None:
        """Runs until `stop` is called or, on the main thread, until SIGTERM or Ctrl-C.

        It waits for servers that are down, and raises `GatewayError` if it is refused.
        """
        is_main = threading.current_thread() is threading.main_thread()
        signals = [signal.SIGINT, signal.SIGTERM] if is_main else []
        pid = os.getpid()

        def on_signal(number: int, _frame: object) -> None:
            if os.getpid() == pid:
                self.stop()
            else:
                # A child process forked by a handler inherits this signal handler, but must still
                # die on `terminate`.
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)

        previous = {number: signal.signal(number, on_signal) for number in signals}
        try:
            asyncio.run(self.serve())
        finally:
            for number, action in previous.items():
                signal.signal(number, action)

    async def serve(self) -> None:
        """Like `run`, but in your own event loop, where `async` handlers then run.

        It installs no signal handlers. Cancelling it has the same effect as `stop`.
        """
        self._check_not_started()
        if not self._handlers:
            raise ValueError("the worker has no handler")
        settings, types = self._find_settings(), self._types_with_phases()
        self._started = True
        registration = without_none(
            instance=secrets.token_hex(16),
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=self._slots,
            canary=self._canary,
            types=types,
            recurring=self._recurring,
        )
        loop = asyncio.get_running_loop()
        supervisor = Supervisor(settings, registration, self._handlers, loop, self._reuse_threads)
        # The supervisor runs on its own threads, so that a handler that blocks the event loop does
        # not lose any lease.
        work = loop.run_in_executor(None, supervisor.work, self._grace, lambda: self._stop_requests)
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            self._stop_requests = self._stop_requests or 1
            await work
            raise

    def stop(self) -> None:
        """Stops taking runs and gives handlers `shutdown_grace` to finish. A second call cuts it
        short.

        It returns at once, and any thread or signal handler may call it.
        """
        self._stop_requests += 1

    def _find_settings(self) -> Settings:
        self._settings = self._settings or find_settings(*self._arguments)
        use_worker_settings(self._settings)
        return self._settings

    def _add(self, name: str, phase: str | None, function: object, handler: Handler) -> None:
        self._check_not_started()
        role = role_of(phase)
        if (name, phase) in self._handlers:
            raise ValueError(f"the type {name!r} has its {role} already")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"the {role} of {name!r} yields, so calling it would not run it")
        self._handlers[name, phase] = handler

    def _types_with_phases(self) -> list[Json]:
        types = {each["type"]: dict(each) for each in self._types}
        for name, phase in self._handlers:
            if name not in types:
                raise ValueError(f"the type {name!r} has its {role_of(phase)}, but no handler")
            if phase:
                types[name][f"{phase}_round"] = True
        return list(types.values())

    def _check_not_started(self) -> None:
        if self._started:
            raise RuntimeError("the worker has been started already")


def role_of(phase: str | None) -> str:
    return f"{phase}-round handler" if phase else "handler"


def _backoff(given: Seconds | str | Sequence[Seconds | str] | None) -> str | list[str] | None:
    if isinstance(given, Sequence) and not isinstance(given, str):
        return check_backoff("backoff", given)
    return duration_text(given)


def _type_name(task_type: object, decorator: str) -> str:
    if not isinstance(task_type, str):
        raise TypeError(f'name the type of task: @worker.{decorator}("report")')
    return normalize_type(task_type)
