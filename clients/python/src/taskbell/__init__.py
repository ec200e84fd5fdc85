"""Run Taskbell's tasks in Python, through the server's gateway. Start with `Worker`."""

from ._errors import Cancelled, GatewayError, GiveUp, Snooze
from ._run import Parent, Run, Shard
from ._worker import Worker

__all__ = ["Cancelled", "GatewayError", "GiveUp", "Parent", "Run", "Shard", "Snooze", "Worker"]
