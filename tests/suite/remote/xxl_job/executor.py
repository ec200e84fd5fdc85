"""An executor built on pyxxl, which knows nothing of Taskbell."""

import asyncio
import os
import socket
import sys
from pathlib import Path

from aiohttp import web
from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

admin, address, port, logs = sys.argv[1:]
listener = socket.create_server(("127.0.0.1", int(port)))
runner = PyxxlRunner(
    ExecutorConfig(
        xxl_admin_baseurl=f"{admin}/api/",
        executor_app_name="Job",
        access_token=os.environ["XXL_JOB_ACCESS_TOKEN"],
        executor_url=address,
        executor_listen_host="127.0.0.1",
        graceful_close=True,
        log_local_dir=logs,
    )
)


def say(event: str) -> None:
    job = g.xxl_run_data
    line = f"{event} {job.executorParams} {job.broadcastIndex}/{job.broadcastTotal}"
    g.logger.info(line)
    os.write(1, f"> {line}\n".encode())


@runner.register(name="wait")
async def wait() -> dict[str, int]:
    """Ends once there is a file that the parameter names."""
    say("started")
    try:
        while not Path(g.xxl_run_data.executorParams or "").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        say("killed")
        raise
    say("ended")
    return {"rows": 3}


@runner.register(name="fail")
async def fail() -> None:
    # More lines than one page of its log holds.
    for number in range(1100):
        g.logger.info("line %d", number)
    raise ValueError("银行 is closed")


web.run_app(runner.create_server_app(), sock=listener)
