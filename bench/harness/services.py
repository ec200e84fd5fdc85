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
            init_command="SET time_zone = '+00:00'",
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

    def statements(self) -> int:
        """Returns how many statements the server has received since it started."""
        return int(self.value("SHOW GLOBAL STATUS LIKE 'Questions'"))
