"""The actions that take no argument and use no database."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from taskbell import Cancelled, Run

FOLDER = Path(os.environ["TEST_FOLDER"])


def print_line(line: str) -> None:
    """Writes with one call, so that the lines of different threads do not mix."""
    os.write(1, f"{line}\n".encode())


def say(event: str, run: Run) -> None:
    print_line(f"{event} {run.task_id}/{run.shard.index} attempt {run.attempt}")


def pass_gate(name: str, run: Run) -> None:
    """Waits for a file, and ignores cancellation."""
    say(f"at the gate {name}", run)
    while not (FOLDER / name).exists():
        time.sleep(0.02)


def describe(run: Run) -> None:
    shard = f"{run.shard.index}/{run.shard.count}={run.shard.parameter}"
    run.log(f"{run.type} round {run.round} shard {shard} by {run.origin}")
    run.log(f"at {run.scheduled_at.timestamp() * 1000:.0f} token {run.fencing_token}")
    run.log(f"{run.data['text']} for {run.context['tenant']}")


def parents(run: Run) -> None:
    for parent in run.parents:
        number = "-" if parent.round is None else parent.round
        second = f"{parent.scheduled_at.timestamp():.0f}" if parent.scheduled_at else "-"
        run.log(f"after {parent.id} {number} {second}")


def flood(run: Run) -> None:
    for number in range(5000):
        run.log(f"{'x' * 500} line {number}")


def fork(run: Run) -> None:
    def idle() -> None:
        started.set()
        time.sleep(20)

    forking = multiprocessing.get_context("fork")
    started, child = forking.Event(), forking.Process(target=idle)
    child.start()
    started.wait()
    child.terminate()
    child.join()
    assert child.exitcode == -15


def wait(run: Run) -> None:
    run.log("before the gate")
    run.progress(3, 8)
    try:
        while not (FOLDER / run.task_id).exists():
            run.sleep(0.02)
        run.sleep(0.2)
    except Cancelled as cancelled:
        say(cancelled.reason, run)
        raise
    run.checkpoint("through")
    run.log("after the gate")


ROUTINES: dict[str, Callable[[Run], None]] = {
    "crash": lambda run: sys.exit(3),
    "describe": describe,
    "flood": flood,
    "fork": fork,
    "parents": parents,
    "wait": wait,
}
