"""Logging, the handlers around a round, and what a handler's own tasks inherit."""

import asyncio
import json
import logging
import re
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from support.apps import TOKEN, wait_for

import taskbell

log = logging.getLogger("shop")
TRACE = "0af7651916cd43dd8448eb211c80319c"


def lines_of(ended):
    """Leaves out the time that the server puts before each line."""
    return re.sub(r"(?m)^\S+Z ", "", ended.output).splitlines()


def test_the_records_of_an_attempt_are_in_its_output(sqlite, caplog):
    caplog.set_level(logging.INFO, "shop")

    class Talkative:
        def __str__(self):
            log.info("from __str__")
            return "talkative"

    def handler(run):
        log.debug("below the level")
        log.info("%d orders", 3)
        other = threading.Thread(target=log.info, args=["from another thread"])
        other.start()
        other.join()
        logging.getLogger("taskbell").warning("from the client")
        try:
            raise KeyError("sku")
        except KeyError:
            log.exception("%s", Talkative())

    ended = sqlite.run(handler)
    assert ended.outcome == "succeeded"
    lines = lines_of(ended)
    assert (lines[0], lines[-1]) == ("INFO shop: 3 orders", "KeyError: 'sku'")
    assert "ERROR shop: talkative" in lines
    assert not [line for line in lines if line.endswith(("level", "thread", "client"))]


def test_async_attempts_keep_their_records_apart(sqlite):
    started, outputs = [], {}

    async def handler(run):
        async def child():
            log.warning("task of %s", run.data)

        started.append(run)
        await asyncio.to_thread(wait_for, lambda: len(started) == 2)
        await asyncio.create_task(child())
        await asyncio.to_thread(log.warning, "thread of %s", run.data)

    def start(name):
        outputs[name] = lines_of(sqlite.succeed(handler, name))

    other = threading.Thread(target=start, args=["a"])
    other.start()
    start("b")
    other.join()
    assert outputs == {
        name: [f"WARNING shop: task of {name}", f"WARNING shop: thread of {name}"] for name in "ab"
    }


LOGGING = """
import logging, sys, taskbell, taskbell.testing
worker = taskbell.Worker()

@worker.handler("job")
def job(run):
    logging.getLogger("shop").warning("last resort")
    logging.basicConfig(format="configured: %(message)s", level=logging.INFO)
    logging.info("info")

print(taskbell.testing.Kit().run(worker, "job").lines)
print({"pytest", "django", "sqlalchemy"} & set(sys.modules))
"""


def test_the_apps_own_logging_and_imports_are_unchanged():
    done = subprocess.run([sys.executable, "-c", LOGGING], capture_output=True, text=True)
    assert done.stderr == "last resort\nconfigured: info\n"
    assert done.stdout == "['WARNING shop: last resort', 'INFO root: info']\nset()\n"


def test_a_canarys_round_with_phases_and_many_pages_of_results(mysql):
    worker = taskbell.Worker(mysql.server, app="mysql", token=TOKEN, canary="v2")
    seen, shards = [], 70

    @worker.before_round("sum")
    def before(run):
        seen.append(run.phase)
        with closing(mysql.connect()) as connection:
            taskbell.schedule(connection, "next", id="canary", after="1h", context={"tenant": 1})
            taskbell.schedule(connection, "next", id="stable", after="1h", stable=True)

    @worker.handler("sum")
    def shard(run):
        if run.shard.index == 1:
            raise taskbell.GiveUp("no data")
        # Together these are more than a message holds.
        run.set_result([run.shard.index, "x" * 16_000])

    @worker.after_round("sum")
    async def after(run, results):
        seen.append([each.result[0] if each.succeeded else each.error for each in results])

    context = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
    with mysql.working(mysql.server, worker), closing(mysql.connect()) as connection:
        taskbell.schedule(connection, "sum", shards=shards, canary="v2", context=context)
        wait_for(lambda: len(seen) == 2)
    assert seen == ["before", [0, "no data", *range(2, shards)]]
    rows = mysql.sql("SELECT canaryVersion, contextMap FROM Task WHERE type = 'next' ORDER BY id")
    assert [(canary, TRACE in text) for canary, text in rows] == [("v2", True), (None, True)]
    assert json.loads(rows[0][1])["tenant"] == 1


def test_a_worker_reports_missing_settings_and_handlers_when_it_starts(monkeypatch):
    monkeypatch.delenv("TASKBELL_GATEWAY_URL", raising=False)
    worker = taskbell.Worker(app="shop")
    worker.handler("job")(print)
    with pytest.raises(ValueError, match="TASKBELL_GATEWAY_URL"):
        worker.run()
    monkeypatch.setenv("TASKBELL_GATEWAY_URL", "ws://127.0.0.1")
    monkeypatch.setenv("TASKBELL_GATEWAY_TOKEN", TOKEN)
    worker.after_round("other")(print)
    with pytest.raises(ValueError, match="'other' has its .*-round handler, but no handler"):
        worker.run()
