"""The trials of steps, signals and suspended runs, on MariaDB."""

import sys
import time

from . import trial as trials
from .costs import Meter
from .loads import MILLION
from .results import Results
from .samples import lateness, require_once, warm_rate
from .taskbell import ID, PYTHON_WORKERS, Taskbell, Tasks
from .trial import Command, Setup
from .waiting import TrialError, seconds_from_now, wait_for

FLOWS = 1000
# The workers and the peer have this number too.
STEPS = 20
SLOTS = 16
KINDS = ["rust", "python"]
SIGNALS = 1000
SIGNALS_PER_SECOND = 50
REST_SECONDS = 60
# Idle CPU varies by about this many percent of a core.
REST_NOISE = 0.2


def steps(setup: Setup, results: Results) -> None:
    """1,000 flows of 20 steps, beside DBOS on PostgreSQL."""
    count = setup.scaled(FLOWS)
    for task_type, work in [("steps", "Steps"), ("steps.write", "Steps that insert a row")]:
        peer = _dbos_rate(setup, task_type, count) if setup.peers else None
        if peer:
            results.add(f"{work}: DBOS on PostgreSQL", f"{peer:,.0f} steps/s")
        for kind in (kind for kind in KINDS if kind in setup.workers):
            with trials.begin(setup) as trial:
                taskbell = Taskbell(trial, has_gateway=kind != "rust")
                trial.database.run(
                    f"CREATE TABLE {taskbell.apps[0]}.ledger (id bigint PRIMARY KEY)"
                )
                server = taskbell.start_server()
                worker = taskbell.start_worker_of_kind(kind, SLOTS, reuse_threads=False)
                taskbell.insert(Tasks(count, seconds_from_now(-1), type=task_type))
                meter = Meter(trial.database, worker=worker, server=server)
                samples = taskbell.collect(count * STEPS)
                cost = meter.stop().per_run(samples)
                taskbell.require_history(count)
            rate = warm_rate(samples)
            title = f"{work}: {kind.title()} on {trial.database.name}"
            if peer and kind == "python":
                result = f"{rate:,.0f} steps/s, {rate / peer:.1f}× DBOS"
                results.add(title, result, "2×", rate >= 2 * peer)
            else:
                results.add(title, f"{rate:,.0f} steps/s")
            cost.report(results, "a step")


def signals(setup: Setup, results: Results) -> None:
    """From an SDK's call to send a signal, 50 a second, until the handler has it."""
    count = setup.scaled(SIGNALS)
    for kind in (kind for kind in KINDS if kind in setup.workers):
        with trials.begin(setup) as trial:
            taskbell = Taskbell(trial, has_gateway=kind != "rust")
            taskbell.start_server()
            taskbell.start_worker_of_kind(kind, SLOTS, reuse_threads=False)
            _suspend(taskbell, count)
            taskbell.signal_by_sdk(kind, count, SIGNALS_PER_SECOND)
            samples = taskbell.collect(count)
        p50, p99 = lateness(samples, 0.5), lateness(samples, 0.99)
        result = f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"
        results.add(f"A signal in {kind.title()}, from the call", result, "p99 < 50 ms", p99 < 50)


def suspended(setup: Setup, results: Results) -> None:
    """Idle CPU with 1,000,000 suspended runs, and with 1,000,000 tasks that are not due."""
    count = setup.scaled(MILLION)
    not_due, result = _cpu_at_rest(setup, count, are_suspended=False)
    results.add(f"At rest, {count:,} not due", result)
    percent, result = _cpu_at_rest(setup, count, are_suspended=True)
    is_met = percent <= not_due + REST_NOISE
    results.add(f"At rest, {count:,} suspended", result, f"at most {REST_NOISE}% more", is_met)


def _dbos_rate(setup: Setup, task_type: str, count: int) -> float:
    with trials.begin(setup.on_postgres()) as trial:
        url = trial.create_database(trial.name)
        env = {"BENCH_DATABASE_URL": url, "BENCH_SAMPLES": str(trial.samples.new_file())}
        command: Command = [
            sys.executable,
            PYTHON_WORKERS / "dbos_peer.py",
            task_type,
            count,
            SLOTS,
        ]
        trial.start(command, env, ready="ready")
        samples = trial.collect(count * STEPS, seconds=300)
    require_once(samples)
    return warm_rate(samples)


def _suspend(taskbell: Taskbell, count: int) -> None:
    taskbell.insert(Tasks(count, seconds_from_now(-3600), type="signal"))
    sql = f"SELECT COUNT(*) FROM {taskbell.apps[0]}.TaskRun WHERE state = 'suspended'"
    wait_for("runs to be suspended", lambda: taskbell.trial.database.value(sql) == count)


def _cpu_at_rest(setup: Setup, count: int, are_suspended: bool) -> tuple[float, str]:
    """Returns the percent of a core that the database, a server and a worker use, and its text."""
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial, has_console=True)
        if are_suspended:
            processes = taskbell.start()
            _suspend(taskbell, 1)
            for process in processes:
                trial.stop(process)
            _copy_suspended_run(taskbell, count)
        else:
            taskbell.insert(Tasks(count, seconds_from_now(86_400), type="signal"))
        trials.wait_for_idle_cpu()
        server, worker = taskbell.start()
        time.sleep(REST_SECONDS / 4)
        meter = Meter(trial.database, server=server, worker=worker)
        time.sleep(REST_SECONDS)
        usage = meter.stop()
        if "overdue" in (status := taskbell.command("status", "--json")):
            raise TrialError(f"tasks at rest are reported as overdue: {status}")
    percents = {name: 100 * cpu / REST_SECONDS for name, cpu in usage.cpu_seconds.items()}
    shares = ", ".join(f"{name} {percent:.2f}%" for name, percent in percents.items())
    statements = usage.counts["statements"] / REST_SECONDS
    return sum(percents.values()), f"of a core: {shares}; {statements:.1f} statements/s"


def _copy_suspended_run(taskbell: Taskbell, count: int) -> None:
    """Copies the rows of the only task under other ids, which is faster than running each."""
    database, app = taskbell.trial.database, taskbell.apps[0]
    own = {"id": ID, "taskId": ID, "stepsId": "n"}
    for table in ("Task", "TaskRun", "TaskStep"):
        rows = database.run(
            "SELECT COLUMN_NAME FROM information_schema.COLUMNS "
            "WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s AND IS_GENERATED = 'NEVER'",
            *(app, table),
        )
        names = [name for (name,) in rows]
        columns = ", ".join(names)
        (first,) = database.run(f"SELECT {columns} FROM {app}.{table}")
        shared = [value for name, value in zip(names, first, strict=True) if name not in own]
        cells = ", ".join(own.get(name, "%s") for name in names)
        database.insert_numbered(app, f"{table} ({columns})", cells, range(1, count), *shared)


TRIALS = [steps, signals, suspended]
