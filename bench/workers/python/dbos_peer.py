"""Runs the workflows of the `steps` trial in DBOS, with its default settings.

Its arguments are the type of the trial's tasks, their count and the number of threads. Each thread
calls its workflows directly, which is faster than a DBOS queue.
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import recorder
from dbos import DBOS, SQLAlchemyDatasource
from sqlalchemy import text

STEPS = 20

url = os.environ["BENCH_DATABASE_URL"]
task_type, count, threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
DBOS(config={"name": "bench", "system_database_url": url})
database = SQLAlchemyDatasource.create(url, engine_kwargs={"pool_size": threads})


def write(number: int) -> int:
    database.sql_session().execute(text("INSERT INTO ledger (id) VALUES (:id)"), {"id": number})
    return recorder.record(number)


step = DBOS.step()(recorder.record) if task_type == "steps" else database.transaction()(write)


def flow(number: int) -> None:
    for index in range(STEPS):
        step(number * STEPS + index)


workflow = DBOS.workflow()(flow)
with database.engine.begin() as connection:
    connection.execute(text("CREATE TABLE ledger (id bigint PRIMARY KEY)"))
DBOS.launch()
recorder.start()
print("ready", flush=True)
list(ThreadPoolExecutor(threads).map(workflow, range(count)))
threading.Event().wait()
