"""Connects to the database that `BENCH_DATABASE_URL` names."""

import os
from urllib.parse import urlsplit

import pymysql


def connect() -> "pymysql.Connection[pymysql.cursors.Cursor]":
    url = urlsplit(os.environ["BENCH_DATABASE_URL"])
    return pymysql.connect(
        host=url.hostname,
        port=url.port or 3306,
        user=url.username,
        password=url.password or "",
        database=url.path.lstrip("/"),
    )
