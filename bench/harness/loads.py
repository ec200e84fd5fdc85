"""The trials that Taskbell runs alone, on MariaDB."""

import time
from dataclasses import replace

from . import trial as trials
from .comparisons import BURST, add_memory, percentiles
from .results import Results
from .samples import Sample, lateness, rate, require_once_and_not_early
from .taskbell import Taskbell, Tasks
from .trial import Setup, cpu_seconds, peak_megabytes
from .waiting import MILLI, SECOND, TrialError, seconds_from_now, sleep_until, wait_for

MILLION = 1_000_000
STREAM = 20_000
# Each lock's service and its target in runs a second, which is three times the rate of 0.1.0.
LOCKS = {
    "Redis": ("redis", 3 * 118),
    "ZooKeeper": ("zookeeper", 3 * 60),
    "table": (None, 3 * 124),
}


def stream(setup: Setup, results: Results) -> None:
    """1,000 tasks due a second."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        taskbell.start()
        samples = _stream(taskbell, first=0)
    is_met = lateness(samples, 0.99) < 100
    results.add("1,000 due a second", percentiles(samples), "p99 < 100 ms", is_met)


def cron(setup: Setup, results: Results) -> None:
    """10,000 cron tasks on the same second, for two minutes."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        taskbell.start()
        second = seconds_from_now(4) // SECOND
        taskbell.insert_ahead(Tasks(10_000, second * SECOND, cron=f"{second % 60} * * * * ?"))
        last = [lateness(taskbell.collect(10_000), 1) / 1000 for _ in range(2)]
    result = f"all started within {last[0]:.2f} s, and {last[1]:.2f} s a minute later"
    results.add("10,000 cron tasks on one second", result, "3 s", max(last) <= 3)


def sdk(setup: Setup, results: Results) -> None:
    """Tasks that the SDK schedules for now."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        taskbell.start()
        taskbell.schedule_by_sdk(500, per_second=25)
        samples = taskbell.collect(500)
    is_met = lateness(samples, 0.99) < 50
    results.add(
        "SDK `schedule` for now, from the call", percentiles(samples), "p99 < 50 ms", is_met
    )


def mutex(setup: Setup, results: Results) -> None:
    """1,000 and 2,000 tasks on one mutexId, with each kind of lock."""
    count = setup.scaled(1000)
    for title, (service, target) in LOCKS.items():
        lock_url = setup.services[service].url if service else None
        (per_second, per_run), (_, per_run_doubled) = (
            _on_one_mutex(setup, lock_url, tasks) for tasks in (count, 2 * count)
        )
        results.add(
            f"{count:,} on one `mutexId`, {title} lock",
            f"{per_second:,.0f} runs/s; {per_run:.1f} statements a run, "
            f"{per_run_doubled:.1f} of {2 * count:,}",
            f"{target:,} runs/s, linear",
            per_second >= target and per_run_doubled < 1.1 * per_run,
        )


def large(setup: Setup, results: Results) -> None:
    """1,000,000 waiting rows and 5,000,000 history rows, with the purge running."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        taskbell.start()
        empty_p99 = _stream_p99(taskbell, first=0)
        empty_rate = _burst_rate(taskbell, first=MILLION)
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        # Half of the history is past the default retention.
        taskbell.insert_history(5 * MILLION, days=60)
        taskbell.insert(Tasks(MILLION, seconds_from_now(3600), spacing=SECOND, first=5 * MILLION))
        taskbell.start()
        wait_for("the purge to begin", lambda: taskbell.oldest_history_id() > 1, seconds=900)
        at_first = taskbell.oldest_history_id()
        p99 = _stream_p99(taskbell, first=6 * MILLION)
        between = taskbell.oldest_history_id()
        per_second = _burst_rate(taskbell, first=7 * MILLION)
        at_last = taskbell.oldest_history_id()
        wait_for("the purge to go on", lambda: taskbell.oldest_history_id() > at_last, seconds=10)
        if not at_first < between < at_last:
            raise TrialError("the purge did not run throughout")
        purged = at_last - at_first
    results.add(
        "Large tables: 1,000 due a second",
        f"p99 {p99:.1f} ms late, {p99 / empty_p99:.2f}× empty tables",
        "1.5×",
        p99 <= 1.5 * empty_p99,
    )
    results.add(
        "Large tables: 100,000 due at once",
        f"{per_second:,.0f} runs/s, {empty_rate / per_second:.2f}× as long; {purged:,} rows purged",
        "1.5×",
        empty_rate <= 1.5 * per_second,
    )


def idle(setup: Setup, results: Results) -> None:
    """100 apps on one server, each with only a task for tomorrow."""
    seconds = 30
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial, apps=100)
        for app in range(100):
            taskbell.insert(Tasks(1, seconds_from_now(86_400)), app)
        processes = taskbell.start_server(), trial.database.process
        time.sleep(10)
        before = [cpu_seconds(process) for process in processes]
        time.sleep(seconds)
        server, database = (
            100 * (cpu_seconds(process) - spent) / seconds
            for process, spent in zip(processes, before, strict=True)
        )
        connections = trial.database.value(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST "
            "WHERE db IS NOT NULL AND id <> CONNECTION_ID() GROUP BY db ORDER BY 1 DESC"
        )
        memory = peak_megabytes(processes[0])
    results.add(
        "100 idle apps",
        f"server {server:.1f}% of a core and {memory:.0f} MB, database {database:.1f}%; "
        f"{connections} connections an app",
        "< 5%, ≤ 3",
        server < 5 and connections <= 3,
    )


def overdue(setup: Setup, results: Results) -> None:
    """Memory use while 1,000,000 overdue tasks are processed."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        taskbell.insert(Tasks(MILLION, seconds_from_now(-3600), spacing=MILLI))
        server, worker = taskbell.start()
        samples = trial.collect(MILLION, seconds=900)
        peaks = peak_megabytes(server), peak_megabytes(worker)
    require_once_and_not_early(samples)
    results.add("1,000,000 overdue", f"{rate(samples):,.0f} runs/s")
    add_memory(results, "… peak memory", *peaks)


def backlog(setup: Setup, results: Results) -> None:
    """Lateness of other tasks during a backlog of 100,000 of one type."""
    # Instant handlers keep the database busy, and slow ones keep every slot taken.
    for handlers, millis, slots in [("instant", 0, setup.slots), ("100 ms", 100, 16)]:
        with trials.begin(setup) as trial:
            taskbell = Taskbell(trial, apps=2)
            taskbell.start_server()
            taskbell.start_worker(app=0, slots=slots)
            taskbell.start_worker(app=1, slots=slots)
            due = seconds_from_now(8)
            probes = Tasks(20, due + 200 * MILLI, spacing=200 * MILLI)
            others = {
                "another type": (replace(probes, first=MILLION, type="other"), 0),
                "another app": (replace(probes, first=2 * MILLION), 1),
                "priority 4": (replace(probes, first=3 * MILLION, priority=4), 0),
            }
            for tasks, app in [(Tasks(BURST, due, millis=millis), 0), *others.values()]:
                taskbell.insert_ahead(tasks, app)
            sleep_until(due + 7 * SECOND)
            samples = trial.samples.take()
        require_once_and_not_early(samples)
        if sum(sample.id < BURST for sample in samples) == BURST:
            raise TrialError("the backlog finished too early to delay the other tasks")
        worst = {name: _worst(samples, tasks) for name, (tasks, _) in others.items()}
        results.add(
            f"Beside 100,000 with {handlers} handlers",
            "at worst " + ", ".join(f"{name} {late:.0f} ms" for name, late in worst.items()),
            "1 s",
            max(worst.values()) <= 1000,
        )


def _worst(samples: list[Sample], tasks: Tasks) -> float:
    own = [sample for sample in samples if tasks.first <= sample.id < tasks.first + tasks.count]
    return lateness(own, 1) if len(own) == tasks.count else float("inf")


def _stream(taskbell: Taskbell, first: int) -> list[Sample]:
    taskbell.insert_ahead(Tasks(STREAM, seconds_from_now(4), spacing=MILLI, first=first))
    return taskbell.collect(STREAM)


def _stream_p99(taskbell: Taskbell, first: int) -> float:
    return lateness(_stream(taskbell, first), 0.99)


def _burst_rate(taskbell: Taskbell, first: int) -> float:
    taskbell.insert_ahead(Tasks(BURST, seconds_from_now(10), first=first))
    return rate(taskbell.collect(BURST))


def _on_one_mutex(setup: Setup, lock_url: str | None, count: int) -> tuple[float, float]:
    """Returns the runs per second and the SQL statements per run."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial, lock_url=lock_url)
        taskbell.start()
        due = seconds_from_now(2)
        taskbell.insert_ahead(Tasks(count, due, mutex="account"))
        before = trial.database.counters()["statements"]
        samples = taskbell.collect(count)
        statements = trial.database.counters()["statements"] - before
    return count * 1000 / lateness(samples, 1), statements / count
