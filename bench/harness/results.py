"""Collects the trials' results and formats them as a table."""

from dataclasses import dataclass, field

from tabulate import tabulate


@dataclass(frozen=True)
class Measurement:
    work: str
    result: str
    target: str = ""
    # None if there is no target.
    is_met: bool | None = None

    def cells(self) -> list[str]:
        verdict = {None: "", True: "met", False: "MISSED"}[self.is_met]
        return [self.work, self.result, self.target, verdict]


@dataclass
class Results:
    measurements: list[Measurement] = field(default_factory=list)
    # The chart's data, keyed by a label that names the product and its database or broker.
    rates: dict[str, float] = field(default_factory=dict)
    lateness: dict[str, float] = field(default_factory=dict)

    def add(self, work: str, result: str, target: str = "", is_met: bool | None = None) -> None:
        self.measurements.append(Measurement(work, result, target, is_met))
        print(": ".join(filter(None, self.measurements[-1].cells())), flush=True)

    def table(self) -> str:
        rows = [measurement.cells() for measurement in self.measurements]
        return tabulate(rows, ["Work", "Result", "Target", ""], tablefmt="github")
