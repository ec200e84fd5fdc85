"""The actions that call durable steps, delays and waits."""

from collections.abc import Callable
from typing import Any

from values import expand

from taskbell import Run

VERBS = ("step", "step_once", "delay", "wait_for_signal")


def perform(
    run: Run,
    verb: str,
    action: dict[str, Any],
    connect: Callable[[], Any],
    perform_all: Callable[[list[Any]], None],
) -> Any:
    def work(key: str) -> Any:
        perform_all(action.get("work", []))
        value = action.get("value")
        return key if value == "$key" else expand(value)

    name, connection = action[verb], connect() if action.get("in_transaction") else None
    match verb:
        case "step":
            return run.step(name, work, connection=connection)
        case "step_once":
            return run.step_once(name, work, connection=connection)
        case "delay":
            return run.delay(name, action["for"])
    return run.wait_for_signal(name, action["for"])
