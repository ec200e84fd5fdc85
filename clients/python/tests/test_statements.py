"""Telling from a statement's text what it does to the transaction."""

import pytest

from taskbell._databases.statements import Kind, kind_of

STATEMENTS = {
    Kind.READ: [
        "/* app=shop */ SELECT 1",
        "-- why\n# and how\n(select last_update FROM a)",
        "WITH a AS (SELECT 1) SELECT * FROM a",
        "EXPLAIN UPDATE a SET b = 1",
        "SET autocommit = 0",
    ],
    Kind.WRITE: [
        "/* app=shop */ insert INTO a VALUES ('commit')",
        "SELECT a\nFROM b FOR\nUPDATE",
        "SELECT a FROM b LOCK IN SHARE MODE",
        "WITH a AS (SELECT 1) DELETE FROM b",
        "SET STATEMENT max_statement_time = 1 FOR INSERT INTO a VALUES (1)",
        "CREATE TEMPORARY TABLE a SELECT * FROM b",
        "/*!40000 DELETE FROM a */",
        "BEGIN NOT ATOMIC DELETE FROM a; END",
    ],
    Kind.BEGIN: ["begin;", "START TRANSACTION READ WRITE", "COMMIT AND CHAIN"],
    Kind.COMMIT: [
        "/* a */ COMMIT /* b */",
        "COMMIT AND NO CHAIN",
        "SET SESSION autocommit=1",
        "SET @@session.autocommit = ON",
        "TRUNCATE a",
        "CREATE TABLE IF NOT EXISTS a (b int)",
    ],
    Kind.ROLLBACK: ["rollback work"],
    Kind.LEAVE_SAVEPOINT: ["ROLLBACK TO SAVEPOINT a", "RELEASE SAVEPOINT a"],
}
ON_POSTGRES = {
    Kind.READ: [
        "--why\nSELECT 1",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
        "SET TRANSACTION READ ONLY",
        "LOCK TABLE a",
        "SELECT count(*) FROM a",
        "SELECT pg_catalog.version()",
    ],
    Kind.CALL: ["SELECT bank.transfer(1, 2)", "SELECT * FROM transfer(1, 2)"],
    Kind.WRITE: [
        "SELECT a FROM b FOR NO KEY UPDATE",
        "WITH a AS (INSERT INTO b VALUES (1) RETURNING *) SELECT * FROM a",
        "TRUNCATE a",
        "CREATE TABLE a (b int)",
    ],
    Kind.BEGIN: ["COMMIT AND CHAIN", "ROLLBACK WORK AND CHAIN"],
    Kind.COMMIT: ["end", "COMMIT AND NO CHAIN"],
    Kind.ROLLBACK: ["abort", "ROLLBACK TRANSACTION"],
    Kind.LEAVE_SAVEPOINT: ["ROLLBACK TRANSACTION TO a", "RELEASE a"],
}


@pytest.mark.parametrize("kind", STATEMENTS)
def test_kind_of(kind):
    assert [sql for sql in STATEMENTS[kind] if kind_of(sql, "mysql") is not kind] == []


@pytest.mark.parametrize("kind", ON_POSTGRES)
def test_kind_of_on_postgres(kind):
    assert [sql for sql in ON_POSTGRES[kind] if kind_of(sql, "postgres") is not kind] == []
