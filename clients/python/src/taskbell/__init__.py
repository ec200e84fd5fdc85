"""Schedule Taskbell's tasks in your transactions with `schedule`, and run them in a `Worker`."""

from ._errors import AlreadyCompleted, Cancelled, GatewayError, GiveUp, Snooze, WrongDatabase
from ._run import Parent, Run, Shard, ShardResult
from ._scheduling import (
    adelete,
    apause,
    areschedule,
    aresume,
    aschedule,
    aschedule_many,
    commit,
    delete,
    pause,
    reschedule,
    resume,
    schedule,
    schedule_many,
)
from ._task import Saved, Task
from ._wake import configure
from ._worker import Worker

__all__ = [
    "AlreadyCompleted",
    "Cancelled",
    "GatewayError",
    "GiveUp",
    "Parent",
    "Run",
    "Saved",
    "Shard",
    "ShardResult",
    "Snooze",
    "Task",
    "Worker",
    "WrongDatabase",
    "adelete",
    "apause",
    "areschedule",
    "aresume",
    "aschedule",
    "aschedule_many",
    "commit",
    "configure",
    "delete",
    "pause",
    "reschedule",
    "resume",
    "schedule",
    "schedule_many",
]
