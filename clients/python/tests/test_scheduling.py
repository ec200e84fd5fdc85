"""Scheduling on each driver and framework."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import sqlalchemy
from django.db import connection as django_connection
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, sessionmaker
from support.apps import mysql_connection, wait_for

import taskbell
from taskbell import Task, _schema

LATER = datetime(2040, 1, 1, 0, 0, 0, 1, tzinfo=timezone.utc)
DATA = {"text": "100% '对账' \\ :name ? %s 😀"}


def column(app, name, id):
    [(value,)] = app.sql(f"SELECT {name} FROM Task WHERE id = '{id}'")
    return value


def due_time(app, id):
    time = column(app, "nextTriggerTime", id)
    return time if app.engine == "postgres" else datetime.fromisoformat(f"{time}+08:00")


def test_a_task_exists_only_if_its_transaction_commits(client):
    with pytest.raises(ZeroDivisionError), client.atomic():
        taskbell.schedule(client.connection, "mail", id="undone", at=LATER)
        raise ZeroDivisionError
    with client.atomic():
        assert taskbell.schedule(client.connection, "mail", DATA, id="a", at=LATER) == ("a", True)
        assert taskbell.schedule(client.connection, "mail", id="a") == ("a", False)
        with pytest.raises(ValueError, match="priority"):
            taskbell.schedule(client.connection, "mail", priority=5)
        taskbell.schedule(client.connection, "mail", id="b", after=timedelta(hours=1))
        assert client.app.ids("Task") == []
    assert client.app.ids("Task") == ["a", "b"]
    assert json.loads(column(client.app, "dataMap", "a")) == DATA
    assert due_time(client.app, "a") == LATER.replace(microsecond=1000)
    due = due_time(client.app, "b")
    assert timedelta(minutes=59) < due - datetime.now(timezone.utc) <= timedelta(hours=1)


def test_edits_report_whether_they_found_the_task(client):
    connection = client.connection
    with client.atomic():
        taskbell.schedule(connection, "mail", id="a", at=LATER)
        for edit, status in [(taskbell.pause, 2), (taskbell.resume, 0)]:
            assert [edit(connection, id) for id in ("a", "a", "b")] == [True, True, False]
            client.execute(f"UPDATE Task SET groupId = 'seen {status}' WHERE status = {status}")
        moves = [taskbell.reschedule(connection, id, at=LATER.replace(year=2041)) for id in "aab"]
        assert moves == [True, True, False]
    assert column(client.app, "groupId", "a") == "seen 0"
    assert due_time(client.app, "a") == LATER.replace(year=2041, microsecond=1000)
    with client.atomic():
        assert [taskbell.delete(connection, "a") for _ in range(2)] == [True, False]


def test_many_tasks_with_taken_and_repeated_ids(client):
    with client.atomic():
        taskbell.schedule(client.connection, "mail", id="510", at=LATER)
        ids = [*map(str, range(520)), "3"]
        saved = taskbell.schedule_many(client.connection, [Task("a", id=i, at=LATER) for i in ids])
    assert [each.id for each in saved] == ids
    assert [index for index, each in enumerate(saved) if not each.created] == [510, 520]
    assert len(client.app.ids("Task")) == 520


def test_debounced_saves_of_one_id_keep_the_last_data_and_the_first_bound(client):
    saves = [("a", 1, "30m"), ("b", 2, "30m"), ("a", 3, "2h")]
    tasks = [Task("mail", data, id=id, debounce=wait, max_wait=wait) for id, data, wait in saves]
    with client.atomic():
        taskbell.schedule_many(client.connection, tasks)
    assert client.app.sql("SELECT id, dataMap FROM Task ORDER BY id") == [("a", "3"), ("b", "2")]
    assert due_time(client.app, "a") == due_time(client.app, "b")


def test_async_calls(async_client):
    async def main():
        async with async_client.connect() as connection:
            await taskbell.aschedule(connection, "mail", id="undone", at=LATER)
            await connection.rollback()
            tasks = [Task("mail", DATA, id=id, at=LATER) for id in "ab"]
            assert await taskbell.aschedule_many(connection, tasks) == [("a", True), ("b", True)]
            assert await taskbell.aschedule(connection, "mail", id="a") == ("a", False)
            assert await taskbell.aresume(connection, "a")
            assert await taskbell.apause(connection, "a")
            assert await taskbell.areschedule(connection, "a", cron="@daily")
            assert await taskbell.adelete(connection, "b")
            await connection.commit()

    asyncio.run(main())
    [row] = async_client.app.sql("SELECT id, status, cronString, dataMap FROM Task")
    assert (*row[:3], json.loads(row[3])) == ("a", 2, "@daily", DATA)


def test_large_tasks_are_split_by_bytes(sqlite):
    statements = []
    with closing(sqlite.connect()) as connection:
        connection.set_trace_callback(statements.append)
        taskbell.schedule_many(connection, [Task("a", "x" * 60_000, at=LATER) for _ in range(20)])
    inserts = {sql for sql in statements if sql.startswith("INSERT")}
    assert (len(inserts), len(sqlite.ids("Task"))) == (3, 20)


def test_the_server_reads_every_option(mysql):
    options = {
        "cron": "0 0 3 ? * MON-FRI",
        "time_zone": "asia/shanghai",
        "max_attempts": 3,
        "backoff": 0.5,
        "timeout": "1 hour, 30 mins",
        "misfire": "Skip",
        "misfire_after": timedelta(days=3650),
        "until": LATER,
        "max_rounds": 5,
        "jitter": "PT1M",
        "finish_by": "6:00",
        "shards": 3,
        "shard_params": "0=a,1=b=,",
        "disabled_shards": {2},
        "strategy": "round-robin",
        "failover": False,
        "description": "对账",
    }
    with closing(mysql.connect()) as connection:
        taskbell.schedule(connection, "report", id="a", **options)
    checked = "SELECT status FROM Task WHERE nextTriggerTime IS NOT NULL OR status <> 0"
    assert wait_for(lambda: mysql.sql(checked)) == [(0,)], mysql.history("a")


def test_a_connection_that_would_mangle_text_is_refused(mysql):
    connection = mysql_connection(database=mysql.database, charset="utf8mb3", sql_mode="")
    with closing(connection), pytest.raises(ValueError, match="utf8mb4"):
        taskbell.schedule(connection, "mail", DATA)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ("ALTER TABLE TaskSetting RENAME TO Other", "taskbell migrate"),
        ("DELETE FROM TaskSetting", "taskbell migrate"),
        ("UPDATE TaskSetting SET value = '20' WHERE name = 'schema_version'", "taskbell migrate"),
        ("UPDATE TaskSetting SET value = '0.10.0' WHERE name = 'oldest_release'", "upgrade"),
    ],
)
def test_another_schema_is_refused(sqlite, change, remedy):
    with closing(sqlite.connect()) as source, closing(sqlite3.connect(":memory:")) as copy:
        source.backup(copy)
        copy.execute(change)
        with pytest.raises(taskbell.WrongDatabase, match=remedy):
            taskbell.schedule(copy, "mail")


def test_the_client_knows_its_release():
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    version = re.search(r'^version = "(\d+)\.(\d+)\.(\d+)', project, re.MULTILINE)
    assert tuple(map(int, version.groups())) == _schema.RELEASE


def test_what_is_not_a_connection_is_named(mysql):
    engine = sqlalchemy.create_engine(mysql.url("mysql+pymysql"))
    async_engine = create_async_engine(mysql.url("mysql+aiomysql"))
    with closing(mysql.connect()) as connection, closing(sqlite3.connect(":memory:")) as lite:
        for wrong, cause in [
            (engine, "Engine has no transaction"),
            (sessionmaker(engine), "sessionmaker has no transaction"),
            (AsyncSession(async_engine), "aschedule"),
            (connection.cursor(), "is a cursor"),
            (lite.cursor(), "is a cursor"),
            (django_connection.cursor(), "django.db.connection"),
            (None, "NoneType is not a connection"),
        ]:
            with pytest.raises(TypeError, match=cause):
                taskbell.schedule(wrong, "mail")
    django_connection.close()
    for wrong, cause in [(Session(engine), "plain form"), (async_engine, "has no transaction")]:
        with pytest.raises(TypeError, match=cause):
            asyncio.run(taskbell.aschedule(wrong, "mail"))
