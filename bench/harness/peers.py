"""Drives another scheduler through its script in peers/.

The script's commands are `install`, which prints the product and its version; `prepare`, which
makes its tables or queue; `load COUNT FIRST_DUE SPACING`, in microseconds; and `work`, which prints
`ready` and then writes a sample for each run.
"""

from functools import cache
from pathlib import Path

import psutil

from .services import ROOT
from .trial import Trial, run


class Peer:
    def __init__(self, name: str, trial: Trial) -> None:
        self._trial = trial
        self._script = ROOT / "bench/peers" / name / "peer"
        assert trial.setup.peer_cache
        folder = trial.setup.peer_cache / name
        self.title = _install(self._script, folder)
        self._env = {
            "BENCH_CACHE": str(folder),
            "BENCH_DATABASE_URL": trial.create_database(trial.name),
            "BENCH_BROKER_URL": trial.setup.services["rabbitmq"].url,
            "BENCH_NAME": trial.name,
            "BENCH_SAMPLES": str(trial.samples.folder),
        }
        run([self._script, "prepare"], self._env)

    def load(self, count: int, due: int, spacing: int = 0) -> None:
        run([self._script, "load", count, due, spacing], self._env)

    def start(self) -> psutil.Process:
        return self._trial.start([self._script, "work"], self._env, ready="ready")


@cache
def _install(script: Path, folder: Path) -> str:
    """Installs the peer, and returns its name and version."""
    folder.mkdir(parents=True, exist_ok=True)
    return run([script, "install"], {"BENCH_CACHE": str(folder)}).splitlines()[-1]
