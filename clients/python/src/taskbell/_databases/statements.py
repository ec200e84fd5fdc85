"""What a statement does to the open transaction, judging by its text."""

import re
from enum import Enum, auto


class Kind(Enum):
    # A call of the driver that sends no statement.
    NONE = auto()
    READ = auto()
    # It may take row locks.
    WRITE = auto()
    # A procedure may write, and may commit.
    CALL = auto()
    SAVEPOINT = auto()
    # It releases a savepoint or rolls back to one, which also removes the later ones.
    LEAVE_SAVEPOINT = auto()
    # It ends any open transaction, and starts another.
    BEGIN = auto()
    # On MySQL also by DDL, or by turning autocommit on.
    COMMIT = auto()
    ROLLBACK = auto()
    # The session ends or is reset, which also releases its named locks.
    CLOSE = auto()


# Spaces, brackets and comments, but not those that MySQL executes.
_LEADING = {
    "mysql": re.compile(r"(?:[\s(]|/\*(?!M?!).*?\*/|(?:--\s|#)[^\n]*)*", re.DOTALL),
    "postgres": re.compile(r"(?:[\s(]|/\*.*?\*/|--[^\n]*)*", re.DOTALL),
}
# The first match counts.
_MYSQL = [
    (Kind.NONE, r"$"),
    (Kind.CLOSE, r"QUIT$"),
    (Kind.CALL, r"CALL\b"),
    (Kind.SAVEPOINT, r"SAVEPOINT\b"),
    (Kind.LEAVE_SAVEPOINT, r"(RELEASE|ROLLBACK\s+(WORK\s+)?TO)\b"),
    (Kind.BEGIN, r"(BEGIN(?!\s+NOT)|START\s+TRANSACTION|COMMIT\s+(WORK\s+)?AND\s+CHAIN)\b"),
    (Kind.ROLLBACK, r"ROLLBACK\b"),
    (Kind.COMMIT, r"COMMIT\b|SET\s+(SESSION\s+|@@(SESSION\.)?)?autocommit\s*=\s*(1|ON|TRUE)\b"),
    (Kind.COMMIT, r"(CREATE|DROP)\b(?!\s+(OR\s+REPLACE\s+)?TEMPORARY)"),
    (
        Kind.COMMIT,
        r"(ALTER|TRUNCATE|RENAME|ANALYZE\s+TABLE|OPTIMIZE|REPAIR|FLUSH|GRANT|REVOKE)\b",
    ),
    (Kind.COMMIT, r"(UN)?LOCK\s+TABLES?\b"),
    (Kind.WRITE, r"(SELECT|SET|DO|WITH)\b.*\b(FOR\s+(UPDATE|SHARE)|LOCK\s+IN)\b"),
    (Kind.WRITE, r"SET\s+STATEMENT\b|WITH\b.*\b(UPDATE|DELETE)\b"),
    (Kind.READ, r"(SELECT|SET|DO|WITH|SHOW|USE|EXPLAIN|DESC|DESCRIBE)\b"),
]
_BUILT_IN = r"pg_|current_|(now|version|set_config)\b"
_POSTGRES = [
    (Kind.NONE, r"$"),
    (Kind.SAVEPOINT, r"SAVEPOINT\b"),
    (Kind.LEAVE_SAVEPOINT, r"(RELEASE|ROLLBACK\s+((WORK|TRANSACTION)\s+)?TO)\b"),
    (Kind.BEGIN, r"(COMMIT|END|ROLLBACK|ABORT)\s+((WORK|TRANSACTION)\s+)?AND\s+CHAIN\b"),
    (Kind.ROLLBACK, r"(ROLLBACK|ABORT)\b"),
    (Kind.COMMIT, r"(COMMIT|END|PREPARE\s+TRANSACTION)\b"),
    (Kind.WRITE, r"(SELECT|WITH|DECLARE)\b.*\bFOR\s+(NO\s+)?(KEY\s+)?(UPDATE|SHARE)\b"),
    (Kind.WRITE, r"WITH\b.*\b(INSERT|UPDATE|DELETE|MERGE)\b"),
    # A query that only calls one of the app's functions usually does so for its writes.
    (Kind.CALL, rf"SELECT\s+(\*\s+FROM\s+)?(?!{_BUILT_IN})[\w.\"]+\s*\((?!.*\bFROM\b)"),
    (Kind.READ, r"(SELECT|WITH|VALUES|TABLE|SHOW|EXPLAIN|DECLARE|FETCH|MOVE|CLOSE)\b"),
    # A query before one of these would fix the isolation level and the snapshot too early.
    (Kind.READ, r"(BEGIN|START|SET|RESET|LOCK)\b"),
]
_COMPILED = {
    engine: [(kind, re.compile(text, re.IGNORECASE | re.DOTALL)) for kind, text in patterns]
    for engine, patterns in [("mysql", _MYSQL), ("postgres", _POSTGRES)]
}


def kind_of(sql: str, engine: str) -> Kind:
    start = leading.end() if (leading := _LEADING[engine].match(sql)) else 0
    matches = (kind for kind, pattern in _COMPILED[engine] if pattern.match(sql, start))
    return next(matches, Kind.WRITE)
