"""A real Spark session that listens on loopback only, and a way to compare its results."""

import importlib.util
import os
import shutil
import sys
from contextlib import contextmanager

import polars as pl
import pytest
from polars.testing import assert_frame_equal

ENVIRONMENT = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
}
MARKS = [
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas"),
]


def require_spark():
    if importlib.util.find_spec("pyspark") is None:
        pytest.skip("pyspark is not installed (the spark extra)")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java, which is not installed")


@contextmanager
def running_spark(master, folder, settings):
    require_spark()
    from pyspark.sql import SparkSession

    settings = SETTINGS | {"spark.sql.warehouse.dir": str(folder)} | settings
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


def assert_same(found, expected):
    """Counts are identical, and other figures agree to 1e-12."""
    if not isinstance(found, pl.DataFrame):
        found = pl.from_arrow(found.toArrow())
        expected = expected.with_columns(pl.selectors.enum().cast(pl.String))
    assert_frame_equal(found, expected, rel_tol=1e-12, abs_tol=1e-14)
