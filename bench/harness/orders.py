"""The order timeout: each run closes an unpaid order and returns its stock, in one transaction."""

from . import trial as trials
from .costs import Cost, Meter
from .databases import Database
from .peers import Peer, peers_on
from .results import Results
from .samples import warm_rate
from .taskbell import Taskbell, Tasks
from .trial import Setup
from .waiting import TrialError, poll_until, seconds_from_now
from .workers import run_backlog

ORDERS = 30_000
BARE_CONNECTIONS = 16
# Each worker's title, and its target as a share of the rate of bare transactions.
WORKERS = {"rust": ("Rust", 0.4), "spring": ("Spring", 0.3)}
# What each peer promises for the order timeout's writes, as bench/peers sets it up.
PROMISES = {
    "quartz": "at least once",
    "db-scheduler": "exactly once",
    "jobrunr": "at least once",
    "river": "exactly once",
}
# As in bench/peers/river/src/settings.rs.
RIVER_CONNECTIONS = 50


class Shop:
    """The tables of examples/src/bin/order_timeout.rs, with unpaid orders numbered from 0."""

    def __init__(self, database: Database, name: str, count: int) -> None:
        self._database = database
        self._name = name
        database.use(name)
        key, reference = database.key_type, database.reference_type
        database.run(f"CREATE TABLE orders (id {key} PRIMARY KEY, state varchar(8) NOT NULL)")
        database.run(f"CREATE TABLE stock_returns (order_id {reference} NOT NULL)")
        database.insert_numbered(name, "orders", "n, 'unpaid'", range(count))
        database.settle("orders")

    def require_closed_once(self, at_least: int) -> None:
        """Fails unless that many orders are closed with one return, and the others untouched."""
        self._database.use(self._name)
        closed = "SELECT COUNT(*) FROM orders WHERE state = 'closed'"
        if not poll_until(10, lambda: self._database.value(closed) >= at_least):
            raise TrialError(f"{self._database.value(closed)} of {at_least} orders were closed")
        # One statement reads one snapshot, so a peer may still be running.
        wrong = self._database.value(
            "SELECT COUNT(*) FROM (SELECT id FROM ("
            "SELECT id, 1 AS closes, 0 AS returned FROM orders WHERE state = 'closed' "
            "UNION ALL SELECT order_id, 0, 1 FROM stock_returns"
            ") AS writes GROUP BY id HAVING SUM(closes) <> SUM(returned)) AS wrong"
        )
        if wrong:
            raise TrialError(f"{wrong} orders have the wrong number of stock returns")


def orders(setup: Setup, results: Results) -> None:
    """30,000 order timeouts, compared with bare transactions and the peers."""
    count = setup.scaled(ORDERS)
    work = f"{count:,} order timeouts"
    for database in setup.databases:
        bare = _bare(setup, database, results, count)
        for kind, (title, target) in WORKERS.items():
            if kind not in setup.workers:
                continue
            per_second, cost = _taskbell(setup, database, count, kind)
            label = f"Taskbell, {title} on {database.name}, exactly once"
            results.order_rates[label] = per_second
            results.add_share(f"{work}: {label}", per_second, bare, "bare", target)
            cost.report(results)
        for name in peers_on(setup):
            _peer(setup, database, results, name, count, bare)


def pg_orders(setup: Setup, results: Results) -> None:
    """30,000 order timeouts, compared with bare transactions and River."""
    setup = setup.on_postgres()
    database, count = setup.databases[0], setup.scaled(ORDERS)
    bare = _bare(setup, database, results, count)
    river = _peer(setup, database, results, "river", count, bare) if "river" in setup.peers else 0
    for slots in (None, RIVER_CONNECTIONS):
        per_second, cost = _taskbell(setup, database, count, "rust", slots)
        title = f"Rust with {slots} slots" if slots else "Rust"
        label = f"Taskbell, {title} on {database.name}, exactly once"
        results.order_rates[label] = per_second
        result = f"{per_second:,.0f} runs/s, {per_second / bare:.0%} of bare"
        results.add(f"{count:,} order timeouts: {label}", result)
        cost.report(results)
        if river:
            # Only the default slots have the target.
            target, is_met = ("", None) if slots else ("> 1×", per_second > river)
            results.add("… Taskbell beside River", f"{per_second / river:.2f}×", target, is_met)


def _taskbell(
    setup: Setup, database: Database, count: int, kind: str, slots: int | None = None
) -> tuple[float, Cost]:
    with trials.begin(setup, database) as trial:
        taskbell = Taskbell(trial, has_gateway=kind != "rust")
        shop = Shop(database, taskbell.apps[0], count)
        tasks = Tasks(count, seconds_from_now(-1), type="order.close")
        measured = run_backlog(taskbell, kind, slots, tasks)
        shop.require_closed_once(count)
    return measured


def _peer(
    setup: Setup, database: Database, results: Results, name: str, count: int, bare: float
) -> float:
    with trials.begin(setup, database) as trial:
        peer = Peer(name, trial)
        shop = Shop(database, trial.name, count)
        backlog = peer.run_backlog(count, "order.close")
        shop.require_closed_once(backlog.runs)
    label = f"{peer.label}, {PROMISES[name]}"
    results.order_rates[label] = backlog.rate
    result = f"{backlog.describe(count)}, {backlog.rate / bare:.0%} of bare"
    results.add(f"{count:,} order timeouts: {label}", result)
    backlog.cost.report(results)
    return backlog.rate


def _bare(setup: Setup, database: Database, results: Results, count: int) -> float:
    with trials.begin(setup, database) as trial:
        taskbell = Taskbell(trial)
        shop = Shop(database, taskbell.apps[0], count)
        meter = Meter(database)
        taskbell.close_orders_bare(count, BARE_CONNECTIONS)
        usage = meter.stop(commands="worker")
        samples = trial.samples.take()
        shop.require_closed_once(count)
    work = f"{count:,} order timeouts: bare transactions on {database.name}"
    results.add(work, f"{warm_rate(samples):,.0f} a second on {BARE_CONNECTIONS} connections")
    usage.per_run(samples).report(results)
    return warm_rate(samples)
