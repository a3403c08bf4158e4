import polars as pl
import pytest

import scoresweep as ss

HEAD = 'data = "{run_id}.parquet"\nlabel = "y"\nreport = false\n'


@pytest.fixture
def caught():
    """`caught(a=(8, 10))`: cohort a has 10 positives, 8 of them scored 1, and 5 negatives at 0."""

    def rows(**cohorts):
        return pl.DataFrame(
            [
                (name, int(row < positives), float(row < hits))
                for name, (hits, positives) in cohorts.items()
                for row in range(positives + 5)
            ],
            ["g", "y", "s"],
            orient="row",
        )

    return rows


@pytest.fixture
def night(tmp_path):
    """`night(text, rows, run_id)` saves the rows, and runs a job of these lines on them."""

    def run(text, rows=None, run_id="2025-01-01", head='score = "s"\nat = 0.5\n', **options):
        if rows is not None:
            pl.DataFrame(rows).write_parquet(tmp_path / f"{run_id}.parquet")
        (tmp_path / "job.toml").write_text(HEAD + head + text)
        return ss.run(tmp_path / "job.toml", run_id=run_id, **options)

    return run
