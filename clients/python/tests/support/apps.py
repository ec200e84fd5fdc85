"""An app's database, and a worker that runs a test's functions as handlers."""

import functools
import os
import re
import secrets
import sqlite3
import threading
import time
from collections import namedtuple
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql

import taskbell

TOKEN = "0123456789abcdef"
# Well under the server's poll interval.
TIMEOUT = 30

Ended = namedtuple("Ended", "outcome error output checkpoint")


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def mysql_account():
    url = urlsplit(os.environ["TASKBELL_TEST_MYSQL_URL"])
    password = unquote(url.password or "")
    return {"host": url.hostname, "port": url.port, "user": url.username, "password": password}


def mysql_connection(**options):
    return pymysql.connect(**mysql_account(), **options)


def postgres_url(database=None, variable="TASKBELL_TEST_POSTGRES_URL"):
    url = urlsplit(os.environ[variable])
    return url._replace(path=f"/{database}" if database else url.path).geturl()


def postgres_connection(database=None, **options):
    return psycopg.connect(postgres_url(database), **options)


class App:
    def __init__(self, engine, database):
        self.engine = engine
        self.database = database
        self.column_zone = "+00:00" if engine == "postgres" else "+08:00"
        self._functions = {}
        self._lock = threading.Lock()

    def url(self, scheme):
        if self.engine == "sqlite":
            return f"{scheme}:///{self.database}"
        server = urlsplit(os.environ[f"TASKBELL_TEST_{self.engine.upper()}_URL"]).netloc
        return f"{scheme}://{server}/{self.database}"

    def connect(self):
        """Returns a connection in autocommit mode."""
        if self.engine == "sqlite":
            return sqlite3.connect(
                self.database, isolation_level=None, timeout=TIMEOUT, check_same_thread=False
            )
        if self.engine == "postgres":
            return postgres_connection(self.database, autocommit=True)
        return mysql_connection(database=self.database, autocommit=True)

    @functools.cached_property
    def connection(self):
        return self.connect()

    def sql(self, sql):
        with self._lock:
            cursor = self.connection.cursor()
            cursor.execute(sql)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def ids(self, table="effect"):
        return sorted(id for (id,) in self.sql(f"SELECT id FROM {table}"))

    @contextmanager
    def working(self, server, worker=None):
        self.server = server
        if worker is None:
            worker = taskbell.Worker(server, app=self.engine, token=TOKEN, shutdown_grace=0)
            worker.handler("call")(lambda run: self._functions[run.task_id](run))
        thread = threading.Thread(target=worker.run)
        thread.start()
        try:
            yield
        finally:
            worker.stop()
            thread.join()

    def run(self, function, data=None, **fields):
        """Runs `function` as the handler of a new task, and returns how its attempt ended."""
        id = self.start(function, data, **fields)
        return wait_for(lambda: self.history(id))[0]

    def start(self, function, data=None, max_attempts=1, **fields):
        id = secrets.token_hex(8)
        self._functions[id] = function
        with self._lock:
            taskbell.schedule(
                self.connection, "call", data, id=id, max_attempts=max_attempts, **fields
            )
        return id

    def outcomes(self, id):
        """Waits for the task to end. A failed assertion in its handler fails the test."""
        wait_for(lambda: self.sql(f"SELECT 1 FROM Task WHERE id = '{id}' AND status > 2"))
        history = self.history(id)
        for ended in history:
            assert not re.search("AssertionError|Failed: ", ended.output or ""), ended.output
        return [ended.outcome for ended in history]

    def history(self, id):
        columns = ", ".join(Ended._fields)
        rows = self.sql(f"SELECT {columns} FROM TaskHistory WHERE taskId = '{id}' ORDER BY id")
        return [Ended(*row) for row in rows]

    def succeed(self, function, data=None, **fields):
        ended = self.run(function, data, **fields)
        assert (ended.outcome, ended.error) == ("succeeded", None), ended.output
        # A run with a mark succeeds even if an assertion fails after it.
        assert "Traceback" not in (ended.output or ""), ended.output
        return ended
