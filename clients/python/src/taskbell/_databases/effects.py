"""What a MySQL statement does to the open transaction, judging by its text."""

import re
from enum import Enum, auto


class Effect(Enum):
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
    BEGIN = auto()
    # Also by DDL, or by turning autocommit on.
    COMMIT = auto()
    ROLLBACK = auto()
    # The session ends or is reset, which also releases its named locks.
    CLOSE = auto()


# Spaces, brackets and comments, but not those that MySQL executes.
_LEADING = re.compile(r"(?:[\s(]|/\*(?!M?!).*?\*/|(?:--\s|#)[^\n]*)*", re.DOTALL)
# The first match counts.
_PATTERNS = [
    (Effect.NONE, r"$"),
    (Effect.CLOSE, r"QUIT$"),
    (Effect.CALL, r"CALL\b"),
    (Effect.SAVEPOINT, r"SAVEPOINT\b"),
    (Effect.LEAVE_SAVEPOINT, r"(RELEASE|ROLLBACK\s+(WORK\s+)?TO)\b"),
    (Effect.BEGIN, r"(BEGIN(?!\s+NOT)|START\s+TRANSACTION|COMMIT\s+(WORK\s+)?AND\s+CHAIN)\b"),
    (Effect.ROLLBACK, r"ROLLBACK\b"),
    (Effect.COMMIT, r"COMMIT\b|SET\s+(SESSION\s+|@@(SESSION\.)?)?autocommit\s*=\s*(1|ON|TRUE)\b"),
    (Effect.COMMIT, r"(CREATE|DROP)\b(?!\s+(OR\s+REPLACE\s+)?TEMPORARY)"),
    (
        Effect.COMMIT,
        r"(ALTER|TRUNCATE|RENAME|ANALYZE\s+TABLE|OPTIMIZE|REPAIR|FLUSH|GRANT|REVOKE)\b",
    ),
    (Effect.COMMIT, r"(UN)?LOCK\s+TABLES?\b"),
    (Effect.WRITE, r"(SELECT|SET|DO|WITH)\b.*\b(FOR\s+(UPDATE|SHARE)|LOCK\s+IN)\b"),
    (Effect.WRITE, r"SET\s+STATEMENT\b|WITH\b.*\b(UPDATE|DELETE)\b"),
    (Effect.READ, r"(SELECT|SET|DO|WITH|SHOW|USE|EXPLAIN|DESC|DESCRIBE)\b"),
]
_COMPILED = [(effect, re.compile(text, re.IGNORECASE | re.DOTALL)) for effect, text in _PATTERNS]


def effect_of(sql: str) -> Effect:
    start = leading.end() if (leading := _LEADING.match(sql)) else 0
    matches = (effect for effect, pattern in _COMPILED if pattern.match(sql, start))
    return next(matches, Effect.WRITE)
