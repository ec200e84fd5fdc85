"""The trials of flow control: fair turns, groups, rates and limits, on MariaDB."""

import time
from collections.abc import Mapping
from dataclasses import replace

from . import trial as trials
from .comparisons import BURST
from .costs import Cost
from .loads import MILLION
from .results import Results
from .samples import Sample, lateness, most_in_a_second, rate, require_once
from .taskbell import Taskbell, Tasks
from .trial import Setup
from .waiting import SECOND, TrialError, now, poll_until, seconds_from_now, sleep_until
from .workers import BACKLOG, run_backlog

# A title, the milliseconds that a handler takes, and the slots. Slow handlers keep every slot
# taken, and instant ones keep the database busy.
HANDLERS = [("50 ms handlers", 50, 16), ("no-op handlers", 0, None)]
PROBES = 24
# Not a multiple of a server's poll interval, so that the probes meet every phase of it.
PROBE_SECONDS = 0.23
PROBE_TIMEOUT_SECONDS = 20
WAITERS = 20_000
FEW_GROUPS = 100
# The database's CPU for a run is flat if it is within this multiple of that with `FEW_GROUPS`.
FLAT = 1.25
RATE_SECONDS = 15
UNREACHED: dict[str, int | str] = {
    "runs": MILLION,
    "rate": f"{MILLION}/s",
    "runs_per_group": MILLION,
    "rate_per_group": f"{MILLION}/s",
}


def turns(setup: Setup, results: Results) -> None:
    """Other groups' tasks beside one group's backlog of 1,000,000."""
    count = setup.scaled(MILLION)
    for times, due in [("with a time", seconds_from_now(-1)), ("without a time", None)]:
        with trials.begin(setup) as trial:
            taskbell = Taskbell(trial)
            # The backlog takes long to insert, so both kinds of handler use it.
            taskbell.insert(Tasks(count, due, groups=1))
            for index, (handlers, millis, slots) in enumerate(HANDLERS):
                processes = taskbell.start_worker(0, slots, millis), taskbell.start_server()
                probe = Tasks(1, due, first=count + 1 + index * PROBES, groups=2 * MILLION)
                work = f"Beside one group's {count:,} {times}, {handlers}"
                _probe(taskbell, probe, work, results)
                for process in processes:
                    trial.stop(process)
                trial.samples.take()


def waiters(setup: Setup, results: Results) -> None:
    """Tasks of the same type beside 20,000 waiters for one mutexId."""
    count = setup.scaled(WAITERS)
    for kind, options in [("waiters", None), ("ordered waiters", '{"ordered": true}')]:
        for handlers, millis, slots in HANDLERS:
            with trials.begin(setup) as trial:
                taskbell = Taskbell(trial, lock_url=setup.services["redis"].url)
                due = seconds_from_now(-1)
                taskbell.insert(Tasks(count, due, mutex="account", options=options))
                taskbell.start_worker(0, slots, millis)
                taskbell.start_server()
                work = f"Beside {count:,} {kind} for one mutex, {handlers}"
                _probe(taskbell, Tasks(1, due, first=count), work, results)


def groups(setup: Setup, results: Results) -> None:
    """100,000 tasks in no groups, and in 100, 10,000 and 100,000."""
    count = setup.scaled(BURST)
    plain, cost = _run(setup, count, group_count=0)
    results.add(f"{count:,} in no groups", f"{plain:,.0f} runs/s")
    cost.report(results)
    cpu = []
    for group_count in (setup.scaled(FEW_GROUPS), count // 10, count):
        per_second, cost = _run(setup, count, group_count)
        work = f"{count:,} in {group_count:,} groups"
        results.add_share(work, per_second, plain, "no groups", 0.7)
        cost.report(results)
        cpu.append(cost.cpu_micros["database"])
    growth = max(cpu[1:]) / cpu[0]
    work = "The database's CPU for a run, more groups beside the fewest"
    results.add(work, f"at worst {growth:.2f}×", f"{FLAT}×", growth <= FLAT)


def rates(setup: Setup, results: Results) -> None:
    """A backlog under a rate of 50/s and of 2,000/s, on three workers."""
    seconds = max(3, round(RATE_SECONDS * setup.scale))
    for limit in (50, 2000):
        with trials.begin(setup) as trial:
            taskbell = Taskbell(trial)
            taskbell.set_limit({"rate": f"{limit}/s"})
            count = max(setup.scaled(BURST), 2 * limit * seconds)
            taskbell.insert(Tasks(count, seconds_from_now(-1)))
            for _ in range(3):
                taskbell.start_worker()
            taskbell.start_server()
            samples = trial.collect(1)
            end = min(sample.started for sample in samples) + seconds * SECOND
            # The workers write their samples a little later.
            sleep_until(end + SECOND)
            samples += trial.samples.take()
        require_once(samples)
        most = most_in_a_second(samples)
        used = sum(sample.started < end for sample in samples) / (limit * seconds)
        results.add(
            f"{count:,} at {limit:,}/s on three workers",
            f"at most {most:,} starts in a second; {used:.1%} of the rate used",
            f"{limit:,}; 95%",
            most <= limit and used >= 0.95,
        )


def limits(setup: Setup, results: Results) -> None:
    """50,000 tasks in 100 groups, under each kind of limit, which is not reached."""
    count = setup.scaled(BACKLOG)
    free, cost = _run(setup, count, FEW_GROUPS)
    results.add(f"{count:,} with no limit", f"{free:,.0f} runs/s")
    cost.report(results)
    for name, value in UNREACHED.items():
        per_second, cost = _run(setup, count, FEW_GROUPS, {name: value})
        results.add_share(f"{count:,} far below `{name}`", per_second, free, "no limit", 0.85)
        cost.report(results)


TRIALS = (turns, waiters, groups, rates, limits)


def _run(
    setup: Setup, count: int, group_count: int, limit: Mapping[str, int | str] | None = None
) -> tuple[float, Cost]:
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        if limit:
            taskbell.set_limit(limit)
        tasks = Tasks(count, seconds_from_now(-1), groups=group_count)
        return run_backlog(taskbell, "rust", setup.slots, tasks)


def _probe(taskbell: Taskbell, probe: Tasks, work: str, results: Results) -> None:
    """Inserts tasks like `probe` one at a time, from the backlog's first start on, and reports the
    time from each INSERT to its start. The backlog's numbers must be below the probe's.
    """
    trial = taskbell.trial
    samples = trial.collect(1)
    inserted = {}
    for number in range(probe.first, probe.first + trial.setup.scaled(PROBES)):
        inserted[number] = now()
        due = None if probe.due is None else seconds_from_now(0)
        taskbell.insert(replace(probe, first=number, due=due))
        time.sleep(PROBE_SECONDS)

    def started() -> list[Sample]:
        samples.extend(trial.samples.take())
        return [replace(one, due=inserted[one.id]) for one in samples if one.id in inserted]

    poll_until(PROBE_TIMEOUT_SECONDS, lambda: len(started()) >= len(inserted))
    probes = started()
    require_once(samples)
    backlog = [sample for sample in samples if sample.id < probe.first]
    if missing := len(inserted) - len(probes):
        result = f"{missing} had not started after {PROBE_TIMEOUT_SECONDS} s"
        results.add(work, result, "1 s", is_met=False)
        return
    if max(sample.started for sample in backlog) < max(inserted.values()):
        raise TrialError("the backlog stopped too early to delay the other tasks")
    results.add(
        work,
        f"p50 {lateness(probes, 0.5):.0f} ms, at worst {lateness(probes, 1):.0f} ms; "
        f"the backlog at {rate(backlog):,.0f} runs/s",
        "1 s",
        lateness(probes, 1) <= 1000,
    )
