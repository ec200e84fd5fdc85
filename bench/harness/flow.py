"""The trials of flow control: fair turns, groups, rates and limits, on MariaDB."""

from collections.abc import Mapping
from dataclasses import replace

from . import trial as trials
from .comparisons import BURST
from .costs import Cost
from .loads import MILLION
from .results import Results
from .samples import Sample, lateness, most_in_a_second, require_once
from .taskbell import Taskbell, Tasks
from .trial import Setup, Trial
from .waiting import MILLI, SECOND, TrialError, now, poll_until, seconds_from_now, sleep_until
from .workers import BACKLOG, run_backlog

# A title, the milliseconds that a handler takes, and the slots. Slow handlers keep every slot
# taken, and instant ones keep the database busy.
HANDLERS = [("50 ms handlers", 50, 16), ("no-op handlers", 0, None)]
PROBES = 24
# Not a multiple of a server's poll interval, so that the probes meet every phase of it.
PROBE_SPACING = 230 * MILLI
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
                _report_delays(trial, count, _insert_probes(taskbell, probe), work, results)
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
                taskbell.start_server()
                taskbell.start_worker(0, slots, millis)
                # All are inserted ahead, or the delay would include the server's poll.
                due = seconds_from_now(4)
                probes = Tasks(setup.scaled(PROBES), due + MILLI, PROBE_SPACING, first=count)
                # The last trial's worker was killed while it held its mutex, so use another.
                taskbell.insert_ahead(Tasks(count, due, mutex=trial.name, options=options))
                taskbell.insert_ahead(probes)
                times = {count + n: due + MILLI + n * PROBE_SPACING for n in range(probes.count)}
                work = f"Beside {count:,} {kind} for one mutex, {handlers}"
                _report_delays(trial, count, times, work, results)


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


def _insert_probes(taskbell: Taskbell, probe: Tasks) -> dict[int, int]:
    """Inserts tasks like `probe` one at a time, from the backlog's first start on. Returns the time
    of each number's INSERT.
    """
    trial = taskbell.trial
    if not trial.wait_for_samples(1, seconds=120):
        raise TrialError("the backlog did not start")
    inserted = {}
    for number in range(probe.first, probe.first + trial.setup.scaled(PROBES)):
        inserted[number] = now()
        due = None if probe.due is None else seconds_from_now(0)
        taskbell.insert(replace(probe, first=number, due=due))
        sleep_until(inserted[number] + PROBE_SPACING)
    return inserted


def _report_delays(
    trial: Trial, backlog: int, due: Mapping[int, int], work: str, results: Results
) -> None:
    """Waits for the probes, given the time from which each number could start. The numbers below
    `backlog` are the tasks that may delay them.
    """
    samples: list[Sample] = []
    sleep_until(max(due.values()) + SECOND)

    def started() -> list[Sample]:
        samples.extend(trial.samples.take())
        return [replace(one, due=due[one.id]) for one in samples if one.id in due]

    poll_until(PROBE_TIMEOUT_SECONDS, lambda: len(started()) >= len(due))
    probes = started()
    require_once(samples)
    last_due = max(due.values())
    meanwhile = sum(sample.id < backlog and sample.started < last_due for sample in samples)
    if missing := len(due) - len(probes):
        result = f"{missing} had not started after {PROBE_TIMEOUT_SECONDS} s"
        results.add(work, result, "1 s", is_met=False)
        return
    if meanwhile == backlog:
        raise TrialError("the backlog finished too early to delay the other tasks")
    results.add(
        work,
        f"p50 {lateness(probes, 0.5):.0f} ms, at worst {lateness(probes, 1):.0f} ms; "
        f"{meanwhile:,} of the backlog started meanwhile",
        "1 s",
        lateness(probes, 1) <= 1000,
    )
