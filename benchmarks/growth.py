"""Times every verb through the library and the command line, as the input grows tenfold.

    python benchmarks/growth.py

The data is the demo's: text cohorts of uneven sizes, 1.2% positives and two models.
"""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import scoresweep as ss
from harness import SCORESWEEP, duration, predictions, run_process, timed
from scoresweep.simulate import fraud_scores

ONE = {"label": "is_fraud", "score": "champion", "by": "country"}
ROWS_PER_FILE = 2_000_000
SIZES = 10**3, 10**5, 10**7, 10**8
SECONDS_TO_SETTLE = 5


def verbs(data, folder):
    return {
        "evaluate": ONE | {"at": 0.1},
        "curve": ONE,
        "choose": ONE | {"maximize": "precision", "subject_to": "recall>=0.8"},
        "compare": ONE | {"score": ["champion", "challenger"]},
        "audit": ONE | {"at": 0.1},
        "slices": ONE | {"among": ["channel", "amount"]},
        "calibration": ONE,
        "drift": {"score": "champion", "by": "country", "reference_data": data},
        "report": ONE | {"output": folder / "report.html"},
    }


def flags(options):
    for name, value in options.items():
        yield "--" + name.replace("_", "-")
        yield ",".join(value) if isinstance(value, list) else value


def best_of(call, repeats):
    return min(timed(call)[1] for _ in range(repeats))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print(*("| " + " | ".join(line) + " |" for line in lines), "", sep="\n", flush=True)


def every_verb(folder):
    cells = {}
    for rows in SIZES:
        data, repeats = folder / str(rows), 3 if rows <= 10**7 else 2
        data.mkdir()
        for part in range(-(-rows // ROWS_PER_FILE)):
            frame = fraud_scores(min(rows, ROWS_PER_FILE), seed=part)
            frame.write_parquet(data / f"{part}.parquet")
        reading = pl.scan_parquet(data).select("is_fraud", "champion", "country").collect
        cells.setdefault("Reading three columns", []).append(duration(best_of(reading, repeats)))
        for verb, options in verbs(data, folder).items():
            sink = [] if verb == "report" else ["-o", folder / "result.parquet"]
            command = partial(
                run_process, SCORESWEEP, verb, data, *flags(options), *sink, "--quiet"
            )
            calls = partial(getattr(ss, verb), data, **options), command
            times = (duration(best_of(call, repeats)) for call in calls)
            cells.setdefault(f"`{verb}`", []).append(" / ".join(times))
    table(
        ["Library / command", *(f"{rows:,} rows" for rows in SIZES)],
        [[k, *v] for k, v in cells.items()],
    )


def once_in_a_fresh_process(verb, data, small, folder):
    """Seconds on the clock and in user code, and peak memory, of one call that finds no freed
    memory to reuse, as in a nightly job. A call on `small` data has loaded the code before.
    """
    calls = [
        f"ss.{verb}({str(own)!r}, **{json.dumps(verbs(own, folder)[verb], default=str)})"
        for own in (small, data)
    ]
    script = (
        f"import os, time, scoresweep as ss; {calls[0]}; time.sleep({SECONDS_TO_SETTLE}); "
        f"start = os.times(); result = {calls[1]}; end = os.times(); "
        "print(end.elapsed - start.elapsed, end.user - start.user)"
    )
    peaks = []
    seconds = run_process(sys.executable, "-c", script, peaks=peaks).split()
    return [*map(float, seconds), *peaks]


def last_tenfold(folder):
    rows, (_, small, before, last) = [], (folder / str(size) for size in SIZES)
    for verb in verbs(last, folder):
        costs = [
            np.median([once_in_a_fresh_process(verb, data, small, folder) for _ in range(3)], 0)
            for data in (before, last)
        ]
        times = f"{duration(costs[0][0])} to {duration(costs[1][0])}"
        rows.append([f"`{verb}`", times, *(f"{ratio:.1f}x" for ratio in costs[1] / costs[0])])
    table(["One call", "10M to 100M rows", "Time", "CPU time in user code", "Peak memory"], rows)


def tenfold(folder):
    def cost(rows=10_000_000, cohorts=100, models=1):
        labels, scores = predictions(rows)
        columns = {f"s{model}": np.roll(scores, model) for model in range(models)}
        ids = np.random.default_rng(0).integers(cohorts, size=rows)
        path, peaks = folder / "tenfold.parquet", []
        pl.DataFrame({"y": labels, "g": ids, **columns}).write_parquet(path)
        options = {"label": "y", "score": list(columns), "by": "g"}
        run_process(SCORESWEEP, "evaluate", path, *flags(options), peaks=peaks)
        return np.array([best_of(partial(ss.evaluate, path, **options), 3), peaks[0]])

    growths = {
        "Rows, 5M to 50M": cost(rows=50_000_000) / cost(rows=5_000_000),
        "Cohorts, 100,000 to 1M": cost(cohorts=1_000_000) / cost(cohorts=100_000),
        "Score columns, 1 to 10": cost(models=10) / cost(),
    }
    rows = [[name, *(f"{ratio:.1f}x" for ratio in both)] for name, both in growths.items()]
    table(["Ten times the", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        every_verb(Path(scratch))
        last_tenfold(Path(scratch))
        tenfold(Path(scratch))
