"""Lateness on PostgreSQL, of tasks that are due at a set time and from a commit, beside River."""

import re
from dataclasses import dataclass, replace

from . import trial as trials
from .comparisons import TRICKLE_SPACING, Trickle, percentiles
from .costs import Cost, Meter
from .peers import Peer
from .results import Results
from .samples import Sample, lateness, require_once
from .taskbell import Taskbell
from .trial import Setup
from .waiting import SECOND

PER_SECOND = SECOND // TRICKLE_SPACING
WORK = [f"{PER_SECOND} due a second", f"{PER_SECOND} commits a second, from the commit"]
# Whether each of River's tunings sets a target. The last is one that its docs do not advise.
RIVER_TUNINGS = {"defaults": True, "tuned": True, "minimum": False}


@dataclass(frozen=True)
class Measured:
    title: str
    # The samples of each kind of `WORK`.
    samples: tuple[list[Sample], list[Sample]]
    # Of a run that is due at a set time.
    cost: Cost


def pg_lateness(setup: Setup, results: Results) -> None:
    """50 tasks a second, at set times and from their commits, compared with River."""
    setup = setup.on_postgres()
    ours = []
    for has_broker in [True, False] if "rabbitmq" in setup.services else [False]:
        ours.append(_taskbell(setup, has_broker))
        _report(setup, results, ours[-1])
    for tuning, is_target in RIVER_TUNINGS.items() if "river" in setup.peers else []:
        river = _river(setup, tuning)
        _report(setup, results, river)
        for taskbell in ours:
            _compare(results, taskbell, river, is_target)


def _taskbell(setup: Setup, has_broker: bool) -> Measured:
    trickle = Trickle(setup)
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial, has_broker=has_broker)
        server, worker = taskbell.start()
        trickle.insert(taskbell)
        meter = Meter(trial.database, **taskbell.broker, worker=worker, server=server)
        at_set_times = taskbell.collect(trickle.count)
        cost = meter.stop().per_run(at_set_times)
        commits = taskbell.commit_by_sdk(trickle.count, PER_SECOND)
        from_commits = _count_from(commits, taskbell.collect(trickle.count))
    title = f"Taskbell with {'a' if has_broker else 'no'} broker"
    return Measured(title, (trickle.warm(at_set_times), trickle.warm(from_commits)), cost)


def _river(setup: Setup, tuning: str) -> Measured:
    trickle = Trickle(setup)
    with trials.begin(setup) as trial:
        peer = Peer("river", trial, tuning)
        worker = peer.start("no-op")
        trickle.load(peer)
        meter = Meter(trial.database, worker=worker)
        at_set_times = trial.collect(trickle.count)
        cost = meter.stop().per_run(at_set_times)
        commits = peer.commit(trickle.count, PER_SECOND)
        from_commits = _count_from(commits, trial.collect(trickle.count))
    require_once(at_set_times + from_commits)
    return Measured(peer.title, (trickle.warm(at_set_times), trickle.warm(from_commits)), cost)


def _count_from(commits: str, samples: list[Sample]) -> list[Sample]:
    """Makes each sample due when its commit began, which `commits` has as lines `ID TIME`."""
    began = {int(id): int(time) for id, time in re.findall(r"(?m)^(\d+) (\d+)$", commits)}
    return [replace(sample, due=began[sample.id]) for sample in samples]


def _report(setup: Setup, results: Results, measured: Measured) -> None:
    label = f"{measured.title} on {setup.databases[0].name}"
    at_set_times, from_commits = measured.samples
    results.add(f"{WORK[0]}: {label}", percentiles(at_set_times))
    measured.cost.report(results)
    results.add(f"{WORK[1]}: {label}", percentiles(from_commits))


def _compare(results: Results, taskbell: Measured, river: Measured, is_target: bool) -> None:
    kinds = ["at a set time", "from the commit"]
    for kind, ours, theirs in zip(kinds, taskbell.samples, river.samples, strict=True):
        ratio = lateness(ours, 0.99) / lateness(theirs, 0.99)
        work = f"… p99 {kind}: {taskbell.title}, beside {river.title}"
        if is_target:
            results.add(work, f"{ratio:.2f}×", "< 1×", ratio < 1)
        else:
            results.add(work, f"{ratio:.2f}×")
