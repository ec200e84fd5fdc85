"""The trials that Taskbell and its peers both run."""

from collections.abc import Iterator

from . import trial as trials
from .peers import Peer
from .results import Results
from .samples import Sample, lateness, rate, require_once_and_not_early
from .services import Database
from .taskbell import Taskbell, Tasks
from .trial import Setup, cpu_seconds, peak_megabytes
from .waiting import MILLI, SECOND, TrialError, now, seconds_from_now

BURST = 100_000
# The target for Taskbell's throughput, as a multiple of each peer's.
TARGET_SPEEDUP = {"quartz": 25, "celery": 2.5}
TRICKLE = 1_500
# The first ten seconds of runs are ignored for every product, so that a cold JVM does not decide
# the result.
WARM_UP = 500
# Quartz fires up to 2 ms early.
PEER_LEEWAY = 5 * MILLI
TRICKLE_SPACING = SECOND // 50


def burst(setup: Setup, results: Results) -> None:
    """100,000 tasks due at once, compared with the peers."""
    for database, peers in _databases_and_peers(setup):
        ours = _taskbell_burst(setup, database, results)
        for name in peers:
            with trials.begin(setup, database) as trial:
                peer = Peer(name, trial)
                peer.load(BURST, seconds_from_now(-1))
                peer.start()
                trial.wait_for_samples(BURST, setup.peer_seconds)
                samples = trial.samples.take()
            if len(samples) < 2:
                raise TrialError(f"{peer.title} ran nothing")
            require_once_and_not_early(samples)
            label = _label(name, peer, database)
            theirs = rate(samples)
            results.rates[label] = theirs
            cut = f" over its first {len(samples):,}" if len(samples) < BURST else ""
            times = TARGET_SPEEDUP.get(name) if database is setup.databases[0] else None
            results.add(
                f"100,000 due at once: {label}",
                f"{theirs:,.0f} runs/s{cut}; Taskbell is {ours / theirs:.1f}×",
                f"{times}×" if times else "",
                ours >= times * theirs if times else None,
            )


def trickle(setup: Setup, results: Results) -> None:
    """50 tasks due a second, compared with the peers."""
    for database, peers in _databases_and_peers(setup):
        p99s = {}
        # apalis keeps its times in whole seconds, so its lateness would only show the rounding.
        for name in (name for name in peers if name != "apalis"):
            with trials.begin(setup, database) as trial:
                peer = Peer(name, trial)
                peer.start()
                due = seconds_from_now(8)
                peer.load(WARM_UP + TRICKLE, due, TRICKLE_SPACING)
                if now() > due:
                    raise TrialError(f"{peer.title} took too long to load; is the machine busy?")
                samples = _without_warm_up(trial.collect(WARM_UP + TRICKLE))
            require_once_and_not_early(samples, PEER_LEEWAY)
            label = _label(name, peer, database)
            results.lateness[label] = p99s[name] = lateness(samples, 0.99)
            results.add(f"50 due a second: {label}", percentiles(samples))
        with trials.begin(setup, database) as trial:
            taskbell = Taskbell(trial)
            taskbell.start()
            taskbell.insert_ahead(Tasks(WARM_UP + TRICKLE, seconds_from_now(3), TRICKLE_SPACING))
            samples = _without_warm_up(taskbell.collect(WARM_UP + TRICKLE))
        label = f"Taskbell on {database.name}"
        results.lateness[label] = p99 = lateness(samples, 0.99)
        results.add(f"50 due a second: {label}", percentiles(samples), "p99 < 100 ms", p99 < 100)
        if quartz := p99s.get("quartz"):
            results.add("… p99 beside Quartz's", f"{p99 / quartz:.2f}×", "1×", p99 <= quartz)


def percentiles(samples: list[Sample]) -> str:
    return f"p50 {lateness(samples, 0.5):.1f} ms, p99 {lateness(samples, 0.99):.1f} ms late"


def _without_warm_up(samples: list[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: sample.due)[WARM_UP:]


def _databases_and_peers(setup: Setup) -> Iterator[tuple[Database, list[str]]]:
    """Pairs each database with the peers to run on it. apalis needs MySQL 8; Celery uses none."""
    for database, peers in zip(
        setup.databases, [["quartz", "celery"], ["quartz", "apalis"]], strict=False
    ):
        yield database, peers if setup.peer_cache else []


def _label(name: str, peer: Peer, database: Database) -> str:
    return f"{peer.title} on {'RabbitMQ alone' if name == 'celery' else database.name}"


def _taskbell_burst(setup: Setup, database: Database, results: Results) -> float:
    with trials.begin(setup, database) as trial:
        taskbell = Taskbell(trial)
        taskbell.insert(Tasks(BURST, seconds_from_now(-1)))
        worker = taskbell.start_worker()
        broker = setup.services["rabbitmq"].process
        processes = {"database": database.process, "RabbitMQ": broker, "worker": worker}
        before = {name: cpu_seconds(process) for name, process in processes.items()}
        statements = database.statements()
        processes["server"] = server = taskbell.start_server()
        samples = taskbell.collect(BURST)
        statements = database.statements() - statements
        spent = {
            name: cpu_seconds(process) - before.get(name, 0) for name, process in processes.items()
        }
        peaks = peak_megabytes(server), peak_megabytes(worker)
        recorded = database.value(f"SELECT COUNT(*) FROM {taskbell.apps[0]}.TaskHistory")
    if recorded != BURST:
        raise TrialError(f"the history has {recorded} rows for {BURST} runs")
    label = f"Taskbell on {database.name}"
    results.rates[label] = rate(samples)
    results.add(f"100,000 due at once: {label}", f"{rate(samples):,.0f} runs/s")
    shares = ", ".join(f"{name} {cpu * SECOND / BURST:.0f}" for name, cpu in spent.items())
    results.add("… µs of CPU a run", shares)
    results.add("… statements for 1,000 runs", f"{statements * 1000 / BURST:.0f}")
    add_memory(results, "… peak memory", *peaks)
    return rate(samples)


def add_memory(results: Results, work: str, server: float, worker: float) -> None:
    result = f"server {server:.0f} MB, worker {worker:.0f} MB"
    results.add(work, result, "< 100 MB, < 50 MB", server < 100 and worker < 50)
