"""Builds and starts the Java programs. Taskbell's and the peers' are treated alike."""

import shutil
from urllib.parse import urlsplit

from .services import ROOT
from .trial import Command, Setup, run

# The serial collector and the quick compiler leave the most CPU to the database.
FLAGS = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


def command(setup: Setup, module: str, main: str) -> Command:
    """Returns the command for a class in a module of bench/pom.xml, which it builds once."""
    folder = setup.binaries / module
    if not folder.exists():
        run([ROOT / "scripts/lib/bench-java.sh", module], {})
        for part in ("classes", "lib"):
            shutil.copytree(ROOT / "bench" / module / "target" / part, folder / part)
    return ["java", *FLAGS, "-cp", f"{folder}/classes:{folder}/lib/*", main]


def jdbc_url(database_url: str) -> str:
    url = urlsplit(database_url)
    options = [
        f"user={url.username}",
        f"password={url.password or ''}",
        # MySQL 8 needs its public key to take a password without TLS.
        "allowPublicKeyRetrieval=true",
        # The driver then caches prepared statements, so the server parses each only once.
        "useServerPrepStmts=true",
    ]
    return f"jdbc:mariadb://{url.hostname}:{url.port}{url.path}?{'&'.join(options)}"
