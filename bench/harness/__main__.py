"""Builds Taskbell, starts the services, runs the trials and prints the table."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

import psutil

from . import chart, comparisons, flow, incident, lateness, loads, orders, soak, steps, workers
from .databases import MySql, Postgres
from .peers import PEERS
from .results import Results
from .services import ROOT, Service, stack
from .trial import Setup
from .waiting import TrialError

TRIALS = {
    trial.__name__.replace("_", "-"): trial
    for trial in (
        orders.orders,
        comparisons.burst,
        comparisons.trickle,
        workers.workers,
        loads.stream,
        loads.cron,
        loads.sdk,
        loads.mutex,
        loads.large,
        loads.idle,
        loads.overdue,
        loads.backlog,
        incident.incident,
        *flow.TRIALS,
        *steps.TRIALS,
        comparisons.pg_burst,
        orders.pg_orders,
        lateness.pg_lateness,
        soak.pg_soak,
    )
}
ON_POSTGRES = [name for name in TRIALS if name.startswith("pg-")]
GROUPS = {"flow": [trial.__name__ for trial in flow.TRIALS], "postgres": ON_POSTGRES}
BINARIES = ["taskbell", "bench-worker"]
CHART = ROOT / "docs/images/performance.svg"
CHARTED = ["orders", "burst", "trickle"]


def parse_options() -> argparse.Namespace:
    texts = {name: trial.__doc__ for name, trial in TRIALS.items()}
    texts |= {name: f"Short for {' '.join(parts)}." for name, parts in GROUPS.items()}
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Taskbell beside its peers. Exits with 1 if a target is missed.\n"
        f"With no argument it runs every trial. It redraws {CHART.relative_to(ROOT)} after\n"
        f"{', '.join(CHARTED)} at full scale, with every worker, peer and database.",
        epilog="\n".join(["trials:", *(f"  {name:<13}{text}" for name, text in texts.items())]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("trials", nargs="*", metavar="TRIAL", help="run only these")
    for name, choices in [("workers", workers.KINDS), ("peers", PEERS)]:
        text = f"measure only some of {','.join(choices)}"
        add(f"--{name}", type=some_of(choices), default=choices, metavar="A,B", help=text)
    add("--no-peers", dest="peers", action="store_const", const=[], help="measure Taskbell alone")
    add("--no-mysql", action="store_true", help="use MariaDB alone; MySQL 8.4 needs micromamba")
    add("--no-broker", action="store_true", help="run Taskbell without RabbitMQ")
    add("--slots", type=positive, default=1000, metavar="N", help="the worker's slots (1000)")
    add(
        "--peer-seconds",
        type=positive,
        default=22,
        metavar="N",
        help="stop a peer this long after the first run of a backlog (22)",
    )
    add(
        "--scale",
        type=share,
        default=1,
        metavar="F",
        help="shrink orders, burst, trickle, workers, mutex, flow, steps, signals, suspended "
        "and postgres to this share, for a look",
    )
    add(
        "--binaries",
        type=Path,
        metavar="DIR",
        help=f"use {' and '.join(BINARIES)} from DIR instead of building them",
    )
    add(
        "--stacks",
        type=Path,
        metavar="DIR",
        help="use DIR/mariadb, DIR/mysql and DIR/postgres, where scripts/stack has them up",
    )
    options = parser.parse_args()
    options.trials = [part for name in options.trials for part in GROUPS.get(name, [name])]
    for name in set(options.trials) - set(TRIALS):
        parser.error(f"no trial is named {name!r}; there are: {', '.join(texts)}")
    for name in BINARIES if options.binaries else []:
        if not (options.binaries / name).is_file():
            parser.error(f"there is no {name} in {options.binaries}")
    options.trials = options.trials or list(TRIALS)
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError("expected a number above 0 and at most 1")
    return float(text)


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected some of {','.join(choices)}")
        return [choice for choice in choices if choice in text.split(",")]

    return parse


def build() -> Path:
    """Builds the binaries, and returns their folder."""
    command = ["cargo", "build", "--release", "--workspace", "--locked"]
    subprocess.run([*command, *(f"--bin={name}" for name in BINARIES)], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"


def set_up(options: argparse.Namespace, cleanup: ExitStack) -> Setup:
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="taskbell-bench.")))
    stacks = options.stacks or scratch

    def up(name: str, *arguments: str) -> dict[str, Service]:
        return cleanup.enter_context(stack(stacks / name, *arguments))

    services: dict[str, Service] = {}
    databases, postgres = [], None
    if not set(options.trials) <= set(ON_POSTGRES):
        services = up("mariadb", "mysql", "rabbitmq", "redis", "zookeeper")
        databases.append(MySql(services["mysql"]))
        if not options.no_mysql:
            databases.append(MySql(up("mysql", "--conda", "mysql")["mysql"]))
    # The peer of `steps` is DBOS.
    if set(options.trials) & {*ON_POSTGRES, *(["steps"] if options.peers else [])}:
        needs_broker = "rabbitmq" not in services and not options.no_broker
        own = up("postgres", "postgres", *(["rabbitmq"] if needs_broker else []))
        services = own | services
        postgres = Postgres(own["postgres"])
    if options.no_broker:
        services.pop("rabbitmq", None)
    elif "rabbitmq" not in services:
        sys.exit(f"scripts/bench: no stack in {stacks} has rabbitmq; add it, or pass --no-broker")
    built = options.binaries or build()
    for name in BINARIES:
        shutil.copy(built / name, scratch)
    return Setup(
        databases=databases,
        postgres=postgres,
        services=services,
        binaries=scratch,
        slots=options.slots,
        workers=options.workers,
        peers=options.peers,
        peer_seconds=options.peer_seconds,
        scale=options.scale,
    )


def fills_chart(options: argparse.Namespace, failed: set[str]) -> bool:
    has_everyone = options.workers == workers.KINDS and options.peers == PEERS
    is_full = has_everyone and options.scale == 1 and not (options.no_mysql or options.no_broker)
    return bool(is_full and set(CHARTED) <= set(options.trials) - failed)


def hardware() -> str:
    facts = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in facts if line.startswith("model name"))
    memory = psutil.virtual_memory().total / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {next(models, 'a CPU')}, {memory:.0f} GiB"


def main() -> int:
    options = parse_options()
    results = Results()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    failed = set()
    with ExitStack() as cleanup:
        setup = set_up(options, cleanup)
        for name in options.trials:
            try:
                TRIALS[name](setup, results)
            except TrialError as error:
                failed.add(name)
                print(f"scripts/bench: {name} failed: {error}", file=sys.stderr)
                results.add(name, "the trial failed", is_met=False)
    print(f"\n{hardware()}; a worker has {setup.slots:,} slots\n\n{results.table()}")
    if fills_chart(options, failed):
        chart.draw(results, CHART)
    return int(any(measurement.is_met is False for measurement in results.measurements))


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
except subprocess.CalledProcessError as error:
    # The command has already printed its error.
    sys.exit(error.returncode)
