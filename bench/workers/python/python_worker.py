"""The benchmark's Python worker, with a no-op handler. Its argument is the number of slots."""

import logging
import os
import queue
import sys
import threading
import time

from taskbell import Run, Worker

FLUSH_SECONDS = 0.1

logging.basicConfig(level=logging.INFO)
worker = Worker(slots=int(sys.argv[1]), reuse_threads=os.environ["BENCH_REUSE_THREADS"] == "1")
samples: queue.SimpleQueue[str] = queue.SimpleQueue()


@worker.handler("order")
def record_start(run: Run) -> None:
    started = time.time_ns() // 1000
    samples.put(f"{run.data['id']} {round(run.scheduled_at.timestamp() * 1e6)} {started}\n")


def write_samples() -> None:
    with open(os.environ["BENCH_SAMPLES"], "w") as file:
        while True:
            time.sleep(FLUSH_SECONDS)
            file.writelines(samples.get() for _ in range(samples.qsize()))
            file.flush()


threading.Thread(target=write_samples, daemon=True).start()
worker.run()
