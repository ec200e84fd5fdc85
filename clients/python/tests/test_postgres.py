"""What is particular to PostgreSQL's text and schemas, and to its drivers."""

import asyncio
import secrets
from contextlib import closing, suppress

import psycopg
import psycopg2
import pytest
from sqlalchemy.orm import Session
from support.apps import TIMEOUT, postgres_connection, postgres_url
from support.clients import Alchemy, DbApi, PsycopgBlocks, insert, through_pgbouncer
from support.locks import LOCKS, holder

import taskbell
from taskbell import GiveUp, TaskFailed, Worker, WrongDatabase

NUL = "a\0b"


def old_psycopg2(url):
    """Returns a connection like one that was opened before the worker existed."""
    return psycopg2.extensions.connection(url)


def test_a_nul_is_kept_in_json_and_replaced_in_text(postgres):
    def handler(run):
        run.log(NUL)
        assert (run.data, run.context) == ({NUL: NUL}, {"a": NUL})
        with closing(postgres.connect()) as connection:
            assert run.step("own", lambda key: NUL, connection=connection) == NUL
            assert run.step("server", lambda key: NUL) == NUL
            if run.attempt == 1:
                run.checkpoint(NUL)
                taskbell.signal(connection, run.task_id, "bank", NUL)
                raise ValueError(NUL)
            run.set_result([run.last_checkpoint, run.wait_for_signal("bank", "1h")])
            with run.transaction(connection):
                pass

    def give_up(run):
        raise GiveUp(NUL)

    options = {"max_attempts": 2, "backoff": 0, "description": NUL, "mutex": "m", "ordered": True}
    id = postgres.start(handler, {NUL: NUL}, context={"a": NUL}, **options)
    with closing(postgres.connect()) as connection:
        assert taskbell.wait_for_result(connection, id, TIMEOUT) == [NUL, NUL]
        with pytest.raises(TaskFailed, match="failed: a\ufffdb"):
            taskbell.wait_for_result(connection, postgres.start(give_up), TIMEOUT)
    first = postgres.history(id)[0]
    assert first.error == "ValueError: a\ufffdb"
    assert "Z a\ufffdb\n" in first.output


def test_tables_outside_the_search_path_can_be_marked_but_not_scheduled_in(postgres):
    def handler(run):
        with postgres_connection(postgres.database, options="-c search_path=public") as connection:
            connection.execute("INSERT INTO jobs.effect VALUES ('a')")
            assert holder(postgres, run)
            for call in (taskbell.schedule, taskbell.signal):
                with pytest.raises(WrongDatabase, match="search_path"):
                    call(connection, "a", "b")
            run.complete(connection)

    postgres.succeed(handler)
    assert postgres.ids() == ["a"]


def test_no_statement_is_prepared(postgres):
    def handler(run):
        for client in (direct, session):
            for _ in range(2):
                taskbell.schedule(client.connection, "mail", after="1h")
                run.step(secrets.token_hex(4), lambda key: None, connection=client.connection)
        for driver in (direct.connection, session.connection.connection().connection):
            # SQLAlchemy's own savepoints follow the app's setting.
            query = "SELECT statement FROM pg_prepared_statements WHERE statement !~ 'sa_savepoint'"
            assert driver.execute(query, prepare=False).fetchall() == []
            assert driver.prepare_threshold == 0

    direct = DbApi(psycopg.connect, postgres, prepare_threshold=0)
    session = Alchemy("postgresql+psycopg", Session, postgres)
    session.connection.connection().connection.driver_connection.prepare_threshold = 0
    with closing(direct), closing(session):
        postgres.succeed(handler)


def test_connections_with_default_settings_share_pgbouncers_sessions(postgres):
    url = postgres_url(postgres.database)
    with through_pgbouncer(url) as first, through_pgbouncer(url) as second:
        for connection in [first, second] * 8:
            taskbell.schedule(connection, "mail", after="1h")
            taskbell.commit(connection)
    assert len(postgres.ids("Task")) == 16


def test_a_pipeline_gives_results_and_takes_marks(postgres):
    def handler(run):
        with postgres_connection(postgres.database) as connection, connection.pipeline():
            connection.execute(insert("a"))
            saved = [taskbell.schedule(connection, "mail", id="a", after="1h") for _ in range(2)]
            assert [each.created for each in saved] == [True, False]
            assert [taskbell.pause(connection, id) for id in "ab"] == [True, False]
            run.complete(connection)

    postgres.succeed(handler)
    assert postgres.ids() == ["a"]


def test_psycopgs_blocks_nest_in_the_runs_but_not_around_it(postgres):
    def handler(run):
        connection = client.connection
        with connection.transaction():
            with pytest.raises(GiveUp, match="transaction block"):
                run.step("a", lambda key: None, connection=connection)
            with pytest.raises(RuntimeError, match="in place of"), run.transaction(connection):
                pass
        with run.transaction(connection):
            with suppress(psycopg.IntegrityError), connection.transaction():
                client.execute(f"{insert('undone')}, ('undone')")
            with connection.transaction():
                client.execute(insert("a"))
            assert holder(postgres, run)
        assert connection.autocommit

    with closing(PsycopgBlocks(postgres)) as client:
        postgres.succeed(handler)
    assert postgres.ids() == ["a"]


def test_the_lock_outlasts_an_inner_block_that_made_the_first_write(postgres):
    def handler(run):
        with client.atomic():
            with client.atomic():
                client.execute(insert("undone"))
                raise psycopg.Rollback
            assert holder(postgres, run)

    with closing(PsycopgBlocks(postgres)) as client:
        postgres.succeed(handler)


@pytest.mark.parametrize("connect", [psycopg.connect, psycopg2.connect, old_psycopg2])
def test_autocommit_needs_a_block_or_a_begin(postgres, connect):
    def handler(run):
        connection = client.connection
        connection.autocommit = True
        with pytest.raises(RuntimeError, match="autocommit"):
            run.complete(connection)
        with pytest.raises((RuntimeError, GiveUp), match="ended"), run.transaction(connection):
            assert holder(postgres, run)
            connection.rollback()
            client.execute(insert("undone"))
        client.execute(insert("alone"))
        assert (holder(postgres, run), postgres.ids()) == (None, ["alone"])
        client.execute("BEGIN")
        client.execute(insert("a"))
        run.complete(connection)
        taskbell.commit(connection)

    with closing(DbApi(connect, postgres)) as client:
        postgres.succeed(handler)
    assert postgres.ids() == ["a", "alone"]


def test_psycopg2_keeps_its_session_settings_and_its_own_block(postgres):
    def handler(run):
        connection = client.connection
        connection.set_session(isolation_level="SERIALIZABLE", autocommit=True)
        with suppress(ZeroDivisionError), run.transaction(connection):
            raise ZeroDivisionError
        assert client.scalar("SELECT current_setting('transaction_isolation') = 'serializable'")
        with connection:
            client.execute(insert("a"))
            assert holder(postgres, run)

    with closing(DbApi(psycopg2.connect, postgres)) as client:
        postgres.succeed(handler)
    assert postgres.ids() == ["a"]


def test_a_commit_that_psycopg2_lets_through_is_not_retried(postgres):
    def handler(run):
        with run.transaction(client.connection), client.connection:
            client.execute(insert("early"))

    with closing(DbApi(old_psycopg2, postgres)) as client:
        assert postgres.run(handler).outcome == "gave_up"


@pytest.mark.parametrize("send", ["composed", "many", "copy"])
def test_each_way_to_write_is_found(postgres, send):
    def handler(run):
        with postgres_connection(postgres.database) as connection:
            cursor = connection.cursor()
            if send == "composed":
                cursor.execute(query=psycopg.sql.SQL("INSERT INTO effect VALUES ({})").format("a"))
            elif send == "many":
                cursor.executemany("INSERT INTO effect VALUES (%s)", [["a"]])
            else:
                with cursor.copy("COPY effect FROM STDIN") as copy:
                    copy.write_row(["a"])
            assert holder(postgres, run)

    postgres.succeed(handler)
    assert postgres.ids() == ["a"]


@pytest.mark.parametrize("engine", ["mysql", "postgres"])
def test_a_database_that_is_not_the_apps_gets_no_lock(request, apps, engine):
    def handler(run):
        database = apps["postgres"].database if engine == "mysql" else None
        with closing(postgres_connection(database)) as connection:
            connection.execute("CREATE TEMPORARY TABLE other (id int)")
            assert connection.execute(LOCKS["postgres"]).fetchall() == [(0,)]

    request.getfixturevalue(engine).succeed(handler)


def test_the_kit_needs_no_tables(taskbell_kit):
    worker = Worker()

    @worker.handler("job")
    def handler(run):
        with run.transaction(connection):
            connection.execute("CREATE TEMPORARY TABLE kept (id int)")

    with postgres_connection() as connection:
        assert taskbell_kit.run(worker, "job").completed
        connection.rollback()
        connection.execute("SELECT * FROM kept")


def test_an_async_driver_is_refused_with_the_remedy():
    async def main():
        async with await psycopg.AsyncConnection.connect(postgres_url()) as connection:
            taskbell.schedule(connection, "mail")

    with pytest.raises(TypeError, match="through SQLAlchemy"):
        asyncio.run(main())
