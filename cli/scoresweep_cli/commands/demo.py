import shlex
from pathlib import Path

import click

import scoresweep
from scoresweep.errors import InputError
from scoresweep.output.destinations import check_destination
from scoresweep.progress import announce
from scoresweep_cli import flags
from scoresweep_cli.command import command, option, shell_lines
from scoresweep_cli.emit import emit, tell
from scoresweep_cli.terminal import screen

BOTH = "--score champion,challenger"
TITLE = "Card fraud: champion and challenger on simulated payments"
NEXT_STEPS = (
    ("How many frauds are caught at 0.2?", "evaluate", "--score challenger --at 0.2"),
    ("Is the challenger really better?", "compare", f"{BOTH} --by country"),
    ("Which threshold?", "choose", f"{BOTH} --maximize recall --subject-to 'precision>=0.5'"),
    ("Where does the model fail?", "slices", "--score challenger --by country,channel"),
    ("The exact counts at every threshold:", "curve", "--score challenger -o curve.parquet"),
)


@command("demo", "demo --rows 10000000 --folder big-demo")
@option(
    "--folder",
    metavar="FOLDER",
    type=click.Path(file_okay=False),
    help="Where scores.parquet and report.html go. Default: scoresweep-demo.",
)
@option(
    "--rows",
    metavar="N",
    type=click.IntRange(1000, 100_000_000),
    help="How many payments. Default: 200000.",
)
@flags.quiet
def demo(folder: str = "scoresweep-demo", rows: int = 200_000) -> None:
    """Try it all on simulated fraud data.

    Writes card payments with the scores of two models, evaluates them, writes a report, and
    suggests what to run next.
    """
    from scoresweep.output.tables import write_table
    from scoresweep.simulate import fraud_scores

    path = Path(folder, "scores.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    page = path.with_name("report.html")
    check_destination(path)
    if path.exists() and not _is_simulated(path):
        raise InputError(f"{str(path)!r} holds other data. Give another `folder`.")
    if page.exists() and TITLE.encode() not in page.read_bytes():
        raise InputError(f"{str(page)!r} is another page. Give another `folder`.")
    announce("Simulating payments")
    write_table(fraud_scores(rows), path)

    models, metrics = ["champion", "challenger"], ["roc_auc", "average_precision"]
    result = scoresweep.evaluate(
        path, label="is_fraud", score=models, by="country", metrics=metrics
    )
    by = [["country"], ["channel"]]
    scoresweep.report(path, label="is_fraud", score=models, by=by, output=page, title=TITLE)
    data = f"{shlex.quote(str(path))} --label is_fraud"
    tell(f"Wrote {rows:,} simulated card payments to {path}.", "")
    _show_command(f"evaluate {data} {BOTH} --by country --metrics {','.join(metrics)}")
    emit(result)
    tell("", f"Open {page} in a browser to pick a threshold.", "", "Try next:", "")
    for question, verb, options in NEXT_STEPS:
        tell(f"  # {question}")
        _show_command(f"{verb} {data} {options}")


def _show_command(arguments: str) -> None:
    tell(*(f"  {line}" for line in shell_lines(arguments, screen.width() - 2)), "", wrap=False)


def _is_simulated(path: Path) -> bool:
    """Whether an earlier demo wrote the file, so that replacing it loses nothing."""
    import polars as pl

    from scoresweep.simulate import fraud_scores

    try:
        found = pl.read_parquet(path, glob=False)
    except pl.exceptions.PolarsError:
        return False
    return "champion" in found.columns and found.equals(fraud_scores(found.height))
