"""Times every verb through the library and the command line, as the input grows tenfold.

    python benchmarks/growth.py [LARGEST_ROWS]

The data is the demo's: text cohorts of uneven sizes, 1.2% positives and two models.
"""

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


def every_verb(sizes, folder):
    cells = {}
    for rows in sizes:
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
        ["Library / command", *(f"{rows:,} rows" for rows in sizes)],
        [[k, *v] for k, v in cells.items()],
    )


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
    largest = int(sys.argv[1]) if len(sys.argv) > 1 else 10**8
    with tempfile.TemporaryDirectory() as scratch:
        every_verb(
            [rows for rows in (10**3, 10**5, 10**7, 10**8) if rows <= largest], Path(scratch)
        )
        tenfold(Path(scratch))
