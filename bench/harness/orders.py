"""The order timeout: each run closes an unpaid order and returns its stock, in one transaction."""

from . import trial as trials
from .costs import Meter
from .peers import PEERS, Peer
from .results import Results
from .samples import warm_rate
from .services import Database
from .taskbell import Taskbell, Tasks
from .trial import Setup
from .waiting import TrialError, poll_until, seconds_from_now
from .workers import run_backlog

ORDERS = 30_000
BARE_CONNECTIONS = 16
# Each worker's title, and its target as a share of the rate of bare transactions.
WORKERS = {"rust": ("Rust", 0.4), "spring": ("Spring", 0.3)}


class Shop:
    """The tables of examples/src/bin/order_timeout.rs, with unpaid orders numbered from 0."""

    def __init__(self, database: Database, schema: str, count: int) -> None:
        self._database = database
        self._schema = schema
        database.run(f"USE {schema}")
        database.run("CREATE TABLE orders (id serial PRIMARY KEY, state varchar(8) NOT NULL)")
        database.run("CREATE TABLE stock_returns (order_id bigint unsigned NOT NULL)")
        database.insert_numbered(schema, "orders", "n, 'unpaid'", range(count))

    def require_closed_once(self, at_least: int) -> None:
        """Fails unless that many orders are closed with one return, and the others untouched."""
        closed = f"SELECT COUNT(*) FROM {self._schema}.orders WHERE state = 'closed'"
        if not poll_until(10, lambda: self._database.value(closed) >= at_least):
            raise TrialError(f"{self._database.value(closed)} of {at_least} orders were closed")
        # One statement reads one snapshot, so a peer may still be running.
        wrong = self._database.value(
            "SELECT COUNT(*) FROM (SELECT id FROM ("
            f"SELECT id, 1 AS closes, 0 AS returned FROM {self._schema}.orders "
            "WHERE state = 'closed' "
            f"UNION ALL SELECT order_id, 0, 1 FROM {self._schema}.stock_returns"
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
            with trials.begin(setup, database) as trial:
                taskbell = Taskbell(trial, has_gateway=kind != "rust")
                shop = Shop(database, taskbell.apps[0], count)
                tasks = Tasks(count, seconds_from_now(-1), type="order.close")
                per_second, cost = run_backlog(taskbell, kind, None, tasks)
                shop.require_closed_once(count)
            label = f"Taskbell, {title} on {database.name}, exactly once"
            results.order_rates[label] = per_second
            results.add_share(f"{work}: {label}", per_second, bare, "bare", target)
            cost.report(results)
        for name in setup.peers:
            with trials.begin(setup, database) as trial:
                peer = Peer(name, trial)
                shop = Shop(database, trial.name, count)
                backlog = peer.run_backlog(count, "order.close")
                shop.require_closed_once(backlog.runs)
            label = f"{peer.label}, {PEERS[name]}"
            results.order_rates[label] = backlog.rate
            result = f"{backlog.describe(count)}, {backlog.rate / bare:.0%} of bare"
            results.add(f"{work}: {label}", result)
            backlog.cost.report(results)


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
