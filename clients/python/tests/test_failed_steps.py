"""What becomes of a handler's earlier writes when a step's work fails."""

from contextlib import closing, suppress

import pytest
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session
from support.clients import CLIENTS, Alchemy, Effect, insert

LOST = "step `fails`: its failure rolled back the writes before it"
WITHOUT_BLOCKS = [name for name in CLIENTS if "django" not in name and "blocks" not in name]


def fail(run, client, work):
    def failing(key):
        work()
        raise ZeroDivisionError

    with suppress(ZeroDivisionError):
        run.step("fails", failing, connection=client.connection)


def test_only_the_works_writes_are_rolled_back(client):
    def handler(run):
        client.execute(insert("before"))
        fail(run, client, lambda: client.execute(insert("undone")))
        with run.transaction(client.connection):
            client.execute(insert("later"))

    client.app.succeed(handler)
    assert client.app.ids() == ["before", "later"]


def test_only_an_async_works_writes_are_rolled_back(async_client):
    async def handler(run):
        async def failing(key):
            await connection.execute(text(insert("undone")))
            raise ZeroDivisionError

        async with async_client.connect() as connection:
            await connection.execute(text(insert("before")))
            with suppress(ZeroDivisionError):
                await run.astep("fails", failing, connection=connection)
            await run.astep("next", lambda key: None, connection=connection)

    async_client.app.succeed(handler)
    assert async_client.app.ids() == ["before"]


@pytest.mark.parametrize(
    ("engine", "scheme"),
    [("mysql", "mysql+pymysql"), ("postgres", "postgresql+psycopg"), ("sqlite", "sqlite")],
)
def test_a_session_keeps_its_earlier_objects_if_the_works_cannot_be_flushed(
    request, engine, scheme
):
    app = request.getfixturevalue(engine)
    app.sql(insert("taken"))

    def handler(run):
        with closing(Alchemy(scheme, Session, app)) as client:
            session = client.connection
            session.add(Effect(id="before"))
            objects = [Effect(id="undone"), Effect(id="taken")]
            with pytest.raises(IntegrityError):
                run.step("fails", lambda key: session.add_all(objects), connection=session)
            run.step("next", lambda key: session.add(Effect(id="next")), connection=session)

    app.succeed(handler)
    assert app.ids() == ["before", "next", "taken"]


@pytest.mark.parametrize("client", WITHOUT_BLOCKS, indirect=True)
def test_an_attempt_that_has_lost_its_earlier_writes_cannot_succeed(client):
    def handler(run):
        client.execute(insert("before"))
        fail(run, client, client.connection.rollback)
        with pytest.raises(RuntimeError, match=LOST):
            run.step("next", lambda key: None)
        with pytest.raises(RuntimeError, match=LOST), run.transaction(client.connection):
            pass

    ended = client.app.run(handler)
    assert (ended.outcome, LOST in ended.error, client.app.ids()) == ("failed", True, [])


@pytest.mark.parametrize("client", WITHOUT_BLOCKS, indirect=True)
def test_a_handler_with_no_earlier_writes_goes_on_whatever_the_work_did(client):
    def handler(run):
        client.execute(insert("committed"))
        client.connection.commit()
        fail(run, client, client.connection.rollback)
        run.step("next", lambda key: None)

    client.app.succeed(handler)
