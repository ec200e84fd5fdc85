"""The Celery peer of the benchmark. bench/harness/peers.py describes its commands."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from datetime import UTC, datetime, timedelta
from multiprocessing.synchronize import Barrier
from pathlib import Path

from celery import Celery, signals
from celery.exceptions import SecurityWarning

QUEUE = os.environ["BENCH_NAME"]
EPOCH = datetime.fromtimestamp(0, UTC)
CORES = len(os.sched_getaffinity(0))

app = Celery(broker=os.environ["BENCH_BROKER_URL"])
app.conf.update(
    task_default_queue=QUEUE,
    task_acks_late=True,
    task_ignore_result=True,
    # Version 2 has many AMQP headers, which are slower to parse than a JSON body.
    task_protocol=1,
    # Runs a task in the consumer itself. Prefork's pipe costs more than this handler.
    worker_pool="solo",
    worker_concurrency=1,
    # Prefetch enough that a worker never waits for the broker.
    worker_prefetch_multiplier=500,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
)
lines: list[str] = []


def sample(number: int, due_micros: int) -> None:
    started_micros = time.time_ns() // 1000
    lines.append(f"{number} {due_micros} {started_micros}\n")


sample_task = app.task(sample, name="sample")


def write_samples() -> None:
    with Path(os.environ["BENCH_SAMPLES"], str(os.getpid())).open("a") as file:
        while True:
            time.sleep(0.05)
            count = len(lines)
            file.writelines(lines[:count])
            file.flush()
            del lines[:count]


def prepare() -> None:
    with app.connection_for_write() as connection:
        app.amqp.queues[QUEUE](connection).declare()


def publish(numbers: range, first_due_micros: int, spacing_micros: int) -> None:
    with app.connection_for_write() as connection:
        producer = app.amqp.Producer(connection)
        for number in numbers:
            due_micros = first_due_micros + number * spacing_micros
            due = EPOCH + timedelta(microseconds=due_micros)
            eta = due if due > datetime.now(UTC) else None
            sample_task.apply_async((number, due_micros), eta=eta, producer=producer)


def load(count: int, first_due_micros: int, spacing_micros: int) -> None:
    # Celery has no bulk call, and a single publisher is limited by its core.
    shares = [(range(n, count, CORES), first_due_micros, spacing_micros) for n in range(CORES)]
    with multiprocessing.Pool(CORES) as pool:
        pool.starmap(publish, shares)


def run_worker(all_ready: Barrier) -> None:
    def on_ready(**_: object) -> None:
        # An idle worker takes seconds to notice its own warm shutdown.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if all_ready.wait() == 0:
            print("ready", flush=True)

    threading.Thread(target=write_samples, daemon=True).start()
    signals.worker_ready.connect(on_ready)
    app.Worker(
        hostname=f"{os.getpid()}@{QUEUE}",
        quiet=True,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def work() -> None:
    warnings.simplefilter("ignore", SecurityWarning)  # the one about running as root
    # A solo worker uses one core at most.
    all_ready = multiprocessing.Barrier(CORES)
    for _ in range(CORES - 1):
        multiprocessing.Process(target=run_worker, args=(all_ready,)).start()
    run_worker(all_ready)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare"]:
            prepare()
        case ["load", count, first, spacing]:
            load(int(count), int(first), int(spacing))
        case ["work"]:
            work()
        case _:
            sys.exit("expected prepare, load COUNT FIRST_DUE_MICROS SPACING_MICROS or work")
