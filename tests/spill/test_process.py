"""The limit holds for real processes, and nothing stays on disk however they end."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scoresweep as ss
from harness import SCORESWEEP, predictions, run_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory accounts")

PART_ROWS, PARTS = 1_000_000, 20  # in memory, the command takes over 600 MB for these
LIMIT = 500_000_000


@pytest.fixture(scope="module")
def part():
    labels, scores = predictions(PART_ROWS)
    random = np.random.default_rng(1)
    cohorts = pl.Series(["north", "south", "east"]).gather(random.integers(3, size=PART_ROWS))
    tied = np.where(scores < 0.6, 0.25, scores)
    return pl.DataFrame({"y": labels, "s": scores, "tied": tied, "g": cohorts})


@pytest.fixture(scope="module")
def folder(part, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    part.write_parquet(folder / "0.parquet", compression="lz4")
    for number in range(1, PARTS):
        os.link(folder / "0.parquet", folder / f"{number}.parquet")
    return folder


def command(verb, data, *more, score="s", limit=LIMIT):
    words = [verb, data, "--label", "y", "--score", score, "--memory-limit", limit, *more]
    return [SCORESWEEP, *map(str, words)]


def within_limit(words, limit=LIMIT):
    peaks = []
    output = run_process(*words, peaks=peaks)
    assert peaks[0] <= limit
    return output


@pytest.mark.parametrize("score", ["s", "tied"])
def test_evaluate_on_64_cores(folder, part, score, monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", "64")
    flags = ["--by", "g", "--threads", 64, "--format", "json"]
    result = pl.DataFrame(
        json.loads(within_limit(command("evaluate", folder, *flags, score=score)))
    )
    expected = ss.evaluate(part, label="y", score=score, by="g")
    assert result["n"].equals(expected["n"] * PARTS)
    np.testing.assert_allclose(result["roc_auc"], expected["roc_auc"], rtol=1e-12)


def test_curve_streams_to_a_file(folder, part, tmp_path):
    within_limit(command("curve", folder, "-o", tmp_path / "curve.parquet", limit="600MB"), 6e8)
    curve = pl.read_parquet(tmp_path / "curve.parquet")
    assert curve["threshold"].equals(part["s"].unique().sort(descending=True), check_names=False)
    assert curve["tp"][-1] == part["y"].sum() * PARTS


def test_a_million_cohorts(part, tmp_path):
    rows = pl.concat([part.with_columns(g=pl.int_range(PART_ROWS).shuffle(n)) for n in range(6)])
    rows.write_parquet(tmp_path / "rows.parquet", compression="lz4")
    flags = ["--by", "g", "-o", tmp_path / "out.parquet"]
    within_limit(command("evaluate", tmp_path / "rows.parquet", *flags, limit="1GB"), 1e9)
    assert pl.read_parquet(tmp_path / "out.parquet")["n"].to_list() == [len(rows)] + [6] * PART_ROWS


def test_library_call_adds_no_more_than_the_limit(folder):
    script = f"""
import polars as pl, scoresweep as ss
def status(name):
    return 1024 * int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
frame, evaluate = pl.read_parquet({str(folder)!r}, columns=["y", "s", "g"]), ss.evaluate
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
evaluate(frame, label="y", score="s", by="g", memory_limit="250MB", threads=64)
print(status("VmHWM") - before)
"""
    assert int(run_process(sys.executable, "-c", script)) <= 250_000_000


def test_limit_below_what_the_program_itself_takes(folder):
    ended = subprocess.run(
        command("evaluate", folder, limit="150MB"), capture_output=True, text=True
    )
    assert ended.returncode == 2
    assert "needs about" in ended.stderr


def test_full_disk(folder, tmp_path):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000_000, 20_000_000))

    words = command("evaluate", folder, "--temp-dir", tmp_path, "-o", tmp_path / "out.csv")
    ended = subprocess.run(words, capture_output=True, text=True, preexec_fn=cap_files)
    assert ended.returncode == 3
    assert str(tmp_path) in ended.stderr
    assert "--temp-dir" in ended.stderr
    assert not list(tmp_path.iterdir())


def files_open_in(folder, pid):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink().parent == folder:
                found.append(link.stat())
    return found


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_signals_leave_nothing_behind(folder, tmp_path, stop):
    words = command("evaluate", folder, "--temp-dir", tmp_path)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        files = []
        while not any(file.st_size for file in files):
            assert process.poll() is None
            time.sleep(0.01)
            files = files_open_in(tmp_path, process.pid)
        process.send_signal(stop)
        assert process.communicate() == (b"", b"")
    assert process.returncode == -stop
    assert all(file.st_nlink == 0 and not file.st_mode & 0o077 for file in files)
    assert not list(tmp_path.iterdir())


def test_library_closes_its_files(part, tmp_path):
    options = {"label": "y", "score": "s", "memory_limit": "10MB", "temp_dir": tmp_path}
    batches = ss.curve_batches(part, **options)
    next(batches)
    assert files_open_in(tmp_path, os.getpid())
    batches.close()
    assert not files_open_in(tmp_path, os.getpid())
    with pytest.raises(ss.InputError, match="null or NaN") as kept_traceback:
        ss.evaluate(part.with_columns(pl.col("s").shift()), **options)
    assert kept_traceback
    assert not files_open_in(tmp_path, os.getpid())
