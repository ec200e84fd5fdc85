"""A worker that runs the actions in each task's data, as clients/cases/README.md describes."""

import asyncio
import logging
import os
import sys
from datetime import timedelta

from actions import Actions

from taskbell import Run, ShardResult, Worker

logging.basicConfig(level=logging.DEBUG)
worker = Worker(shutdown_grace=2, slots=int(os.environ.get("TEST_SLOTS", "8")))


@worker.handler("ladder", backoff=[0.01, "20ms"])
@worker.handler("stepped", max_attempts=2, backoff=0.01)
@worker.handler(os.environ.get("TEST_TYPE", " Job "), max_attempts=2, backoff=0.01)
def job(run: Run) -> None:
    Actions(run).perform_part("do")


@worker.before_round("stepped")
def before(run: Run) -> None:
    Actions(run).perform_part("before")


@worker.after_round("stepped")
def after(run: Run, results: list[ShardResult]) -> None:
    Actions(run, results).perform_part("after")


@worker.handler("coroutine", max_attempts=1)
async def coroutine(run: Run) -> None:
    await run.acheckpoint(1)
    if run.data.get("do") == ["crash"]:
        sys.exit(3)
    if run.data.get("do") == ["wait"]:
        await asyncio.Event().wait()


if cron := os.environ.get("TEST_CRON"):
    worker.recurring(
        "job",
        cron,
        id="nightly",
        time_zone="Asia/Shanghai",
        data={"do": [os.environ.get("TEST_DO", "describe")], "text": "报表 <&> 🔔"},
        context={"tenant": "acme"},
        shards=4,
        shard_params="0=north,1=south,2=east,3=west",
        misfire_after=timedelta(minutes=2),
    )
print(repr(worker), vars(worker), flush=True)
worker.run()
