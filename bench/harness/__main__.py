"""Builds Taskbell, starts the services, runs the trials and prints the table."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from . import chart, comparisons, loads
from .results import Results
from .services import ROOT, Database, stack
from .trial import Setup
from .waiting import TrialError

TRIALS = {
    trial.__name__: trial
    for trial in (
        comparisons.burst,
        comparisons.trickle,
        loads.stream,
        loads.cron,
        loads.sdk,
        loads.mutex,
        loads.large,
        loads.idle,
        loads.overdue,
        loads.backlog,
    )
}
BINARIES = ["taskbell", "bench-worker"]
CHART = ROOT / "docs/images/performance.svg"


def parse_options() -> argparse.Namespace:
    trials = "\n".join(f"  {name:<10}{trial.__doc__}" for name, trial in TRIALS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Taskbell beside its peers. Exits with 1 if a target is missed.\n"
        f"With no argument it runs every trial and redraws {CHART.relative_to(ROOT)}.",
        epilog=f"trials:\n{trials}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("trials", nargs="*", metavar="TRIAL", help="run only these")
    add("--no-peers", action="store_true", help="measure Taskbell alone")
    add("--no-mysql", action="store_true", help="use MariaDB alone; MySQL 8.4 needs micromamba")
    add("--slots", type=positive, default=1000, metavar="N", help="the worker's slots (1000)")
    add(
        "--peer-seconds",
        type=positive,
        default=60,
        metavar="N",
        help="end a peer's burst after this long (60)",
    )
    add(
        "--stacks",
        type=Path,
        metavar="DIR",
        help="use DIR/mariadb and DIR/mysql, where scripts/stack has them up",
    )
    options = parser.parse_args()
    for name in set(options.trials) - set(TRIALS):
        parser.error(f"no trial is named {name!r}; there are: {', '.join(TRIALS)}")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def build(folder: Path) -> None:
    """Builds and copies the binaries to `folder`, so that a later build cannot affect a trial."""
    command = ["cargo", "build", "--release", "--workspace", "--locked"]
    subprocess.run([*command, *(f"--bin={name}" for name in BINARIES)], cwd=ROOT, check=True)
    for name in BINARIES:
        shutil.copy(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / name, folder)


def install(options: argparse.Namespace) -> None:
    lists = [] if options.no_peers else sorted(ROOT.glob("bench/peers/*/packages"))
    packages = [name for path in lists for name in path.read_text().split()]
    subprocess.run([ROOT / "scripts/lib/bench-packages.sh", *packages], check=True)


def set_up(options: argparse.Namespace, cleanup: ExitStack) -> Setup:
    install(options)
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="taskbell-bench.")))
    stacks = options.stacks or scratch
    services = cleanup.enter_context(stack(stacks / "mariadb"))
    databases = [Database(services["mysql"])]
    if not options.no_mysql:
        conda = cleanup.enter_context(stack(stacks / "mysql", "--conda", "mysql"))
        databases.append(Database(conda["mysql"]))
    build(scratch)
    return Setup(
        databases=databases,
        services=services,
        binaries=scratch,
        slots=options.slots,
        peer_cache=None if options.no_peers else Path(os.environ["BENCH_CACHE"]),
        peer_seconds=options.peer_seconds,
    )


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
    failures = 0
    with ExitStack() as cleanup:
        setup = set_up(options, cleanup)
        for name in options.trials or TRIALS:
            try:
                TRIALS[name](setup, results)
            except TrialError as error:
                failures += 1
                print(f"scripts/bench: {name} failed: {error}", file=sys.stderr)
                results.add(name, "the trial failed", is_met=False)
    print(f"\n{hardware()}; a worker has {setup.slots:,} slots\n\n{results.table()}")
    if len(sys.argv) == 1 and not failures:
        chart.draw(results, CHART)
    return int(any(measurement.is_met is False for measurement in results.measurements))


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
except subprocess.CalledProcessError as error:
    # The command has already printed its error.
    sys.exit(error.returncode)
