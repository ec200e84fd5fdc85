"""The benchmark's Python worker. Its argument is the number of slots."""

import logging
import os
import queue
import sys
from functools import partial
from typing import Any

import app_database
import recorder

from taskbell import Run, Worker

STEPS = 20

logging.basicConfig(level=logging.INFO)
worker = Worker(slots=int(sys.argv[1]), reuse_threads=os.environ["BENCH_REUSE_THREADS"] == "1")
idle_connections: queue.SimpleQueue[Any] = queue.SimpleQueue()


@worker.handler("order")
def record_start(run: Run) -> None:
    recorder.record(run.data["id"], round(run.scheduled_at.timestamp() * 1e6))


@worker.handler("steps")
def run_steps(run: Run) -> None:
    def work(number: int, _key: str) -> int:
        return recorder.record(number)

    for step in range(STEPS):
        run.step(f"step {step}", partial(work, run.data["id"] * STEPS + step))


@worker.handler("steps.write")
def run_steps_with_writes(run: Run) -> None:
    try:
        connection = idle_connections.get_nowait()
    except queue.Empty:
        connection = app_database.connect()

    def work(number: int, _key: str) -> int:
        connection.cursor().execute("INSERT INTO ledger (id) VALUES (%s)", [number])
        return recorder.record(number)

    for step in range(STEPS):
        number = run.data["id"] * STEPS + step
        run.step(f"step {step}", partial(work, number), connection=connection)
    idle_connections.put(connection)


@worker.handler("signal")
def wait_for_signal(run: Run) -> None:
    if sent := run.wait_for_signal("bank", 86_400):
        recorder.record(run.data["id"], sent)


recorder.start()
worker.run()
