"""Keeps a run's steps and its task's unread signals in memory, as a server would."""

from .._values import Json, decode, encode
from ._store import Signal


class MemorySteps:
    def __init__(self, unread: list[Signal]) -> None:
        self.unread = unread
        # By name, as the gateway's `steps` lists them.
        self.entries: dict[str, Json] = {}
        # The name of the delay or signal that the latest attempt was suspended for.
        self.waiting_for: str | None = None

    def page(self) -> Json:
        return {"steps": decode(encode(list(self.entries.values()))), "next": None}

    def store(self, name: str, kind: str, state: str, value: object = None) -> None:
        entry = {"name": name, "kind": kind, "state": state, "value": value}
        self.entries[name] = decode(encode(entry))

    def wait(self, name: str, kind: str, wait_ms: int) -> Json:
        signal = next((one for one in self.unread if kind == "signal" and one.name == name), None)
        if signal:
            self.unread.remove(signal)
        elif wait_ms > 0:
            self.store(name, kind, "started")
            self.waiting_for = name
            return {"value": None, "suspend": {}}
        value = signal.data if signal else None
        self.store(name, kind, "done", value)
        return {"value": decode(encode(value)), "suspend": None}

    def end_wait(self, kind: str) -> None:
        """Lets the time of the current delay or wait pass."""
        __tracebackhide__ = True
        entry = self.entries.get(self.waiting_for or "")
        if not entry or entry["kind"] != kind:
            found = f"the {entry['kind']} {entry['name']!r}" if entry else "nothing"
            raise AssertionError(f"expected the run to wait for a {kind}, but it waits for {found}")
        # A signal that came before the timeout is still taken.
        self.wait(entry["name"], kind, 0)
        self.waiting_for = None

    def values(self) -> Json:
        entries = self.page()["steps"]
        return {entry["name"]: entry["value"] for entry in entries if entry["state"] == "done"}
