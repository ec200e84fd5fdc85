"""Compares Taskbell's kinds of worker on the same backlog."""

from . import trial as trials
from .costs import Cost, Meter
from .results import Results
from .samples import warm_rate
from .taskbell import Taskbell, Tasks
from .trial import Setup
from .waiting import seconds_from_now

KINDS = ["rust", "spring", "java", "python"]
BACKLOG = 50_000
GATEWAY_MAX_SLOTS = 1000


def workers(setup: Setup, results: Results) -> None:
    """50,000 no-op runs in each kind of worker, on MariaDB."""
    count = setup.scaled(BACKLOG)

    def measure(kind: str, slots: int | None, reuse_threads: bool = False) -> tuple[float, Cost]:
        with trials.begin(setup) as trial:
            taskbell = Taskbell(trial, has_gateway=kind != "rust")
            tasks = Tasks(count, seconds_from_now(-1))
            return run_backlog(taskbell, kind, slots, tasks, reuse_threads)

    sdk, cost = measure("rust", setup.slots)
    results.add(f"{count:,} no-op runs: SDK, {setup.slots:,} slots", f"{sdk:,.0f} runs/s")
    cost.report(results)
    many = min(setup.slots, GATEWAY_MAX_SLOTS)
    for kind, title, slots, reuse_threads, target in [
        ("rust", "SDK, default slots", None, False, 0.6),
        ("java", f"Java, {many:,} slots", many, False, 0.5),
        ("java", f"Java, {many:,} slots, reused threads", many, True, 0.5),
        ("python", f"Python, {many:,} slots", many, False, 0.3),
        ("python", f"Python, {many:,} slots, reused threads", many, True, 0.3),
    ]:
        if kind in setup.workers:
            per_second, cost = measure(kind, slots, reuse_threads)
            work = f"{count:,} no-op runs: {title}"
            results.add_share(work, per_second, sdk, f"the SDK with {setup.slots:,}", target)
            cost.report(results)


def run_backlog(
    taskbell: Taskbell, kind: str, slots: int | None, tasks: Tasks, reuse_threads: bool = False
) -> tuple[float, Cost]:
    """Returns the runs a second and their cost."""
    trial = taskbell.trial
    # The tasks come last, or the server would do its part of the work while a slow worker starts.
    server = taskbell.start_server()
    worker = taskbell.start_worker_of_kind(kind, slots, reuse_threads)
    taskbell.insert_backlog(tasks)
    meter = Meter(trial.database, **taskbell.broker, worker=worker, server=server)
    samples = taskbell.collect(tasks.count, seconds=300)
    cost = meter.stop().per_run(samples)
    taskbell.require_history(tasks.count)
    return warm_rate(samples), cost
