"""An attempt whose server and marks are in memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, TypedDict

from .._attempt import Attempt
from .._blocks import Block
from .._data import to_json
from .._databases import Database
from .._errors import GatewayError
from .._handling import conclude
from .._marks import Marks
from .._run import Run, Shard, ShardResult
from .._step_row import StepRow
from .._task import Task
from .._values import Json, decode, encode, normalize_type
from ._steps import MemorySteps


class RunFields(TypedDict, total=False):
    attempt: int
    round: int
    shard: Shard
    scheduled_at: datetime
    last_checkpoint: object
    # `before` or `after` runs that handler of the round. The latter gets `results`.
    phase: str
    results: Sequence[ShardResult]
    # Refuses each mark, checkpoint and step, as when another worker has taken the run.
    lost: bool


@dataclass(frozen=True)
class Finished:
    """How an attempt ended."""

    # `succeeded`, `failed`, `gave_up`, `snoozed`, `suspended` or `lost`.
    outcome: str
    error: BaseException | None
    result: Any
    lines: list[str]
    checkpoints: list[Any]
    progress: tuple[int, int] | None
    # Whether the handler completed the run in a transaction.
    completed: bool
    # The values that the run has stored so far, by name, including those of its delays and waits.
    steps: dict[str, Any]
    # The name of the delay or signal, if the attempt was suspended.
    waiting_for: str | None


class MemoryGateway:
    def __init__(self, results: Sequence[ShardResult], is_lost: bool, steps: MemorySteps) -> None:
        self.steps = steps
        self.statements: Json | None = None
        self.is_lost = is_lost
        self.lines: list[str] = []
        self.checkpoints: list[Any] = []
        self.progress: tuple[int, int] | None = None
        self._results = results

    def call(self, kind: str, body: Json, timeout: float | None = None) -> Json:
        if self.is_lost and kind in ("checkpoint", "step", "wait"):
            raise GatewayError("unknown_run", "the run is lost")
        if kind == "log":
            self.lines += body["lines"]
            if progress := body.get("progress"):
                self.progress = progress["done"], progress["total"]
        elif kind == "checkpoint":
            self._save(body["checkpoint"])
        elif kind == "results":
            return {"results": decode(encode(list(self._results))), "next": None}
        elif kind == "steps":
            return self.steps.page()
        elif kind == "step":
            self.steps.store(body["name"], body["kind"], body["state"], body.get("value"))
        elif kind == "wait":
            return self.steps.wait(body["name"], body["kind"], body["wait_ms"])
        return {}

    def send(self, kind: str, body: Json) -> Future[Json]:
        reply: Future[Json] = Future()
        reply.set_result(self.call(kind, body))
        return reply

    def call_with_retry(
        self, kind: str, body: Json, is_needed: Callable[[], bool] = lambda: True
    ) -> Json:
        return self.call(kind, body)

    def _save(self, checkpoint: object) -> None:
        try:
            self.checkpoints.append(decode(to_json("checkpoint", checkpoint)))
        except ValueError as error:
            raise GatewayError("invalid", str(error)) from None


class MemoryMarks(Marks):
    """Commits and rolls back for real, but needs none of Taskbell's tables."""

    def __init__(self, attempt: Attempt, message: Json, gateway: MemoryGateway) -> None:
        super().__init__(attempt, message)
        self._gateway = gateway

    @contextmanager
    def transaction(self, database: Database, block: Block) -> Iterator[None]:
        saved, steps = len(self._gateway.checkpoints), dict(self._gateway.steps.entries)
        try:
            with super().transaction(database, block):
                yield
                saved = len(self._gateway.checkpoints)
        except BaseException:
            del self._gateway.checkpoints[saved:]
            self._gateway.steps.entries = steps
            raise

    def _check_engine(self, database: Database) -> None:
        pass

    def _lock(self, database: Database) -> None:
        # sqlite3 may not have begun yet, and releasing the outermost savepoint would commit.
        if database.engine == "sqlite":
            database.write("SAVEPOINT taskbell_kit")

    def _require_committed(self, database: Database, row: StepRow) -> None:
        """A test may keep its session in an outer transaction, which it rolls back."""

    def _write_step(self, database: Database, row: StepRow) -> None:
        self._write(database, "step", row.parameters())
        if not self._gateway.is_lost:
            self._gateway.steps.store(row.name, row.kind, row.state, row.value)

    def _write(self, database: Database, kind: str, values: Json) -> None:
        if self._gateway.is_lost:
            self._attempt.mark_lost()
        elif kind == "checkpoint":
            self._gateway.checkpoints.append(decode(values["value"]))


class MemoryAttempt:
    def __init__(self, task: Task, fields: RunFields, steps: MemorySteps) -> None:
        if unknown := sorted(set(fields) - set(RunFields.__annotations__)):
            raise TypeError(f"a run has no field {unknown[0]}")
        steps.waiting_for = None
        self._gateway = MemoryGateway(fields.get("results", []), fields.get("lost", False), steps)
        self.attempt = Attempt("1", float("inf"), self._gateway, task.canary)
        context = task.context
        message = {
            "task_id": task.id or task.type,
            "type": normalize_type(task.type),
            "group": task.group,
            "data": task.data,
            "context": context,
            "round": fields.get("round", 0),
            "attempt": fields.get("attempt", 1),
            "shard": asdict(fields.get("shard", Shard(0, 1, None))),
            "scheduled_at": fields["scheduled_at"],
            "origin": "schedule",
            "fencing_token": 1,
            "traceparent": context.get("traceparent") if isinstance(context, dict) else None,
            "checkpoint": fields.get("last_checkpoint"),
            "phase": fields.get("phase"),
            "has_steps": bool(steps.entries),
        }
        message = decode(encode(message))
        self.run = Run(message, self.attempt, MemoryMarks(self.attempt, message, self._gateway))

    def finish(self, error: BaseException | None) -> Finished:
        attempt, gateway = self.attempt, self._gateway
        outcome = conclude(error, self.run, attempt)["outcome"]
        attempt.output.finish()
        # A server records this whatever the handler did after its commit.
        if attempt.transaction == "committed":
            outcome = "succeeded"
        return Finished(
            outcome=outcome,
            error=(attempt.mark_error or attempt.lost_writes) if error is None else error,
            result=decode(attempt.result) if attempt.result and outcome == "succeeded" else None,
            lines=gateway.lines,
            checkpoints=gateway.checkpoints,
            progress=gateway.progress,
            completed=attempt.transaction is not None,
            steps=gateway.steps.values(),
            waiting_for=gateway.steps.waiting_for,
        )
