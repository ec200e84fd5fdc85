"""Starts services through `scripts/stack`, with their default durability settings."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import pymysql

ROOT = Path(__file__).resolve().parents[2]
ROWS_PER_INSERT = 100_000
# Selects the numbers from 0 to 99,999.
NUMBERS = (
    "WITH digit (d) AS (SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 "
    "UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9) "
    "SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS i "
    "FROM digit AS a, digit AS b, digit AS c, digit AS e, digit AS f"
)


@dataclass(frozen=True)
class Service:
    url: str
    process: psutil.Process


@contextmanager
def stack(folder: Path, *arguments: str) -> Iterator[dict[str, Service]]:
    """Brings up the stack in `folder`, and removes it afterwards unless it was there before."""
    script = ["env", "-u", "TASKBELL_STACK_THROWAWAY", f"TASKBELL_STACK_DIR={folder}"]
    script.append(str(ROOT / "scripts/stack"))
    with ExitStack() as cleanup:
        if not folder.exists():
            cleanup.callback(subprocess.run, [*script, "down"])
            subprocess.run([*script, "up", *arguments], check=True, stdout=subprocess.DEVNULL)
        words = shlex.split(subprocess.check_output([*script, "env"], text=True))
        services = {}
        for variable, url in (word.split("=", 1) for word in words if word != "export"):
            name = variable.split("_")[2].lower().replace("broker", "rabbitmq")
            pid = int((folder / name / "pid").read_text().split()[0])
            services[name] = Service(url, psutil.Process(pid))
        yield services


class Database:
    """A MariaDB or MySQL server."""

    def __init__(self, service: Service) -> None:
        self.url = service.url
        self.process = service.process
        url = urlsplit(service.url)
        self._connection = pymysql.connect(
            host=url.hostname,
            port=url.port or 3306,
            user=url.username,
            password=url.password or "",
            autocommit=True,
            # Rows are numbered from 0, even in an AUTO_INCREMENT column.
            init_command="SET time_zone = '+00:00', "
            "sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')",
        )
        version = self.value("SELECT VERSION()")
        self.name = f"{'MariaDB' if 'MariaDB' in version else 'MySQL'} {version.split('-')[0]}"

    def run(self, sql: str, *arguments: object) -> tuple[tuple[Any, ...], ...]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, arguments or None)
            return cursor.fetchall()

    def value(self, sql: str, *arguments: object) -> Any:
        """Returns the last value of the first row."""
        return self.run(sql, *arguments)[0][-1]

    def insert_numbered(
        self, schema: str, into: str, cells: str, numbers: range, *arguments: object
    ) -> None:
        """Inserts a row for each number, which `cells` refers to as `n`."""
        self.run(f"USE {schema}")
        for first in numbers[::ROWS_PER_INSERT]:
            source = "SELECT 0 AS i" if len(numbers) == 1 else NUMBERS
            rows = f"SELECT {first} + i AS n FROM ({source}) AS numbers"
            self.run(
                f"INSERT INTO {into} SELECT {cells} FROM ({rows}) AS numbered "
                f"WHERE n < {numbers.stop} ORDER BY n",
                *arguments,
            )

    def statements(self) -> int:
        """Returns how many statements the server has received since it started."""
        return int(self.value("SHOW GLOBAL STATUS LIKE 'Questions'"))
