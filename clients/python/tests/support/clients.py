"""Each driver and framework, behind one interface."""

import sqlite3
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from urllib.parse import unquote, urlsplit

import mysql.connector
import MySQLdb
import MySQLdb.cursors
import psycopg
import psycopg2
import psycopg2.extras
import pymysql
import pytest
import sqlalchemy
from django.db import connection, connections, transaction
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    scoped_session,
    sessionmaker,
)

import taskbell

from .apps import TIMEOUT, mysql_account, mysql_connection, postgres_url


class Base(DeclarativeBase):
    pass


class Effect(Base):
    __tablename__ = "effect"
    id: Mapped[str] = mapped_column(primary_key=True)


def insert(id):
    return f"INSERT INTO effect VALUES ('{id}')"


def lose_a_deadlock(client, in_read=False):
    """MySQL rolls back the transaction that has written less. The client must have written `a`."""
    with closing(mysql_connection(database=client.app.database)) as rival:
        cursor = rival.cursor()
        cursor.executemany("INSERT INTO effect VALUES (%s)", [[f"rival{n}"] for n in range(50)])
        # Whichever of the two waits last closes the cycle.
        thread = threading.Thread(target=cursor.execute, args=[insert("a")])
        thread.start()
        with pytest.raises(Exception, match="1213"):
            if in_read:
                # This error comes with the rows, after the statement's first reply.
                client.scalar("SELECT MAX(LENGTH(id)) FROM effect WHERE id > 'r' FOR UPDATE")
            else:
                client.execute(insert("rival0"))
        thread.join()
        rival.rollback()


class DbApi:
    # Whether a write outside `atomic` commits at once, and `atomic` can nest.
    has_blocks = False

    def __init__(self, connect, app, **options):
        self.app = app
        if app.engine == "sqlite":
            self.connection = connect(app.database, timeout=TIMEOUT, check_same_thread=False)
        elif app.engine == "postgres":
            self.connection = connect(postgres_url(app.database), **options)
        else:
            self.connection = connect(**mysql_account(), database=app.database, **options)

    def execute(self, sql):
        self.connection.cursor().execute(sql)

    def scalar(self, sql):
        cursor = self.connection.cursor()
        cursor.execute(sql)
        [row] = cursor.fetchall()
        return int(next(iter(row.values() if isinstance(row, dict) else row)))

    @contextmanager
    def atomic(self):
        try:
            yield
        except BaseException:
            self.connection.rollback()
            raise
        taskbell.commit(self.connection)

    def close(self):
        self.connection.close()


class PsycopgBlocks(DbApi):
    has_blocks = True

    def __init__(self, app):
        super().__init__(psycopg.connect, app, autocommit=True)

    def atomic(self):
        return self.connection.transaction()


def through_pgbouncer(url, **options):
    database = urlsplit(url).path[1:]
    return psycopg.connect(postgres_url(database, "TASKBELL_TEST_PGBOUNCER_URL"), **options)


def sqlite_with_factories(*arguments, **options):
    connection = sqlite3.connect(*arguments, **options)
    connection.row_factory = lambda cursor, row: object()
    connection.text_factory = bytes
    return connection


class Alchemy:
    """Its pool has one connection, so that a test sees what the next user of the pool would."""

    has_blocks = False

    def __init__(self, scheme, open, app, **options):
        self.app = app
        self.engine = sqlalchemy.create_engine(
            app.url(scheme), pool_size=1, max_overflow=0, **options
        )
        self.connection = open(self.engine)

    def execute(self, sql):
        return self.connection.execute(sqlalchemy.text(sql))

    def scalar(self, sql):
        return self.execute(sql).scalar()

    @contextmanager
    def atomic(self):
        try:
            yield
        except BaseException:
            self.connection.rollback()
            raise
        self.connection.commit()

    def close(self):
        self.connection.close()
        self.engine.dispose()


def scoped(engine):
    return scoped_session(sessionmaker(engine), scopefunc=lambda: "test")


class Django(DbApi):
    has_blocks = True

    def __init__(self, app):
        self.app = app
        self._alias = "default" if app.engine == "mysql" else app.engine

    @property
    def connection(self):
        return connection if self._alias == "default" else connections[self._alias]

    def atomic(self):
        return transaction.atomic(self._alias)


def django_settings(apps):
    account = {name.upper(): value for name, value in mysql_account().items()}
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "OPTIONS": {"timeout": TIMEOUT}}
    postgres = urlsplit(postgres_url())
    return {
        "default": {
            "ENGINE": "django.db.backends.mysql",
            "NAME": apps["mysql"].database,
            "OPTIONS": {"charset": "utf8mb4"},
            **account,
        },
        "postgres": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": apps["postgres"].database,
            "HOST": postgres.hostname,
            "PORT": postgres.port,
            "USER": postgres.username,
            "PASSWORD": unquote(postgres.password or ""),
        },
        "sqlite": {**sqlite, "NAME": apps["sqlite"].database},
        "other": {**sqlite, "NAME": ":memory:"},
    }


class AsyncAlchemy:
    def __init__(self, scheme, open, app):
        self.app = app
        self._scheme = scheme
        self._open = open

    @asynccontextmanager
    async def connect(self):
        engine = create_async_engine(self.app.url(self._scheme), pool_size=1, max_overflow=0)
        try:
            async with self._open(engine) as connection:
                yield connection
        finally:
            await engine.dispose()


def connect(engine):
    return engine.connect()


ODD_SESSION = "-c DateStyle=SQL,DMY -c standard_conforming_strings=off -c TimeZone=Asia/Kathmandu"
CLIENTS = {
    "pymysql": ("mysql", partial(DbApi, pymysql.connect)),
    "pymysql-dict-matched": (
        "mysql",
        partial(
            DbApi,
            pymysql.connect,
            cursorclass=pymysql.cursors.SSDictCursor,
            client_flag=pymysql.constants.CLIENT.FOUND_ROWS,
            init_command="SET time_zone = '-05:00', sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
        ),
    ),
    "mysqlclient-dict": (
        "mysql",
        partial(DbApi, MySQLdb.connect, cursorclass=MySQLdb.cursors.DictCursor, charset="utf8mb4"),
    ),
    "connector": (
        "mysql",
        partial(DbApi, mysql.connector.connect, raise_on_warnings=True),
    ),
    "connector-pure-raw": (
        "mysql",
        partial(DbApi, mysql.connector.connect, use_pure=True, raw=True),
    ),
    "psycopg-dict-raw": (
        "postgres",
        partial(
            DbApi,
            psycopg.connect,
            row_factory=psycopg.rows.dict_row,
            cursor_factory=psycopg.RawCursor,
            options=ODD_SESSION,
        ),
    ),
    "psycopg-blocks": ("postgres", PsycopgBlocks),
    "psycopg-pgbouncer": ("postgres", partial(DbApi, through_pgbouncer, prepare_threshold=None)),
    "psycopg2-dict": (
        "postgres",
        partial(
            DbApi,
            psycopg2.connect,
            connection_factory=psycopg2.extras.RealDictConnection,
            options=ODD_SESSION,
        ),
    ),
    "sqlite3": ("sqlite", partial(DbApi, sqlite3.connect)),
    "sqlite3-factories": ("sqlite", partial(DbApi, sqlite_with_factories)),
    "sqlalchemy-connection": ("mysql", partial(Alchemy, "mysql+mysqlconnector", connect)),
    "sqlalchemy-session": ("mysql", partial(Alchemy, "mysql+pymysql", Session)),
    "sqlalchemy-scoped": ("mysql", partial(Alchemy, "mysql+mysqldb", scoped)),
    "sqlalchemy-psycopg": ("postgres", partial(Alchemy, "postgresql+psycopg", Session)),
    "sqlalchemy-psycopg2": ("postgres", partial(Alchemy, "postgresql+psycopg2", connect)),
    "sqlalchemy-sqlite": ("sqlite", partial(Alchemy, "sqlite", Session)),
    "django": ("mysql", Django),
    "django-postgres": ("postgres", Django),
    "django-sqlite": ("sqlite", Django),
}
ON_MYSQL = [name for name, (engine, _) in CLIENTS.items() if engine == "mysql"]
ON_POSTGRES = [name for name, (engine, _) in CLIENTS.items() if engine == "postgres"]
ASYNC_CLIENTS = {
    "aiomysql-session": ("mysql", partial(AsyncAlchemy, "mysql+aiomysql", AsyncSession)),
    "asyncmy-session": ("mysql", partial(AsyncAlchemy, "mysql+asyncmy", AsyncSession)),
    "asyncmy-connection": ("mysql", partial(AsyncAlchemy, "mysql+asyncmy", connect)),
    "asyncpg-session": ("postgres", partial(AsyncAlchemy, "postgresql+asyncpg", AsyncSession)),
    "psycopg-connection": ("postgres", partial(AsyncAlchemy, "postgresql+psycopg", connect)),
    "aiosqlite-session": ("sqlite", partial(AsyncAlchemy, "sqlite+aiosqlite", AsyncSession)),
}
ASYNC_ON_POSTGRES = [name for name, (engine, _) in ASYNC_CLIENTS.items() if engine == "postgres"]
