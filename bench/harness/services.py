"""Starts services through `scripts/stack`, with their default durability settings."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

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
