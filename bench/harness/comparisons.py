"""The no-op trials that Taskbell and its peers both run."""

from dataclasses import replace

from . import trial as trials
from .costs import Meter
from .databases import Database
from .peers import MYSQL_PEERS, Peer, peers_on
from .results import Results
from .samples import Sample, lateness, require_once, warm_rate
from .taskbell import Taskbell, Tasks
from .trial import Setup, peak_megabytes
from .waiting import SECOND, TrialError, now, seconds_from_now

BURST = 100_000
# The targets for Taskbell's rate in a burst, as multiples of a peer's.
TIMES_QUARTZ = {"MariaDB": 35, "MySQL": 25}
TIMES_BEST_PEER = 2
TIMES_RIVER = 1
TRICKLE = 1_000
# The first ten seconds of runs are ignored for every product, so that a cold JVM does not decide
# the result.
WARM_UP = 500
TRICKLE_SPACING = SECOND // 50


class Trickle:
    """Tasks that are due 50 a second, from a few seconds after they are saved."""

    def __init__(self, setup: Setup) -> None:
        self._warm_up = setup.scaled(WARM_UP)
        self.count = self._warm_up + setup.scaled(TRICKLE)

    def insert(self, taskbell: Taskbell) -> None:
        taskbell.insert_ahead(Tasks(self.count, seconds_from_now(3), TRICKLE_SPACING))

    def load(self, peer: Peer) -> None:
        due = seconds_from_now(6)
        peer.load(self.count, due, TRICKLE_SPACING)
        if now() > due:
            raise TrialError(f"{peer.label} took too long to load; is the machine busy?")

    def warm(self, samples: list[Sample]) -> list[Sample]:
        return sorted(samples, key=lambda sample: sample.due)[self._warm_up :]


def burst(setup: Setup, results: Results) -> None:
    """100,000 tasks due at once, compared with the peers."""
    count = setup.scaled(BURST)
    for database in setup.databases:
        ours = _taskbell_burst(setup, database, results)
        rates = {}
        for name in peers_on(setup):
            with trials.begin(setup, database) as trial:
                peer = Peer(name, trial)
                backlog = peer.run_backlog(count, "no-op")
            results.burst_rates[peer.label] = rates[name] = backlog.rate
            results.add(f"{count:,} due at once: {peer.label}", backlog.describe(count))
            backlog.cost.report(results)
        if "quartz" in rates:
            times = TIMES_QUARTZ[database.name.split()[0]]
            _add_speedup(results, "Quartz", ours / rates["quartz"], times)
        if list(rates) == MYSQL_PEERS:
            _add_speedup(results, "the best peer", ours / max(rates.values()), TIMES_BEST_PEER)
        if "river" in rates:
            _add_speedup(results, "River", ours / rates["river"], TIMES_RIVER)
        if "graphile" in rates:
            work = "… Taskbell beside Graphile Worker, which keeps no record"
            results.add(work, f"{ours / rates['graphile']:.2f}×")


def pg_burst(setup: Setup, results: Results) -> None:
    """100,000 tasks due at once, compared with River and Graphile Worker."""
    burst(setup.on_postgres(), results)


def trickle(setup: Setup, results: Results) -> None:
    """50 tasks due a second, compared with the peers."""
    tasks = Trickle(setup)
    for database in setup.databases:
        with trials.begin(setup, database) as trial:
            taskbell = Taskbell(trial)
            taskbell.start()
            tasks.insert(taskbell)
            ours = tasks.warm(taskbell.collect(tasks.count))
        label = f"Taskbell, Rust on {database.name}"
        results.timing_errors[label] = _timing_error(ours)
        is_met = lateness(ours, 0.99) < 100
        results.add(f"50 due a second: {label}", percentiles(ours), "p99 < 100 ms", is_met)
        for name in peers_on(setup):
            with trials.begin(setup, database) as trial:
                peer = Peer(name, trial)
                peer.start("no-op")
                tasks.load(peer)
                theirs = tasks.warm(trial.collect(tasks.count))
            require_once(theirs)
            _add_peer_timing(results, peer.label, theirs)
            if name == "quartz":
                _compare_with_quartz(results, ours, theirs)


def percentiles(samples: list[Sample]) -> str:
    return f"p50 {lateness(samples, 0.5):.1f} ms, p99 {lateness(samples, 0.99):.1f} ms late"


def _timing_error(samples: list[Sample]) -> tuple[float, float]:
    """Returns the p50 and p99 of lateness, counting an early run as late by the same time."""
    errors = [replace(one, started=one.due + abs(one.started - one.due)) for one in samples]
    return lateness(errors, 0.5), lateness(errors, 0.99)


def _add_peer_timing(results: Results, label: str, samples: list[Sample]) -> None:
    results.add(f"50 due a second: {label}", percentiles(samples))
    p50, p99 = _timing_error(samples)
    if early := sum(sample.started < sample.due for sample in samples) / len(samples):
        result = f"{early:.1%}; early or late by p50 {p50:.1f} ms, p99 {p99:.1f} ms"
        results.add("… runs that started early", result)
        label += f" ({early:.1%} early)"
    results.timing_errors[label] = p50, p99


def _compare_with_quartz(results: Results, ours: list[Sample], theirs: list[Sample]) -> None:
    for share, target in [(0.5, 0.5), (0.99, 1)]:
        own, quartz = lateness(ours, share), lateness(theirs, share)
        results.add(
            f"… Taskbell's p{share * 100:.0f} beside Quartz's",
            f"{own / quartz:.2f}×" if quartz > 0 else "Quartz was not late",
            f"{target}×",
            own <= target * quartz,
        )


def _add_speedup(results: Results, peer: str, times: float, target: float) -> None:
    results.add(f"… Taskbell beside {peer}", f"{times:.2f}×", f"{target}×", times >= target)


def _taskbell_burst(setup: Setup, database: Database, results: Results) -> float:
    count = setup.scaled(BURST)
    with trials.begin(setup, database) as trial:
        taskbell = Taskbell(trial)
        taskbell.insert_backlog(Tasks(count, seconds_from_now(-1)))
        worker = taskbell.start_worker()
        meter = Meter(database, **taskbell.broker, worker=worker)
        server = taskbell.start_server()
        meter.add_new("server", server)
        samples = taskbell.collect(count)
        cost = meter.stop().per_run(samples)
        peaks = peak_megabytes(server), peak_megabytes(worker)
        taskbell.require_history(count)
    label = f"Taskbell, Rust on {database.name}"
    results.burst_rates[label] = warm_rate(samples)
    results.add(f"{count:,} due at once: {label}", f"{warm_rate(samples):,.0f} runs/s")
    cost.report(results)
    add_memory(results, "… peak memory", *peaks)
    return warm_rate(samples)


def add_memory(results: Results, work: str, server: float, worker: float) -> None:
    result = f"server {server:.0f} MB, worker {worker:.0f} MB"
    results.add(work, result, "< 100 MB, < 50 MB", server < 100 and worker < 50)
