"""The database servers, behind one interface for the SQL in which their engines differ."""

from abc import ABC, abstractmethod
from typing import Any, Self
from urllib.parse import urlsplit

import psycopg
import pymysql

from .services import Service

ROWS_PER_INSERT = 100_000

Row = tuple[Any, ...]


class Database(ABC):
    """A server. Statements mark their arguments with `%s`."""

    # The product and its version.
    name: str
    # The column types of a numbered table's primary key, and of a reference to it.
    key_type: str
    reference_type: str

    def __init__(self, service: Service) -> None:
        self._url = urlsplit(service.url)
        self.process = service.process

    @abstractmethod
    def run(self, sql: str, *arguments: object) -> tuple[Row, ...]: ...

    @abstractmethod
    def use(self, name: str) -> Self:
        """Makes later statements find their tables in this database."""

    @abstractmethod
    def drop(self, name: str) -> None: ...

    @abstractmethod
    def time(self, micros: str) -> str:
        """Returns SQL for the time that is `micros`, an expression, after the epoch."""

    @abstractmethod
    def counters(self) -> dict[str, int]:
        """Returns running totals of the server's work, by their unit."""

    @abstractmethod
    def settle(self, table: str) -> None:
        """Does now what the server would do to a newly filled table at some time in a trial."""

    def url_of(self, name: str) -> str:
        return self._url._replace(path=f"/{name}").geturl()

    def value(self, sql: str, *arguments: object) -> Any:
        """Returns the last value of the first row."""
        return self.run(sql, *arguments)[0][-1]

    def insert_numbered(
        self, name: str, into: str, cells: str, numbers: range, *arguments: object
    ) -> None:
        """Inserts a row for each number, which `cells` refers to as `n`."""
        self.use(name)
        for first in numbers[::ROWS_PER_INSERT]:
            source = self._count_to(min(ROWS_PER_INSERT, numbers.stop - first))
            rows = f"SELECT {first} + i AS n FROM ({source}) AS numbers"
            self.run(
                f"INSERT INTO {into} SELECT {cells} FROM ({rows}) AS numbered "
                f"WHERE n < {numbers.stop} ORDER BY n",
                *arguments,
            )

    @abstractmethod
    def _count_to(self, count: int) -> str:
        """Returns SQL that selects at least `count` numbers from 0, as `i`."""


class MySql(Database):
    """MariaDB or MySQL."""

    key_type = "serial"
    reference_type = "bigint unsigned"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._connection = pymysql.connect(
            host=self._url.hostname,
            port=self._url.port or 3306,
            user=self._url.username,
            password=self._url.password or "",
            autocommit=True,
            # Rows are numbered from 0, even in an AUTO_INCREMENT column.
            init_command="SET time_zone = '+00:00', "
            "sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')",
        )
        version = self.value("SELECT VERSION()")
        self.name = f"{'MariaDB' if 'MariaDB' in version else 'MySQL'} {version.split('-')[0]}"

    def run(self, sql: str, *arguments: object) -> tuple[Row, ...]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, arguments or None)
            return cursor.fetchall()

    def use(self, name: str) -> Self:
        self.run(f"USE {name}")
        return self

    def drop(self, name: str) -> None:
        self.run(f"DROP DATABASE {name}")

    def time(self, micros: str) -> str:
        return f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {micros} MICROSECOND"

    def counters(self) -> dict[str, int]:
        return {"statements": int(self.value("SHOW GLOBAL STATUS LIKE 'Questions'"))}

    def settle(self, table: str) -> None:
        """InnoDB updates its statistics within seconds."""

    def _count_to(self, count: int) -> str:
        if count == 1:
            return "SELECT 0 AS i"
        return (
            "WITH digit (d) AS (SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 "
            "UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 "
            "UNION SELECT 9) SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS i "
            "FROM digit AS a, digit AS b, digit AS c, digit AS e, digit AS f"
        )


class Postgres(Database):
    key_type = reference_type = "bigint"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._connection = self.connect("postgres")
        self.name = f"PostgreSQL {self.value('SHOW server_version').split()[0]}"

    def connect(self, name: str) -> psycopg.Connection[Row]:
        # This cursor writes the arguments into the statement, as PyMySQL does.
        url = self.url_of(name)
        return psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor)

    def run(self, sql: str, *arguments: object) -> tuple[Row, ...]:
        cursor = self._connection.execute(sql, arguments or None)
        return tuple(cursor.fetchall()) if cursor.description else ()

    def use(self, name: str) -> Self:
        if name != self._connection.info.dbname:
            self._connection.close()
            self._connection = self.connect(name)
        return self

    def drop(self, name: str) -> None:
        # The sessions of a killed process may not have ended yet.
        self.use("postgres").run(f"DROP DATABASE {name} WITH (FORCE)")

    def time(self, micros: str) -> str:
        return f"TIMESTAMPTZ 'epoch' + ({micros}) * INTERVAL '1 microsecond'"

    def counters(self) -> dict[str, int]:
        # Only an extension counts statements, and it would slow them.
        return {"bytes of WAL": int(self.value("SELECT pg_current_wal_insert_lsn() - '0/0'"))}

    def settle(self, table: str) -> None:
        """Autovacuum comes once a minute, so it would change the plans of only some trials."""
        self.run(f"VACUUM ANALYZE {table}")

    def _count_to(self, count: int) -> str:
        return f"SELECT generate_series(0, {count - 1}::bigint) AS i"
