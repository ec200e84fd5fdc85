"""Schedule Taskbell's tasks in your transactions with `schedule`, and run them in a `Worker`."""

from ._errors import (
    AlreadyCompleted,
    Cancelled,
    GatewayError,
    GiveUp,
    NoSuchTask,
    Snooze,
    StepUnknown,
    Suspended,
    TaskFailed,
    WrongDatabase,
)
from ._results import await_for_result, wait_for_result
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
from ._signals import asignal, signal
from ._task import Saved, Task
from ._wake import configure
from ._worker import Worker

__all__ = [
    "AlreadyCompleted",
    "Cancelled",
    "GatewayError",
    "GiveUp",
    "NoSuchTask",
    "Parent",
    "Run",
    "Saved",
    "Shard",
    "ShardResult",
    "Snooze",
    "StepUnknown",
    "Suspended",
    "Task",
    "TaskFailed",
    "Worker",
    "WrongDatabase",
    "adelete",
    "apause",
    "areschedule",
    "aresume",
    "aschedule",
    "aschedule_many",
    "asignal",
    "await_for_result",
    "commit",
    "configure",
    "delete",
    "pause",
    "reschedule",
    "resume",
    "schedule",
    "schedule_many",
    "signal",
    "wait_for_result",
]
