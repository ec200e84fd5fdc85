"""A worker that does what each task's data says. Scripted.java is its twin."""

import asyncio
import logging
import multiprocessing
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

from taskbell import Cancelled, GiveUp, Run, Snooze, Worker

logging.basicConfig(level=logging.DEBUG)
worker = Worker(shutdown_grace=2, slots=int(os.environ.get("TEST_SLOTS", "16")))
FOLDER = Path(os.environ["TEST_FOLDER"])


def say(event: str, run: Run) -> None:
    os.write(1, f"{event} {run.task_id}/{run.shard.index} attempt {run.attempt}\n".encode())


@worker.handler(os.environ.get("TEST_TYPE", " Job "), max_attempts=2, backoff=0.01)
def job(run: Run) -> None:
    say("started", run)
    match run.data["do"]:
        case "describe":
            shard = f"{run.shard.index}/{run.shard.count}={run.shard.parameter}"
            run.log(f"{run.type} round {run.round} shard {shard} by {run.origin}")
            run.log(f"at {run.scheduled_at.timestamp() * 1000:.0f} token {run.fencing_token}")
            run.log(f"{run.data['text']} for {run.context['tenant']}")
        case "parents":
            for parent in run.parents:
                number = "-" if parent.round is None else parent.round
                second = f"{parent.scheduled_at.timestamp():.0f}" if parent.scheduled_at else "-"
                run.log(f"after {parent.id} {number} {second}")
        case "fail":
            raise ValueError("the bank is closed")
        case "crash":
            sys.exit(3)
        case "give_up":
            raise GiveUp("no such account")
        case "resume":
            if run.last_checkpoint is None:
                run.checkpoint({"after": 5120})
                raise Snooze(timedelta(milliseconds=10))
            run.log(f"resumed after {run.last_checkpoint['after']}")
        case "hoard":
            run.checkpoint("x" * run.data["size"])
        case "flood":
            for number in range(5000):
                run.log(f"{'x' * 500} line {number}")
        case "fork":
            fork()
        case "wait":
            wait(run)


def fork() -> None:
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


@worker.handler("coroutine", max_attempts=1)
async def coroutine(run: Run) -> None:
    await run.acheckpoint(1)
    if run.data["do"] == "crash":
        sys.exit(3)
    if run.data["do"] == "wait":
        await asyncio.Event().wait()


if cron := os.environ.get("TEST_CRON"):
    worker.recurring(
        "job",
        cron,
        id="nightly",
        time_zone="Asia/Shanghai",
        data={"do": os.environ.get("TEST_DO", "describe"), "text": "报表 <&> 🔔"},
        context={"tenant": "acme"},
        shards=4,
        shard_params="0=north,1=south,2=east,3=west",
        misfire_after=timedelta(minutes=2),
    )
print(repr(worker), vars(worker), flush=True)
worker.run()
