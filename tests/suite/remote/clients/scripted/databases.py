"""The connections that actions name with `via`."""

import json
import os
import sqlite3
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql
from pymysql.constants import CLIENT

OTHER_URLS: dict[str, str] = json.loads(os.environ.get("TEST_OTHER_DATABASES", "{}"))
# By task id. These outlive their attempts, as a pool's connections do.
KEPT: dict[str, Any] = {}


class Connections:
    """One attempt's connections, each opened when it is first used."""

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id
        self.opened: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        held, key = (KEPT, self.task_id) if name == "kept" else (self.opened, name)
        if key not in held:
            held[key] = connect(name)
        return held[key]

    def close(self) -> None:
        for connection in self.opened.values():
            # The client closes a connection that it cannot roll back.
            with suppress(pymysql.Error):
                connection.close()


def connect(name: str) -> Any:
    url = urlsplit(OTHER_URLS.get(name, os.environ["TEST_DATABASE"]))
    if url.scheme == "sqlite":
        connection = sqlite3.connect(url.path, timeout=60, check_same_thread=False)
        if name == "autocommit":
            connection.isolation_level = None
        return connection
    if url.scheme == "postgres":
        return psycopg.connect(url.geturl(), autocommit=name == "autocommit")
    return pymysql.connect(
        host=url.hostname,
        port=url.port or 3306,
        user=url.username,
        password=unquote(url.password or ""),
        database=url.path[1:],
        autocommit=name == "autocommit",
        client_flag=CLIENT.FOUND_ROWS if name == "other_count" else 0,
    )


def query(connection: Any, sql: str) -> list[str]:
    cursor = connection.cursor()
    cursor.execute(sql)
    rows = cursor.fetchall() if cursor.description else []
    return ["|".join("NULL" if cell is None else str(cell) for cell in row) for row in rows]
