"""What a handler can find on a thread that an earlier one has used."""

import contextvars
import threading

import pytest
import sqlalchemy
from sqlalchemy.orm import scoped_session, sessionmaker
from support.apps import wait_for

tenant = contextvars.ContextVar("tenant", default=None)


def test_a_reused_thread_has_a_new_context(sqlite):
    seen = []

    def handler(run):
        seen.append((threading.current_thread(), tenant.get()))
        tenant.set("earlier")

    def has_reused_a_thread():
        sqlite.succeed(handler)
        return len({thread for thread, _ in seen}) < len(seen)

    wait_for(has_reused_a_thread)
    assert {value for _, value in seen} == {None}


@pytest.mark.parametrize("ending", ["fails", "leaves its session open"])
def test_a_thread_that_may_hold_unfinished_work_ends(sqlite, ending):
    engine = sqlalchemy.create_engine(sqlite.url("sqlite"))
    session, threads = scoped_session(sessionmaker(engine)), []

    def handler(run):
        threads.append(threading.current_thread())
        if ending == "fails":
            raise ValueError
        session.execute(sqlalchemy.text("SELECT 1"))

    sqlite.run(handler)
    # An idle thread would wait for longer than this.
    threads[0].join(5)
    assert not threads[0].is_alive()
    engine.dispose()
