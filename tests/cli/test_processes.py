"""The program as a process: signals, pipes, terminals, and places that cannot be written."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import scoresweep
from scoresweep.simulate import fraud_scores

pty = pytest.importorskip("pty", reason="needs POSIX")
PATIENCE = 120

# Stands in for `evaluate`, to be caught at a known moment with a temporary folder in use.
BUSY = """
import sys, tempfile, scoresweep
def evaluate(data, **options):
    import polars as pl
    with tempfile.TemporaryDirectory(dir="."):
        print("busy", flush=True)
        {work}
scoresweep.evaluate = evaluate
"""
ENDLESS_QUERY = (
    "rows = pl.LazyFrame({'a': range(10**6)}); "
    "rows.join(rows, how='cross').select((pl.col('a') * pl.col('a_right')).hash().max()).collect()"
)
ENDLESS_CURVE = """
import time, polars as pl, scoresweep.verbs.curve
def batches(data, **options):
    yield from [pl.DataFrame({"tp": range(100_000)})] * 3
    print("busy", flush=True)
    time.sleep(600)
scoresweep.verbs.curve.curve_batches = batches
"""


@pytest.fixture(scope="module")
def payments(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "payments.parquet"
    fraud_scores().write_parquet(path)
    return [path, "--label", "is_fraud", "--score", "champion"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("work", [ENDLESS_QUERY, "sys.stdin.read()"], ids=["query", "reading"])
def test_a_signal_ends_it_quietly_and_temporary_files_go(start, tmp_path, number, work):
    process = start("evaluate", "x", prelude=BUSY.format(work=work), stdin=subprocess.PIPE)
    assert process.stdout.readline() == b"busy\n"
    time.sleep(0.2)
    process.send_signal(number)
    assert process.wait(PATIENCE) == -number
    assert process.stderr.read() == b""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_while_writing_it_leaves_the_old_output(start, tmp_path, number):
    (tmp_path / "out.csv").write_text("old")
    process = start("curve", "x", "-o", "out.csv", prelude=ENDLESS_CURVE)
    assert process.stdout.readline() == b"busy\n"
    process.send_signal(number)
    process.wait(PATIENCE)
    assert (tmp_path / "out.csv").read_text() == "old"
    left = [path.name for path in tmp_path.iterdir() if path.name != "out.csv"]
    assert all(name.startswith(".") for name in left) if number == signal.SIGKILL else not left


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.arrow"])
def test_out_of_space_it_leaves_the_old_output(start, tmp_path, payments, name):
    (tmp_path / name).write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    process = start("curve", *payments, "-o", name, prelude=limit)
    assert process.communicate(timeout=PATIENCE)[1] == f"Error: File too large: {name}\n".encode()
    assert process.returncode == 3
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_is_a_failure(start, scores):
    with Path("/dev/full").open("wb") as full:
        process = start("evaluate", *scores, "--format", "csv", stdout=full)
    assert process.communicate(timeout=PATIENCE)[1] == b"Error: No space left on device\n"
    assert process.returncode == 3


def test_piped_to_head_it_ends_quietly(start, payments):
    process = start("curve", *payments, "--format", "csv")
    assert process.stdout.readline().startswith(b"grouping,")
    process.stdout.close()
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")


def test_a_reader_that_left_does_not_hide_a_failed_check(start):
    prelude = """
import scoresweep, polars as pl
from scoresweep_cli.emit import emit, fail
def evaluate(data, **options):
    emit(pl.DataFrame({"n": range(10**6)}), lines=["In words."])
    fail("A gate failed.")
scoresweep.evaluate = evaluate
"""
    process = start("evaluate", "x", "--format", "csv", prelude=prelude)
    process.stdout.close()
    assert (process.wait(PATIENCE), process.stderr.read()) == (1, b"In words.\nA gate failed.\n")


def test_on_a_terminal_progress_shows_and_goes_and_no_format_can_command_it(start):
    prelude = r"""
import scoresweep, polars as pl
from scoresweep.progress import announce
def evaluate(data, **options):
    announce("Compiling \x1b[2J", 0.5)
    return pl.DataFrame({"g": ["\x1b[2J"]})
scoresweep.evaluate = evaluate
"""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    arguments = ["evaluate", "x", "--format", "csv"]
    process = start(*arguments, prelude=prelude, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    seen = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(1000):
            seen += chunk
    assert process.wait(PATIENCE) == 0
    progress, _, result = seen.rpartition(b"\r\x1b[K")
    assert rb"Compiling \x1b[2J  50%" in progress
    assert result.split() == [b"g", rb"\x1b[2J"]


def test_threads_sizes_the_pool_of_polars(start):
    prelude = """
import scoresweep
def evaluate(data, **options):
    import polars as pl
    return pl.DataFrame({"threads": [pl.thread_pool_size()]})
scoresweep.evaluate = evaluate
"""
    process = start("evaluate", "x", "--threads", 3, "--format", "csv", prelude=prelude)
    assert process.communicate(timeout=PATIENCE)[0] == b"threads\n3\n"


def test_it_runs_where_neither_install_nor_home_can_be_written(start, tmp_path, scores):
    # A file where each cache folder would go blocks root too, which permissions do not.
    install = tmp_path / "install" / "scoresweep"
    shutil.copytree(
        Path(scoresweep.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in {path.parent for path in install.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k} | {
        "HOME": str(tmp_path / "home"),
        "PYTHONPATH": str(install.parent),
        "TMPDIR": str(tmp_path),
    }
    prelude = f"import scoresweep; assert scoresweep.__path__ == [{str(install)!r}]"
    arguments = ["evaluate", *scores, "--metrics", "roc_auc", "--no-intervals", "--format", "json"]
    out, err = start(*arguments, prelude=prelude, env=environment).communicate(timeout=PATIENCE)
    assert err == b""
    assert json.loads(out)[0]["roc_auc"] == 0.625


def test_several_threads_can_call_the_library_at_once():
    from sklearn.metrics import roc_auc_score

    samples = [fraud_scores(30_000, seed=seed) for seed in range(8)]

    def auc(sample):
        result = scoresweep.evaluate(sample, label="is_fraud", score="champion", by="country")
        return result["roc_auc"][0]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(auc, samples))
    expected = [roc_auc_score(sample["is_fraud"], sample["champion"]) for sample in samples]
    assert found == pytest.approx(expected, rel=1e-12)
