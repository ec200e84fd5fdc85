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

from . import chart, comparisons, flow, incident, loads, orders, steps, workers
from .peers import PEERS
from .results import Results
from .services import ROOT, Database, stack
from .trial import Setup
from .waiting import TrialError

TRIALS = {
    trial.__name__: trial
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
    )
}
FLOW = [trial.__name__ for trial in flow.TRIALS]
BINARIES = ["taskbell", "bench-worker"]
CHART = ROOT / "docs/images/performance.svg"
CHARTED = ["orders", "burst", "trickle"]


def parse_options() -> argparse.Namespace:
    trials = "\n".join(f"  {name:<10}{trial.__doc__}" for name, trial in TRIALS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Taskbell beside its peers. Exits with 1 if a target is missed.\n"
        f"With no argument it runs every trial. It redraws {CHART.relative_to(ROOT)} after\n"
        f"{', '.join(CHARTED)} at full scale, with every worker, peer and database.",
        epilog=f"trials:\n{trials}\n  {'flow':<10}Short for {' '.join(FLOW)}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("trials", nargs="*", metavar="TRIAL", help="run only these")
    for name, choices in [("workers", workers.KINDS), ("peers", list(PEERS))]:
        text = f"measure only some of {','.join(choices)}"
        add(f"--{name}", type=some_of(choices), default=choices, metavar="A,B", help=text)
    add("--no-peers", dest="peers", action="store_const", const=[], help="measure Taskbell alone")
    add("--no-mysql", action="store_true", help="use MariaDB alone; MySQL 8.4 needs micromamba")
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
        help="shrink orders, burst, trickle, workers, mutex, flow, steps, signals and suspended "
        "to this share, for a look",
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
        help="use DIR/mariadb and DIR/mysql, where scripts/stack has them up",
    )
    options = parser.parse_args()
    options.trials = [
        part for name in options.trials for part in (FLOW if name == "flow" else [name])
    ]
    for name in set(options.trials) - set(TRIALS):
        parser.error(f"no trial is named {name!r}; there are: {', '.join(TRIALS)}, flow")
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
    services = cleanup.enter_context(stack(stacks / "mariadb"))
    databases = [Database(services["mysql"])]
    if not options.no_mysql:
        conda = cleanup.enter_context(stack(stacks / "mysql", "--conda", "mysql"))
        databases.append(Database(conda["mysql"]))
    built = options.binaries or build()
    for name in BINARIES:
        shutil.copy(built / name, scratch)
    return Setup(
        databases=databases,
        services=services,
        binaries=scratch,
        slots=options.slots,
        workers=options.workers,
        peers=options.peers,
        peer_seconds=options.peer_seconds,
        scale=options.scale,
    )


def fills_chart(options: argparse.Namespace, failed: set[str]) -> bool:
    has_everyone = options.workers == workers.KINDS and options.peers == list(PEERS)
    is_full = has_everyone and options.scale == 1 and not options.no_mysql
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
