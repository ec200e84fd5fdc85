"""Marks a run as complete, or saves its checkpoint or a step, in the handler's own transaction."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from threading import Lock
from typing import Any

from ._attempt import Attempt
from ._blocks import (
    Block,
    keeping_earlier_writes,
    note_transaction,
    require_no_block,
    require_same_transaction,
    reserving,
)
from ._data import to_json
from ._databases import BeginAndEnd, Database, Statement, is_serialization_failure, postgres
from ._databases.hooks.postgres import is_wrapped
from ._errors import AlreadyCompleted, Cancelled, GiveUp, Suspended, WrongDatabase
from ._mark_errors import OLD_SNAPSHOT, REMEDY, explaining_errors
from ._open_transactions import OpenTransactions
from ._step_row import StepRow, step_failure
from ._values import Json
from ._watching import watch_transactions

# Stands for "no checkpoint", because None is a valid one.
COMPLETE: Any = object()

NO_TRANSACTION = (
    "the connection is in autocommit mode, so its writes cannot commit with the run: "
    "use `with run.transaction(connection)`, or start a transaction first"
)
OTHER_THREAD = (
    "this thread is not linked to the run, so no server could have ended its transaction: "
    "use `with run.transaction(connection)`, or start the thread with "
    "`contextvars.copy_context().run`"
)
CHECKPOINT_IN_BLOCK = (
    "this checkpoint would stay if the open run.transaction rolled back: "
    "write `with run.transaction(connection, checkpoint=…) as block`, and set `block.checkpoint`"
)
STEP_IN_BLOCK = (
    "cannot be inside run.transaction: give a step the `connection`, and write in its work"
)
START_NOT_COMMITTED = "its start has not committed, because the session is in an outer transaction"
WRITES_LOST = "its failure rolled back the writes before it, so this attempt cannot succeed"

_entering_step = Lock()


class Marks:
    def __init__(self, attempt: Attempt, message: Json) -> None:
        self._attempt = attempt
        self._parameters = {
            "task_id": message["task_id"],
            "shard": message["shard"]["index"],
            "fencing_token": message["fencing_token"],
        }
        self._blocks: set[Block] = set()
        # The name of the step, delay or wait that is in progress.
        self._step: str | None = None
        self.open = OpenTransactions(self._begin_and_end)

    def mark(self, database: Database, checkpoint: object) -> None:
        """Marks the run in a transaction that the handler will commit."""
        _check_checkpoint(checkpoint)
        if self._step is not None:
            with self._rolling_back(database):
                self._require_no_step()
        with self._noting_errors():
            require_no_block(database)
        with self._rolling_back(database):
            if not self.open.is_active():
                raise RuntimeError(OTHER_THREAD)
        self._mark(database, checkpoint)

    @contextmanager
    def transaction(self, database: Database, block: Block) -> Iterator[None]:
        _check_checkpoint(block.checkpoint)
        watch_transactions()
        with ExitStack() as stack:
            with self._noting_errors():
                if not isinstance(block.checkpoint, StepRow):
                    self._require_no_step()
                stack.enter_context(reserving(database, block))
            with self._rolling_back(database):
                step = block.checkpoint if isinstance(block.checkpoint, StepRow) else None
                written = self.open.refusals if self._begin_and_end(database.engine) else None
                has_writes = step is not None and database.may_have_writes(written)
                if step and has_writes:
                    stack.enter_context(self._noting_lost_writes(database, step.name))
                self.check_can_commit(block.checkpoint)
                self._check_engine(database)
            stack.enter_context(database.transaction())
            with self._rolling_back(database), self.open.activated():
                _require_transaction(database)
                self._lock(database)
                if has_writes:
                    database.flush()
                note_transaction(database)
            self._blocks.add(block)
            try:
                with keeping_earlier_writes(database) if has_writes else nullcontext():
                    yield
            finally:
                self._blocks.remove(block)
            with self._rolling_back(database):
                require_same_transaction(database)
            commits = self._attempt.commits
            self._mark(database, block.checkpoint)
        if database.has_committed:
            if block.checkpoint is COMPLETE:
                self._attempt.transaction = "committed"
            else:
                self._attempt.count_commit(commits)
        if step and step.state == "started":
            self._require_committed(database, step)

    def checkpoint_alone(self, value: object) -> None:
        """Saves a checkpoint through the server, outside any transaction."""
        self._require_no_step()
        if self._blocks:
            raise RuntimeError(CHECKPOINT_IN_BLOCK)
        self._require_may_go_on()
        self._attempt.call("checkpoint", {"checkpoint": value})

    def enter_step(self, name: str) -> None:
        """Refuses every other step and mark until `leave_step`."""
        self._require_may_go_on()
        with _entering_step:
            if self._step is not None:
                raise step_failure(name, f"cannot run inside or beside the step `{self._step}`")
            if self._blocks:
                raise step_failure(name, STEP_IN_BLOCK)
            self._step = name

    def leave_step(self) -> None:
        self._step = None

    def check_can_commit(self, checkpoint: object = None) -> None:
        attempt = self._attempt
        if attempt.transaction == "committed":
            raise AlreadyCompleted("an earlier transaction has completed the run")
        self._require_may_go_on()
        # The run is still this worker's, and a refusal would leave the call's outcome unknown.
        is_needed = isinstance(checkpoint, StepRow) and checkpoint.is_unrepeatable()
        if is_needed and attempt.reason in (None, "stopping", "timed_out") and attempt.is_leased():
            return
        if reason := attempt.poll_cancellation():
            raise Cancelled(reason)

    def _require_no_step(self) -> None:
        if (name := self._step) is not None:
            raise step_failure(name, "a checkpoint or a completion cannot be inside or beside it")

    def _require_may_go_on(self) -> None:
        if self._attempt.suspension is not None:
            raise Suspended
        if self._attempt.lost_writes:
            raise self._attempt.lost_writes

    def _require_committed(self, database: Database, row: StepRow) -> None:
        if not database.has_committed:
            raise step_failure(row.name, START_NOT_COMMITTED)

    def _begin_and_end(self, engine: str) -> BeginAndEnd | None:
        """Returns None if the app's database has none, or is of another engine."""
        statements = self._attempt.gateway.statements or {}
        begin, end = statements.get("begin"), statements.get("end")
        if not begin or statements["engine"] != engine:
            return None
        return self._bind(begin), self._bind(end) if end else None

    def _mark(self, database: Database, checkpoint: object) -> None:
        """Runs the mark. If that fails, it rolls back, so that no later commit saves the writes."""
        with self._rolling_back(database):
            self.check_can_commit(checkpoint)
            self._check_engine(database)
            _require_transaction(database)
            database.flush()
            if checkpoint is COMPLETE:
                self._write(database, "complete", {"value": self._attempt.result})
            elif isinstance(checkpoint, StepRow):
                self._write_step(database, checkpoint)
            else:
                self._write(database, "checkpoint", {"value": _checkpoint_json(checkpoint)})
            self.check_can_commit(checkpoint)
        self._attempt.mark_error = None
        if checkpoint is COMPLETE:
            self._attempt.transaction = "marked"

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not isinstance(error, AlreadyCompleted):
                self._attempt.mark_error = error
            raise

    @contextmanager
    def _noting_lost_writes(self, database: Database, step: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not database.keeps_transaction:
                self._attempt.lost_writes = RuntimeError(f"step `{step}`: {WRITES_LOST}")
                self._attempt.lost_writes.__cause__ = error
            raise

    @contextmanager
    def _rolling_back(self, database: Database) -> Iterator[None]:
        try:
            with self._noting_errors():
                yield
        except BaseException:
            database.abort()
            raise

    def _check_engine(self, database: Database) -> None:
        self._statements(database)
        database.check_driver()

    def _lock(self, database: Database) -> None:
        if database.engine == "sqlite":
            with explaining_errors():
                database.lock_sqlite()
        elif database.engine == "postgres" and not is_wrapped(postgres.driver_of(database.raw)):
            self._execute(database, self._statements(database)["begin"], {})

    def _write_step(self, database: Database, row: StepRow) -> None:
        self._write(database, "step", row.parameters())
        self._execute(database, self._statements(database)["insert_step"], row.parameters())

    def _execute(self, database: Database, statement: Json, values: Json) -> int:
        try:
            with explaining_errors(), self.open.activated(is_marking=True):
                return database.write(*self._bind(statement, **values))
        except Exception as error:
            if not is_serialization_failure(database, error):
                raise
            # The row may have changed because the run is no longer this worker's.
            self._ask_state(database)
            raise RuntimeError(OLD_SNAPSHOT) from error

    def _ask_state(self, database: Database) -> Json:
        reply = database.wait_for(self._attempt.ask_state)
        if reply["state"] == "completed":
            self._attempt.transaction = "committed"
        self.check_can_commit()
        return reply

    def _write(self, database: Database, kind: str, values: Json) -> None:
        def is_written(statements: Json) -> bool:
            return self._execute(database, statements[kind], values) == 1

        if is_written(self._statements(database)):
            return
        if not is_written(self._ask_state(database)["statements"]):
            if self._attempt.transaction == "marked":
                cause = "this transaction has completed the run already, or is in another database"
                raise RuntimeError(cause)
            raise WrongDatabase(f"the connection's database does not have this run: {REMEDY}")

    def _statements(self, database: Database) -> Json:
        if not (statements := self._attempt.gateway.statements):
            raise RuntimeError("the server is too old to complete a run in a transaction")
        if database.engine != statements["engine"]:
            engines = f"is to {database.engine}, but the app's database is {statements['engine']}"
            raise WrongDatabase(f"the connection {engines}: {REMEDY}")
        return statements

    def _bind(self, statement: Json, **given: object) -> Statement:
        values = self._parameters | {"commits": self._attempt.commits} | given
        return statement["sql"], [values[name] for name in statement["params"]]


def _require_transaction(database: Database) -> None:
    if not database.in_transaction():
        raise RuntimeError(NO_TRANSACTION)


def _check_checkpoint(checkpoint: object) -> None:
    """Refuses a bad value first, so that the transaction stays as it is."""
    if checkpoint is not COMPLETE and not isinstance(checkpoint, StepRow):
        _checkpoint_json(checkpoint)


def _checkpoint_json(checkpoint: object) -> str:
    try:
        return to_json("checkpoint", checkpoint)
    except ValueError as error:
        raise GiveUp(str(error)) from None
