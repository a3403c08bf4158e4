import json
import subprocess
import sys
from dataclasses import dataclass

import polars as pl
import pytest

from scoresweep_cli.main import run


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        """Standard output under `--format json`."""
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `cli("evaluate", path, ...)` in this process, in an empty folder, at 80 columns."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("SCORESWEEP_DEBUG", raising=False)

    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return call


@pytest.fixture
def start(tmp_path):
    """Starts the real program, after the Python code in `prelude`, and never leaves it running."""
    started = []

    def call(*arguments, prelude="", **popen):
        program = f"{prelude}\nfrom scoresweep_cli.main import main\nmain()"
        settings = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen
        command = [sys.executable, "-c", program, *map(str, arguments)]
        started.append(subprocess.Popen(command, **settings))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def scores(tmp_path):
    """Arguments that name a small file whose AUC is 5/8."""
    rows = {"y": [1, 0, 1, 0], "s": [0.8, 0.8, 0.4, 0.1], "g": ["a", "a", "b", "b"]}
    pl.DataFrame(rows).write_parquet(tmp_path / "scores.parquet")
    return ["scores.parquet", "--label", "y", "--score", "s"]
