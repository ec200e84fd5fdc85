"""Tests code that schedules tasks, and handlers, with no server and no Taskbell tables.

With pytest, use the fixture `taskbell_kit`. Elsewhere, write `with Kit() as kit:`.
"""

from ._flow import Flow
from ._kit import Kit
from ._running import Finished
from ._store import Signal

__all__ = ["Finished", "Flow", "Kit", "Signal"]
