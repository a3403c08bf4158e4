"""The `spark` option: paths and tables, in Python and on the command line."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import scoresweep as ss
from spark.on_loopback import ENVIRONMENT, MARKS, assert_same, require_spark

pytestmark = MARKS
COLUMNS = {"label": "y", "score": "s", "metrics": "roc_auc"}
ON_SPARK = {"spark": "local[2]", **COLUMNS}


def test_where_keeps_spark_out_of_other_partitions(spark, scores, tmp_path):
    scores.write_parquet(tmp_path / "scores", partition_by="tier")
    (tmp_path / "scores/tier=2/broken.parquet").write_text("This is no Parquet file.")
    where = "tier IN (0, 1) AND age > 30"
    found = ss.evaluate(tmp_path / "scores", where=where, **ON_SPARK)
    assert_same(found, ss.evaluate(scores, where=where, **COLUMNS))
    with pytest.raises(ss.InputError, match=r"broken\.parquet"):
        ss.evaluate(tmp_path / "scores", **ON_SPARK)


def test_folder_keys_keep_their_leading_zeros(spark, scores, tmp_path):
    agents = scores.with_columns(agent=pl.col("tier").replace_strict({0: "007", 1: "7", 2: "8"}))
    for (agent,), rows in agents.group_by("agent"):
        rows.drop("agent").write_parquet(tmp_path / f"agent={agent}/part.parquet", mkdir=True)
    keywords = {"by": "agent", "overall": False}
    found = ss.evaluate(tmp_path, **keywords, **ON_SPARK)
    assert_same(found, ss.evaluate(agents, **keywords, **COLUMNS))


def test_a_table_by_its_name_or_in_its_database(spark, on_spark, scores):
    few = scores.head(200)
    on_spark(few).write.saveAsTable("predictions")
    expected = ss.evaluate(few, **COLUMNS)
    assert_same(ss.evaluate("default.predictions", **ON_SPARK), expected)
    assert_same(ss.evaluate("default", table="predictions", **ON_SPARK), expected)


def test_what_spark_cannot_read_is_named(spark, scores, tmp_path):
    for table in ("delta/_delta_log", "iceberg/metadata", "delta/data", "iceberg/data"):
        (tmp_path / table).mkdir(parents=True)
    (tmp_path / "iceberg/metadata/v1.metadata.json").touch()
    for table in ("delta", "iceberg"):
        scores.write_parquet(tmp_path / table / "data/part.parquet")
    for data, message in {
        tmp_path / "absent": "Spark cannot read .*absent.* does not exist",
        tmp_path / "scores.csv": "Parquet, ORC or Delta, not csv",
        tmp_path / "delta": "data source: delta",
        tmp_path / "delta/data/*.parquet": "Delta table",
        tmp_path / "iceberg/data": "Iceberg table",
        "-": "a path, the name of a table",
    }.items():
        with pytest.raises(ss.InputError, match=message):
            ss.evaluate(data, **ON_SPARK)
    with pytest.raises(ss.InputError, match=r"has a session on 'local\[2\]'"):
        ss.evaluate(tmp_path, **COLUMNS, spark="local[1]")


def test_the_command_streams_a_curve_from_separate_executor_processes(tmp_path):
    require_spark()
    random, rows = np.random.default_rng(3), 600_000
    frame = pl.DataFrame({"y": random.random(rows) < 0.1, "s": random.random(rows).round(6)})
    frame = frame.with_columns(g=pl.when(pl.col("s") * 1e6 % 10 > 1).then(pl.lit("large")))
    frame.with_columns(part=pl.int_range(rows) % 2).write_parquet(
        tmp_path / "in", partition_by="part"
    )
    command = "curve in --label y --score s --by g -o curve.parquet --spark local-cluster[2,1,1024]"
    subprocess.run(
        [sys.executable, "-m", "scoresweep_cli", *command.split()],
        cwd=tmp_path,
        env=os.environ | ENVIRONMENT | {"SPARK_WORKER_DIR": str(tmp_path / "work")},
        check=True,
        timeout=600,
    )
    expected = ss.curve(frame, label="y", score="s", by="g")
    assert_same(pl.read_parquet(tmp_path / "curve.parquet"), expected)
