"""Measures the console's pages and a bulk action on large tables, while live work goes on."""

import statistics
import time
from dataclasses import replace

from . import trial as trials
from .comparisons import percentiles
from .results import Results
from .samples import lateness
from .taskbell import ID, Taskbell, Tasks
from .trial import Setup
from .waiting import MILLI, SECOND, now, seconds_from_now, wait_for

TASKS = 1_000_000
ATTEMPTS = 5_000_000
# One task in this many has failed.
FAILED_EVERY = 50
HISTORY_DAYS = 25
LIVE = Tasks(count=60_000, due=0, spacing=10 * MILLI, first=TASKS)
PAGES = {
    "Overview, types, timeline": ["", "/types", "/types/order", "/timeline", "/reports"],
    "Tasks by state, type or id": [
        "/tasks",
        "/tasks?state=failed",
        "/tasks?state=last_failed&type=order",
        "/tasks?state=done&type=mail",
        "/tasks?type=report",
        "/tasks/order-000500000",
    ],
    "Tasks by text, group, mutex or kind": [
        "/tasks?search=order-000777777",
        "/tasks?search=customer+424242",
        "/tasks?search=nowhere",
        "/tasks?search=nowhere&state=done",
        "/tasks?search=order-0009",
        "/tasks?search=order-0001&cursor=before:order-000999000",
        "/tasks?group=acme",
        "/tasks?mutex=ledger",
        "/tasks?recurring=true",
    ],
    "History by time, worker, type, outcome or task": [
        "/history",
        "/history?since=20d&until=479h",
        "/history?worker=host-3",
        "/history?worker=gone",
        "/history?type=report",
        "/history?outcome=failed&since=1d",
        "/history?task=order-000500000",
    ],
    "History by text": ["/history?search=000500000", "/history?search=nowhere"],
    "Audit trail": ["/audit", "/audit?actor=user-7&action=pause", "/audit?since=20d&until=19d"],
}


def incident(setup: Setup, results: Results) -> None:
    """The console and a rerun of 20,000, with 1,000,000 tasks and 5,000,000 attempts."""
    for database in setup.databases:
        with trials.begin(setup, database) as trial:
            taskbell = Taskbell(trial, has_console=True)
            fill(taskbell)
            taskbell.start()
            _wait_for_summary(taskbell, results)
            taskbell.insert_ahead(replace(LIVE, due=seconds_from_now(8)))
            trial.collect(100)
            _open_pages(taskbell, results)
            _rerun_failed(taskbell, results)
            _run_by_id(taskbell, results)


def fill(taskbell: Taskbell) -> None:
    """Of the tasks, 2% have failed, 2% wait, 200 recur and the rest are done."""

    def insert(into: str, cells: str, count: int) -> None:
        taskbell.trial.database.insert_numbered(taskbell.apps[0], into, cells, range(count))

    def spread(count: int) -> str:
        spacing = HISTORY_DAYS * 86_400 * SECOND // count
        return taskbell.trial.database.time(f"{now()} - ({count} - n) * {spacing}")

    recurs, failed = "MOD(n, 5000) = 2", f"MOD(n, {FAILED_EVERY}) = 0"
    waits = f"MOD(n, {FAILED_EVERY}) = 1 OR {recurs}"
    by_number = "ELT(1 + MOD(n, 5), 'order', 'mail', 'mail', 'invoice', 'refund')"
    task_type = f"IF({recurs}, 'report', {by_number})"
    data = "JSON_OBJECT('id', n, 'millis', 0)"
    insert(
        "Task (id, type, options, status, round, cronString, mutexId, nextTriggerTime, dataMap)",
        f"{ID}, {task_type}, JSON_OBJECT('description', CONCAT('For customer ', n)), "
        f"IF({failed}, 4, IF({waits}, 0, 3)), 5, IF({recurs}, '0 0 3 * * ?', NULL), "
        f"IF(MOD(n, 100000) = 3, 'ledger', NULL), "
        f"UTC_TIMESTAMP() + INTERVAL IF({waits}, 3600 + n, -n) SECOND, {data}",
        TASKS,
    )
    ended = spread(ATTEMPTS)
    insert(
        "TaskHistory (taskId, type, round, shard, attempt, outcome, error, data, worker, via, "
        "fencingToken, roundId, origin, scheduledAt, startedAt, endedAt)",
        f"CONCAT('order-', LPAD(MOD(n, {TASKS}), 9, '0')), {task_type}, n DIV {TASKS}, 0, 1, "
        f"IF({failed}, 'failed', 'succeeded'), "
        f"IF({failed}, CONCAT('order ', n, ' is locked'), NULL), "
        f"{data}, CONCAT('host-', MOD(n DIV 5, 20)), 'queue', n, UUID(), 'schedule', "
        f"{ended}, {ended}, {ended}",
        ATTEMPTS,
    )
    insert(
        "TaskAudit (at, actor, action, taskId, detail)",
        f"{spread(100_000)}, CONCAT('user-', MOD(n, 49)), IF(MOD(n, 2), 'pause', 'resume'), {ID}, "
        "JSON_OBJECT()",
        100_000,
    )


def _wait_for_summary(taskbell: Taskbell, results: Results) -> None:
    began = time.monotonic()
    last = f"SELECT COALESCE(MAX(lastId), 0) FROM {taskbell.apps[0]}.TaskSummary"
    database = taskbell.trial.database
    wait_for("the summary", lambda: database.value(last) > 0.99 * ATTEMPTS, seconds=900)
    took = time.monotonic() - began
    results.add(f"On {database.name}, a new server summarizes the history", f"{took:.0f} s")


def _open_pages(taskbell: Taskbell, results: Results) -> None:
    browser = taskbell.sign_in()

    def seconds(path: str) -> float:
        began = time.monotonic()
        with browser.open(f"{taskbell.url}/apps/{taskbell.apps[0]}{path}") as page:
            page.read()
        return time.monotonic() - began

    for title, paths in PAGES.items():
        times = sorted((statistics.median(map(seconds, [path] * 3)), path) for path in paths)
        (fastest, _), (slowest, path) = times[0], times[-1]
        result = f"{fastest * 1000:,.0f}–{slowest * 1000:,.0f} ms; the slowest is {path or '/'}"
        results.add(title, result, "1 s", slowest < 1)
    live = taskbell.trial.samples.take()
    results.add(
        "… live work meanwhile", percentiles(live), "p99 < 1 s", lateness(live, 0.99) < 1000
    )


def _rerun_failed(taskbell: Taskbell, results: Results) -> None:
    requests = f"SELECT COUNT(*) FROM {taskbell.apps[0]}.TaskRequest"
    began = time.monotonic()
    taskbell.command("task", "rerun", "--state=failed", "--yes")
    wait_for("the last reruns", lambda: taskbell.trial.database.value(requests) == 0)
    took = time.monotonic() - began
    samples = taskbell.trial.samples.take()
    live = [sample for sample in samples if sample.id >= LIVE.first]
    reruns = len(samples) - len(live)
    results.add(f"A bulk action reruns {reruns:,}", f"{took:.1f} s", "1 min", took < 60)
    results.add(
        "… live work meanwhile", percentiles(live), "p99 < 1 s", lateness(live, 0.99) < 1000
    )


def _run_by_id(taskbell: Taskbell, results: Results) -> None:
    ids = [f"order-{number:09}" for number in range(5, 1000 * FAILED_EVERY, FAILED_EVERY)]
    began = time.monotonic()
    taskbell.command("task", "run", *ids)
    results.add(f"`task run` with {len(ids):,} ids", f"{time.monotonic() - began:.1f} s")
