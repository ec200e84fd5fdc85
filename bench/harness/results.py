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
    # The chart's data, keyed by a label that names the product and its database.
    order_rates: dict[str, float] = field(default_factory=dict)
    burst_rates: dict[str, float] = field(default_factory=dict)
    # The p50 and p99 of the milliseconds between due time and start, whichever came first.
    timing_errors: dict[str, tuple[float, float]] = field(default_factory=dict)

    def add(self, work: str, result: str, target: str = "", is_met: bool | None = None) -> None:
        self.measurements.append(Measurement(work, result, target, is_met))
        print(": ".join(filter(None, self.measurements[-1].cells())), flush=True)

    def add_share(self, work: str, rate: float, whole: float, of: str, target: float) -> None:
        """Adds a rate that should be at least a share of another."""
        result = f"{rate:,.0f} runs/s, {rate / whole:.0%} of {of}"
        self.add(work, result, f"{target:.0%}", rate >= target * whole)

    def table(self) -> str:
        rows = [measurement.cells() for measurement in self.measurements]
        return tabulate(rows, ["Work", "Result", "Target", ""], tablefmt="github")
