import os
import stat
from pathlib import Path

import pytest

from scoresweep import InputError
from scoresweep.output.destinations import check_destination
from scoresweep.output.files import atomic_file, write_text


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/day=1").mkdir(parents=True)
    Path("data/day=1/a.csv").write_text("old")


def test_a_failure_leaves_the_old_file_and_nothing_else():
    with pytest.raises(KeyboardInterrupt), atomic_file("data/day=1/a.csv") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in Path("data/day=1").iterdir()] == ["old"]


def test_a_replaced_file_keeps_its_permissions_and_links():
    target = Path("data/day=1/a.csv")
    target.chmod(0o600)
    Path("latest.csv").symlink_to(target)
    write_text("new", "latest.csv")
    assert Path("latest.csv").is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe.csv")
    with os.fdopen(os.open("pipe.csv", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text("new", "pipe.csv")
        assert reader.read() == b"new"


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("data", "data/day=1/b.parquet"),
        ("data/**/*.csv", "data/b.csv"),
        ("data/**/*.csv", "data/day=1/b.csv"),
        ("data/day=*", "data/day=1/b.csv"),
        ("*/*/a.csv", "data/day=1/a.csv"),
        ("file://{here}/data/day=1/a.csv", "data/day=1/a.csv"),
        ("data", "s3://bucket/b.csv"),
    ],
)
def test_an_output_may_not_be_or_become_input(source, destination):
    with pytest.raises(InputError, match="Cannot write"):
        check_destination(destination, [source.format(here=Path.cwd())])


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("data", "data.csv"),
        ("data", "data/report.html"),
        ("data/*.csv", "data/day=1/b.csv"),
        ("*.parquet", "b.csv"),
        ("s3://bucket/*.csv", "b.csv"),
        ({"y": [1]}, "b.csv"),
    ],
)
def test_other_places_are_allowed(source, destination):
    check_destination(destination, [source])
    write_text("new", destination)
    assert Path(destination).read_text() == "new"


def test_a_refused_address_is_not_repeated():
    with pytest.raises(InputError, match=r"Cannot write to https://\.\.\.:") as refusal:
        check_destination("https://ada:hunter2@store.example/report.html?sig=hunter2")
    assert "hunter2" not in str(refusal.value)
