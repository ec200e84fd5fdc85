"""When wake-ups are sent, as a mock server sees them."""

import asyncio
import hmac
import json
import os
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sqlalchemy
from sqlalchemy.orm import Session
from support.apps import TIMEOUT, TOKEN, wait_for
from support.clients import Alchemy

import taskbell
from taskbell import _wake

BODY = {"app": "shop", "proof": hmac.new(TOKEN.encode(), b"wake\nshop", "sha256").hexdigest()}


class Gateway(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_valid = (self.path, body) == ("/gateway/v1/wake", BODY)
        if is_valid:
            self.server.seen.append(self.server.app.ids("Task"))
        self.server.may_answer.wait(TIMEOUT)
        self.send_response(204 if is_valid else 401)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def settle():
    _wake._waker.wait(TIMEOUT)


@pytest.fixture
def listen(monkeypatch):
    """Returns the mock, whose `seen` has the committed tasks at each wake-up."""
    settle()
    monkeypatch.setattr(_wake, "REQUEST_TIMEOUT", TIMEOUT)
    monkeypatch.setattr(_wake, "_waker", _wake.Waker())
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.seen, server.may_answer = [], threading.Event()
        server.may_answer.set()
        server.url = f"ws://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def listen(app):
            server.app = app
            taskbell.configure(server.url, app="shop", token=TOKEN)
            return server

        yield listen
        settle()
        server.shutdown()


def test_only_a_commit_of_a_task_that_is_due_soon_wakes(client, listen):
    server = listen(client.app)
    with client.atomic():
        taskbell.schedule(client.connection, "mail", id="later", after="2m")
    with pytest.raises(ZeroDivisionError), client.atomic():
        taskbell.schedule(client.connection, "mail", id="undone")
        raise ZeroDivisionError
    with client.atomic():
        taskbell.schedule(client.connection, "mail", id="soon", after=50)
        settle()
    settle()
    assert server.seen == [["later", "soon"]]


def test_an_async_commit_wakes(async_client, listen):
    server = listen(async_client.app)

    async def main():
        async with async_client.connect() as connection:
            await taskbell.aschedule(connection, "mail", id="a", after=50)
            await connection.commit()

    asyncio.run(main())
    settle()
    assert server.seen == [["a"]]


def test_sqlalchemy_wakes_only_once_a_slow_commit_is_over(mysql, listen):
    server = listen(mysql)
    with closing(Alchemy("mysql+pymysql", Session, mysql)) as client:
        with client.connection.begin_nested():
            taskbell.schedule(client.connection, "mail", id="a", after=50)
        slow = lambda _: _wake._waker.wait(0.2)  # noqa: E731
        sqlalchemy.event.listen(client.connection.connection(), "commit", slow)
        client.connection.commit()
    settle()
    assert server.seen == [["a"]]


def test_a_slow_server_blocks_nobody_and_wake_ups_are_coalesced(sqlite, listen):
    server = listen(sqlite)
    server.may_answer.clear()
    with closing(sqlite.connect()) as connection:
        taskbell.schedule(connection, "mail", after=50)
        wait_for(lambda: server.seen)
        for _ in range(5):
            taskbell.schedule(connection, "mail", after=50)
    server.may_answer.set()
    settle()
    assert [len(ids) for ids in server.seen] == [1, 6]


def test_a_signal_wakes_without_the_usual_pause(client, listen, monkeypatch):
    server = listen(client.app)
    monkeypatch.setattr(_wake, "MIN_INTERVAL", 2 * TIMEOUT)
    for count in (1, 2):
        with client.atomic():
            taskbell.signal(client.connection, "refund", "bank")
            # A later request that is not urgent must not delay it.
            taskbell.schedule(client.connection, "mail", after=50)
        wait_for(lambda count=count: len(server.seen) == count)
    _wake._waker._has_urgent.set()


def test_the_next_server_is_tried_and_a_failure_is_logged_once(sqlite, listen, caplog):
    server = listen(sqlite)
    with closing(sqlite.connect()) as connection:
        for servers in [[f"{server.url}/wrong", server.url], *[f"{server.url}/wrong"] * 2]:
            taskbell.configure(servers, app="shop", token=TOKEN)
            taskbell.schedule(connection, "mail", after=50)
            settle()
    assert (len(server.seen), caplog.text.count("cannot wake")) == (1, 1)


FORKING = """
import os, sqlite3, sys, taskbell

def schedule(id):
    connection = sqlite3.connect(sys.argv[1], isolation_level=None)
    taskbell.schedule(connection, "mail", id=id, after=50)
    connection.close()

schedule("parent")
sys.stdin.readline()
if os.fork():
    os.wait()
else:
    schedule("child")
    sys.stdin.read()
"""


def test_a_child_that_was_forked_during_a_wake_up_sends_its_own(sqlite, listen):
    server = listen(sqlite)
    server.may_answer.clear()
    settings = {"TASKBELL_GATEWAY_URL": server.url, "TASKBELL_GATEWAY_TOKEN": TOKEN}
    command = [sys.executable, "-c", FORKING, sqlite.database]
    variables = os.environ | settings | {"TASKBELL_APP": "shop"}
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, text=True) as program:
        wait_for(lambda: server.seen)
        print(file=program.stdin, flush=True)
        assert wait_for(lambda: server.seen[1:]) == [["child", "parent"]]
        server.may_answer.set()
