"""An attempt's durable steps, delays and waits for signals."""

import asyncio
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import Any

from ._attempt import Attempt
from ._blocks import Block, require_no_block
from ._data import convert, parse_time
from ._databases import Database, adapt, resolve_async
from ._durations import MILLISECOND, Duration, to_duration
from ._errors import StepUnknown, Suspended
from ._marks import Marks
from ._step_row import StepRow, step_failure
from ._text import check_step_name
from ._transaction import Transaction, run_to_end, wait_to_end
from ._values import Json

# It gets the idempotency key.
Work = Callable[[str], object]

MAX_STEPS = 1000
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# A name may pass between the kinds that have the same description.
KINDS = {"step": "a step", "once": "a step", "delay": "a delay", "signal": "a wait for a signal"}
IN_ATOMIC = "cannot commit inside an atomic or transaction block: move its writes into the step"


class Steps:
    def __init__(self, attempt: Attempt, marks: Marks, message: Json) -> None:
        self._attempt = attempt
        self._marks = marks
        self._message = message
        self._must_load: bool = message.get("has_steps", False)
        # What earlier attempts have stored, by name. This attempt adds names with no entry.
        self._stored: dict[str, Json | None] = {}
        self._used: set[str] = set()
        self._key_prefix = ""

    def run(self, name: str, kind: str, work: Work, connection: object, as_type: Any) -> Any:
        if not callable(work) or inspect.iscoroutinefunction(work):
            raise step_failure(name, "the work must be a plain function; astep takes an async one")
        database = None if connection is None else adapt(connection)
        with self._calling(name) as name:
            self._load()
            stored = self._find(name, kind)
            if database and database.is_in_block():
                raise step_failure(name, IN_ATOMIC)
            if database and stored:
                _discard_writes(database)
            if stored:
                return _read(name, _value_of(stored), as_type)
            self._marks.check_can_commit()
            if kind == "once":
                self._store(StepRow(name, kind, "started"), None, database)
            return _read(name, self._store(StepRow(name, kind, "done"), work, database), as_type)

    async def arun(self, name: str, kind: str, work: Work, connection: object, as_type: Any) -> Any:
        if not callable(work):
            raise step_failure(name, "the work must be a function that takes the key")
        connection = None if connection is None else resolve_async(connection)
        with self._calling(name) as name:
            await self._aload()
            stored = self._find(name, kind)
            if connection is not None and stored:
                await run_to_end(connection, lambda sync: _discard_writes(adapt(sync)))
            if stored:
                return _read(name, _value_of(stored), as_type)
            self._marks.check_can_commit()
            if kind == "once":
                await self._astore(StepRow(name, kind, "started"), None, connection)
            value = await self._astore(StepRow(name, kind, "done"), work, connection)
            return _read(name, value, as_type)

    def wait(self, name: str, kind: str, duration: Duration, as_type: Any = Any) -> Any:
        with self._calling(name) as name:
            self._load()
            request, reply = _wait_request(name, kind, duration), self._find(name, kind)
            if not reply or reply["state"] != "done":
                self._marks.check_can_commit()
                reply = self._attempt.call("wait", request)
            return self._end_wait(name, reply, as_type)

    async def await_(self, name: str, kind: str, duration: Duration, as_type: Any = Any) -> Any:
        with self._calling(name) as name:
            await self._aload()
            request, reply = _wait_request(name, kind, duration), self._find(name, kind)
            if not reply or reply["state"] != "done":
                self._marks.check_can_commit()
                reply = await self._acall("wait", request)
            return self._end_wait(name, reply, as_type)

    @contextmanager
    def _calling(self, given: str) -> Iterator[str]:
        try:
            name = check_step_name(given)
        except (TypeError, ValueError) as error:
            raise step_failure(given, error) from None
        self._marks.enter_step(name)
        try:
            if name in self._used:
                raise step_failure(name, "this attempt has used the name already")
            self._used.add(name)
            yield name
        finally:
            self._marks.leave_step()

    def _load(self) -> None:
        if self._must_load:
            self._stored = {entry["name"]: entry for entry in self._attempt.read_pages("steps")}
            self._must_load = False

    async def _aload(self) -> None:
        if self._must_load:
            await wait_to_end(asyncio.to_thread(self._load))

    def _find(self, name: str, kind: str) -> Json | None:
        stored = self._stored.get(name)
        if stored is None and len(self._stored) >= MAX_STEPS:
            raise step_failure(name, f"a run can store at most {MAX_STEPS:,} steps")
        if stored and (was := KINDS.get(stored["kind"], stored["kind"])) != KINDS[kind]:
            raise step_failure(name, f"was stored as {was}, and is now {KINDS[kind]}")
        return stored

    def _store(self, row: StepRow, work: Work | None, database: Database | None) -> Any:
        if database is None:
            if work is not None:
                row.set_value(work(self._key(row.name)))
            commits = self._attempt.commits
            self._attempt.call("step", row.message(commits))
            self._attempt.count_commit(commits)
        else:
            with self._marks.transaction(database, Block(row)):
                if work is not None:
                    row.set_value(work(self._key(row.name)))
        self._stored[row.name] = None
        return row.value

    async def _astore(self, row: StepRow, work: Work | None, connection: object) -> Any:
        async def do_work() -> None:
            if work is not None:
                value = work(self._key(row.name))
                row.set_value(await value if inspect.isawaitable(value) else value)

        async def send() -> None:
            commits = self._attempt.commits
            await self._attempt.acall("step", row.message(commits))
            self._attempt.count_commit(commits)

        if connection is None:
            await do_work()
            await wait_to_end(send())
        else:
            async with Transaction(self._marks, connection, row):
                await do_work()
        self._stored[row.name] = None
        return row.value

    async def _acall(self, kind: str, fields: Json) -> Json:
        """A cancellation waits for the reply, so that the attempt's result cannot come first."""
        return await wait_to_end(self._attempt.acall(kind, fields))

    def _end_wait(self, name: str, reply: Json, as_type: Any) -> Any:
        self._stored[name] = None
        if (suspension := reply.get("suspend")) is not None:
            self._attempt.suspension = suspension
            raise Suspended
        value = reply.get("value")
        return None if value is None else _read(name, value, as_type)

    def _key(self, name: str) -> str:
        if not self._key_prefix:
            run = self._message
            milliseconds = (parse_time(run["scheduled_at"]) - EPOCH) // MILLISECOND
            part = run.get("phase") or run["shard"]["index"]
            self._key_prefix = f"{run['task_id']}\n{milliseconds}\n{part}\n"
        return hashlib.sha256((self._key_prefix + name).encode()).hexdigest()[:32]


def _value_of(stored: Json) -> Any:
    """Only `step_once` stores a start. Its call is not repeated, even by a later `step`."""
    if stored["state"] != "done":
        raise StepUnknown(stored["name"])
    return stored["value"]


def _discard_writes(database: Database) -> None:
    """The writes before a stored step committed with it, in an earlier attempt."""
    require_no_block(database)
    database.discard()


def _read(name: str, value: Any, as_type: Any) -> Any:
    try:
        return value if as_type is Any else convert(value, as_type, "value")
    except ValueError as error:
        raise step_failure(name, error) from None


def _wait_request(name: str, kind: str, duration: Duration) -> Json:
    try:
        length = to_duration("duration" if kind == "delay" else "timeout", duration)
    except (TypeError, ValueError) as error:
        raise step_failure(name, error) from None
    return {"name": name, "kind": kind, "wait_ms": -(-length // MILLISECOND)}
