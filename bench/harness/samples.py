"""Reads the samples that handlers write: a line `ID DUE STARTED` per run, times in microseconds."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .waiting import MILLI, SECOND, TrialError, now

WARM_UP_SHARE = 0.2


@dataclass(frozen=True, slots=True)
class Sample:
    id: int
    due: int
    started: int


class SampleReader:
    """Tails the files in a folder. Lines are parsed only in `take`, to save CPU during a trial."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self._read: Counter[Path] = Counter()
        self._lines: list[bytes] = []

    def new_file(self) -> Path:
        return self.folder / str(now())

    def count(self) -> int:
        """Reads the new lines, and returns how many samples are available."""
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                file.seek(self._read[path])
                whole, end, _unfinished = file.read().rpartition(b"\n")
            self._read[path] += len(whole + end)
            self._lines += whole.splitlines()
        return len(self._lines)

    def take(self) -> list[Sample]:
        self.count()
        lines, self._lines = self._lines, []
        return [Sample(*map(int, line.split())) for line in lines]


def lateness(samples: Sequence[Sample], share: float) -> float:
    """Returns a nearest-rank percentile of lateness in milliseconds. `share` is from 0 to 1."""
    ordered = sorted(sample.started - sample.due for sample in samples)
    return ordered[math.ceil(share * len(ordered)) - 1] / MILLI


def rate(samples: Sequence[Sample]) -> float:
    """Returns the runs per second, from the first start to the last."""
    starts = [sample.started for sample in samples]
    if len(set(starts)) < 2:
        raise TrialError("too few runs started to give a rate")
    return (len(starts) - 1) * SECOND / (max(starts) - min(starts))


def warm_rate(samples: Sequence[Sample]) -> float:
    """Returns the rate without the first runs, during which a JVM loads and compiles code."""
    ordered = sorted(samples, key=lambda sample: sample.started)
    return rate(ordered[int(WARM_UP_SHARE * len(ordered)) :])


def most_in_a_second(samples: Sequence[Sample]) -> int:
    """Returns the most starts in any window of one second."""
    starts = sorted(sample.started for sample in samples)
    return max(bisect_left(starts, start + SECOND) - index for index, start in enumerate(starts))


def require_once(samples: Sequence[Sample]) -> None:
    if doubled := len(samples) - len({(sample.id, sample.due) for sample in samples}):
        raise TrialError(f"{doubled} runs started twice")


def require_once_and_not_early(samples: Sequence[Sample]) -> None:
    require_once(samples)
    if early := sum(sample.started < sample.due for sample in samples):
        raise TrialError(f"{early} runs started before their time")
