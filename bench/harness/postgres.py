"""Starts a private PostgreSQL, with its default durability settings, for DBOS."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .waiting import TrialError


@contextmanager
def postgres(port: int) -> Iterator[str]:
    """Yields the URL of an empty database."""
    debian = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    pg_ctl = shutil.which("pg_ctl") or debian
    if pg_ctl is None:
        raise TrialError("DBOS needs PostgreSQL; install it, or pass --no-peers")
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="taskbell-postgres.") as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments: str) -> None:
            command = [str(pg_ctl), "--silent", f"--pgdata={folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder)

        control("init", "-o", "--auth=trust --username=bench --encoding=UTF8 --no-locale")
        control("start", f"--log={folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "--mode=immediate")
