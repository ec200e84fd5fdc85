#!/usr/bin/env python3
"""Starts a server and measures it under slow and idle unauthenticated clients. Linux only."""

import argparse
import asyncio
import re
import resource
import socket
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from multiprocessing import Process
from pathlib import Path

CLIENTS = 2000
SECONDS = 25
SIGN_INS = 100
SIGN_INS_AT_ONCE = 4
ADDRESS_SPACE = 1 << 30
PASSWORD = "a-password-to-measure"


def request(line: str, headers: str = "", body: bytes = b"") -> bytes:
    return f"{line} HTTP/1.1\r\nHost: flood\r\n{headers}\r\n".encode() + body


UPGRADE = request(
    "GET /gateway/v1/socket",
    "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==\r\n",
)
FILLER = b"x" * 1_000_000
# What each kind of client sends before it stalls.
STALLS = [
    b"",
    b"GET / HTTP/1.1\r\nCookie: " + FILLER[:30_000],
    request("POST /login", "Content-Length: 1048576\r\n", FILLER),
    request("POST /login", "Content-Length: 1048576\r\n", FILLER[:16_000]),
    request("POST /gateway/v1/messages", "Content-Length: 1048576\r\n", FILLER[:16_000]),
    request("GET /metrics"),
    UPGRADE,
    UPGRADE + b"\x81\xff" + (4 << 20).to_bytes(8) + FILLER[:16_000],
]


async def stall(port: int, sent: bytes) -> None:
    """Sends `sent` and stalls. Reconnects a second after the server closes the connection."""
    while True:
        with suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            with closing(writer):
                writer.write(sent)
                await reader.read()
        await asyncio.sleep(1)


def flood(port: int) -> None:
    async def all_clients() -> None:
        await asyncio.gather(*(stall(port, STALLS[i % len(STALLS)]) for i in range(CLIENTS)))

    asyncio.run(all_clients())


def call(port: int, line: str, headers: str = "", body: bytes = b"") -> str:
    """Returns the response, or an empty string if the connection failed or timed out."""
    headers += f"Connection: close\r\nContent-Length: {len(body)}\r\n"
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 10) as connection:
        connection.sendall(request(line, headers, body))
        return connection.makefile().read()
    return ""


def probe(port: int) -> str:
    times = []
    failed = 0
    end = time.monotonic() + SECONDS
    while (start := time.monotonic()) < end:
        failed += not call(port, "GET /healthz").startswith("HTTP/1.1 200")
        times.append(time.monotonic() - start)
        time.sleep(0.1)
    return f"/healthz: {failed} of {len(times)} failed, and the slowest took {max(times):.2f} s"


def sign_in(port: int, page: str) -> bool:
    (cookie,) = re.findall("set-cookie: ([^;]+)", page)
    (token,) = re.findall('name="form_token" value="([^"]+)', page)
    form = f"name=ann&password={PASSWORD}&form_token={token}".encode()
    return call(port, "POST /login", f"Cookie: {cookie}\r\n", form).startswith("HTTP/1.1 303")


def use_under_flood(port: int, stack: ExitStack) -> None:
    page = call(port, "GET /login")
    clients = Process(target=flood, args=(port,))
    clients.start()
    stack.callback(clients.kill)
    with ThreadPoolExecutor(1 + SIGN_INS_AT_ONCE) as threads:
        probing = threads.submit(probe, port)
        worked = sum(threads.map(lambda _: sign_in(port, page), range(SIGN_INS)))
        print(f"{probing.result()}\nsign-ins: {worked} of {SIGN_INS} worked")
    if not clients.is_alive():
        raise SystemExit("the process of the slow clients exited early")


def measure(binary: str, files: int, folder: Path, stack: ExitStack) -> None:
    config = folder / "taskbell.toml"
    database = folder / "shop.db"
    log = folder / "log"

    def run(*arguments: str) -> str:
        return subprocess.check_output([binary, *arguments], input=PASSWORD, text=True)

    def start(*arguments: str) -> int:
        limited = ["prlimit", f"--as={ADDRESS_SPACE}", f"--nofile={files}", binary, *arguments]
        output = stack.enter_context(log.open("a"))
        process = subprocess.Popen([*limited, "--config", config], stdout=output, stderr=output)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process.pid

    config.write_text(
        f"listen = '127.0.0.1:0'\n{run('access', 'cookie-secret')}{run('access', 'user', 'ann')}"
        f"[apps.shop]\ndatabase_url = 'sqlite://{database}'\n[handlers.tick]\ncommand = 'true'\n"
    )
    run("migrate", "--config", str(config))
    server = start("server")
    start("worker", "--app", "shop")
    for _ in range(300):
        if all(line in log.read_text() for line in ("serving app", "worker has started")):
            break
        time.sleep(0.1)
    else:
        raise SystemExit(log.read_text())
    shop = stack.enter_context(closing(sqlite3.connect(database, isolation_level=None)))
    shop.execute("INSERT INTO Task (id, type, cronString) VALUES ('tick', 'tick', '* * * * * ?')")

    use_under_flood(int(re.findall(r"listening on \S+:(\d+)", log.read_text())[0]), stack)
    late = "(julianday(startedAt) - julianday(scheduledAt)) * 86400"
    runs, latest = shop.execute(f"SELECT COUNT(*), MAX({late}) FROM TaskHistory").fetchone()
    print(f"a task for every second: {runs} runs, of which the latest was {latest:.2f} s late")
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server}/status").read_text())
    print(f"the server's peak resident memory: {int(peak) * 1024 / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the taskbell program")
    parser.add_argument("--files", type=int, default=1024, help="the server's limit on open files")
    options = parser.parse_args()
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        measure(options.binary, options.files, Path(folder), stack)


if __name__ == "__main__":
    main()
