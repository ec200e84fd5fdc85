"""The locks by which a server finds an attempt's transactions."""

from contextlib import closing

CONNECTION_ID = {"mysql": "SELECT CONNECTION_ID()", "postgres": "SELECT pg_backend_pid()"}
# Tells how many of them the connection had.
LOCKS = {
    "mysql": "SELECT RELEASE_ALL_LOCKS()",
    "postgres": (
        "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    ),
    "sqlite": "SELECT 0",
}
WITH_THE_SAME_LOCK = """
WITH held AS MATERIALIZED (SELECT * FROM pg_locks WHERE locktype = 'advisory')
SELECT other.pid FROM held AS own JOIN held AS other USING (database, classid, objid, objsubid)
WHERE own.pid = pg_backend_pid() AND other.pid <> own.pid
"""


def identity(engine):
    """Returns a query whose value changes with the connection, and if that has a lock."""
    return f"SELECT ({CONNECTION_ID.get(engine, 'SELECT 1')}) + ({LOCKS[engine]})"


def holders(app, run):
    """Returns the ids of the connections that a server would end."""
    begin, end = run._marks.open.begin_and_end(app.engine)
    if app.engine == "postgres":
        with closing(app.connect()) as connection, connection.transaction():
            connection.execute(begin[0].replace("?", "%s"), begin[1])
            return [id for (id,) in connection.execute(WITH_THE_SAME_LOCK)]
    sql, parameters = end
    query = sql.replace("DO", "SELECT").replace("RELEASE_LOCK", "IS_USED_LOCK")
    return [id for id in app.sql(query.replace("?", str(parameters[0])))[0] if id]


def holder(app, run):
    [id] = holders(app, run) or [None]
    return id
