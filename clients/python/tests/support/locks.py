"""The named locks by which a server finds an attempt's transactions."""


def holders(app, run):
    """Returns the ids of the connections that a server would end."""
    _, (sql, parameters) = run._marks.open.begin_and_end()
    query = sql.replace("DO", "SELECT").replace("RELEASE_LOCK", "IS_USED_LOCK")
    return [id for id in app.sql(query.replace("?", str(parameters[0])))[0] if id]


def holder(app, run):
    [id] = holders(app, run) or [None]
    return id
