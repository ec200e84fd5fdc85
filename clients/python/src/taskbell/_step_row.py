"""What a step stores: its start, or its value."""

from typing import Any

from ._data import to_json
from ._errors import GiveUp
from ._values import Json, decode


class StepRow:
    """A mark takes it in place of a checkpoint. `kind` is `step` or `once`."""

    __slots__ = ("json", "kind", "name", "state", "value")

    def __init__(self, name: str, kind: str, state: str) -> None:
        self.name = name
        self.kind = kind
        self.state = state
        self.json: str | None = None
        self.value: Any = None

    def set_value(self, value: object) -> None:
        """Keeps the value as a later attempt would decode it."""
        try:
            self.json = to_json("value", value)
        except (TypeError, ValueError) as error:
            raise step_failure(self.name, error) from None
        self.value = decode(self.json)

    def is_unrepeatable(self) -> bool:
        """Whether no later attempt could work this value out again."""
        return self.kind == "once" and self.state == "done"

    def message(self, commits: int) -> Json:
        fields = {"name": self.name, "kind": self.kind, "state": self.state, "commits": commits}
        return fields if self.json is None else {**fields, "value": self.value}

    def parameters(self) -> Json:
        names = {"step_name": self.name, "step_kind": self.kind, "step_state": self.state}
        return {**names, "wait_ms": None, "value": self.json}


def step_failure(name: object, cause: object) -> GiveUp:
    return GiveUp(f"step `{str(name)[:200]}`: {cause}")
