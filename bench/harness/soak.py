"""A steady load on PostgreSQL, while an open transaction keeps vacuum from removing dead rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass

from . import trial as trials
from .comparisons import percentiles
from .costs import Meter
from .databases import Database, Postgres
from .results import Results
from .samples import Sample, lateness
from .taskbell import Taskbell, Tasks
from .trial import Setup
from .waiting import SECOND, TrialError, seconds_from_now, sleep_until

PER_SECOND = 1_000
SECONDS = 600
# The load is reported in this many periods, which are minutes at full scale.
PERIODS = 10
# The periods in which the transaction is open. Those after them leave time for autovacuum.
HELD = range(2, 7)
# Each second's tasks are inserted this many seconds ahead.
LEAD = 3
# `Task` is not a table of open runs, so it has no target.
TABLES = ["TaskRun", "Task"]
MAX_GROWTH = 1.5
MAX_P99_MILLIS = 100


@dataclass(frozen=True)
class Size:
    """The counts of rows are PostgreSQL's estimates, as counting would read every dead row."""

    table_bytes: int
    index_bytes: int
    live_rows: int
    dead_rows: int

    def __str__(self) -> str:
        return (
            f"table {self.table_bytes:,} bytes, indexes {self.index_bytes:,} bytes; "
            f"{self.live_rows:,} live rows, {self.dead_rows:,} dead"
        )


def pg_soak(setup: Setup, results: Results) -> None:
    """1,000 runs a second for ten minutes, with a transaction open for five of them."""
    setup = setup.on_postgres()
    period = max(1, round(SECONDS * setup.scale / PERIODS))
    count = PER_SECOND * period * PERIODS
    with trials.begin(setup) as trial:
        taskbell = Taskbell(trial)
        server, worker = taskbell.start()
        meter = Meter(trial.database, **taskbell.broker, worker=worker, server=server)
        began = seconds_from_now(LEAD)
        sizes = _load(taskbell, began, period)
        samples = taskbell.collect(count, seconds=SECONDS)
        cost = meter.stop().per_run(samples)
        taskbell.require_history(count)
    results.add(
        f"{PER_SECOND:,} due a second for {period * PERIODS} s, with a transaction open for "
        f"{period * len(HELD)} s, on {trial.database.name}",
        _describe(samples),
        f"p99 < {MAX_P99_MILLIS} ms",
        lateness(samples, 0.99) < MAX_P99_MILLIS,
    )
    cost.report(results)
    _report_periods(results, samples, began, period)
    for table in TABLES:
        _report_sizes(results, table, sizes[table], period)


def _load(taskbell: Taskbell, began: int, period: int) -> dict[str, list[Size]]:
    """Runs the load, and returns each table's size at the end of each second."""
    database, app = taskbell.trial.database, taskbell.apps[0]
    assert isinstance(database, Postgres)
    seconds = period * PERIODS
    sizes: dict[str, list[Size]] = {table: [] for table in TABLES}
    with ExitStack() as held:
        for second in range(-LEAD, seconds + 1):
            sleep_until(began + second * SECOND)
            for table in TABLES if second > 0 else []:
                sizes[table].append(_size(database.use(app), table))
            if second == HELD.start * period:
                held.enter_context(_open_transaction(database, app))
            elif second == HELD.stop * period:
                held.close()
            if (ahead := second + LEAD) < seconds:
                due, first = began + ahead * SECOND, ahead * PER_SECOND
                taskbell.insert(Tasks(PER_SECOND, due, SECOND // PER_SECOND, first))
    return sizes


@contextmanager
def _open_transaction(database: Postgres, app: str) -> Iterator[None]:
    """Holds a snapshot and a transaction id, like a long report that has also written."""
    holds_both = (
        "SELECT COUNT(*) FROM pg_stat_activity "
        "WHERE pid = %s AND backend_xid IS NOT NULL AND backend_xmin IS NOT NULL"
    )
    with database.connect(app) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT pg_current_xact_id()")
        yield
        if not database.value(holds_both, connection.info.backend_pid):
            raise TrialError("the open transaction lost its snapshot or its id")


def _size(database: Database, table: str) -> Size:
    (row,) = database.run(
        "SELECT pg_table_size(relid), pg_indexes_size(relid), n_live_tup, n_dead_tup "
        "FROM pg_stat_user_tables WHERE relid = %s::regclass",
        table,
    )
    return Size(*row)


def _largest(sizes: Sequence[Size]) -> Size:
    return Size(*map(max, zip(*map(astuple, sizes), strict=True)))


def _describe(samples: list[Sample]) -> str:
    return f"{percentiles(samples)}, at worst {lateness(samples, 1):.0f} ms"


def _report_periods(results: Results, samples: list[Sample], began: int, period: int) -> None:
    periods: list[list[Sample]] = [[] for _ in range(PERIODS)]
    for sample in samples:
        periods[(sample.due - began) // (period * SECOND)].append(sample)
    for number, own in enumerate(periods):
        held = ", transaction open" if number in HELD else ""
        results.add(
            f"… seconds {number * period} to {(number + 1) * period}{held}",
            _describe(own),
            f"p99 < {MAX_P99_MILLIS} ms",
            lateness(own, 0.99) < MAX_P99_MILLIS,
        )


def _report_sizes(results: Results, table: str, sizes: list[Size], period: int) -> None:
    # A table grows between two vacuums, so its usual size is the largest that it had.
    before, end = _largest(sizes[: HELD.start * period]), sizes[-1]
    results.add(f"… `{table}` at most, before the transaction", str(before))
    results.add(f"… `{table}` at its peak", str(_largest(sizes)))
    results.add(f"… `{table}` at the end", str(end))
    if table == "TaskRun":
        for measure, first, last in [
            ("table's bytes", before.table_bytes, end.table_bytes),
            ("indexes' bytes", before.index_bytes, end.index_bytes),
            ("dead rows", before.dead_rows, end.dead_rows),
        ]:
            growth = last / max(first, 1)
            work = f"… its {measure} at the end, beside before"
            results.add(work, f"{growth:.2f}×", f"{MAX_GROWTH}×", growth <= MAX_GROWTH)
