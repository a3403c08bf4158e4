from typing import Any

from scoresweep_cli import flags
from scoresweep_cli.command import command, option
from scoresweep_cli.emit import emit
from scoresweep_cli.model_thresholds import at_by_model

COLUMNS = (
    *("n", "positives", "dropped", "baseline_value", "value", "difference"),
    *("z", "p", "p_adjusted", "verdict", "non_inferior", "test", "note"),
)
# With several rows, these would push the verdict away from the difference.
SECONDARY = ("n", "positives", "dropped", "z", "p", "test")
KEYS = ("baseline", "score_column", "metric")


@command(
    "compare scores.parquet --label is_fraud --score champion,challenger --by country",
    "compare scores.parquet --label is_fraud --score champion,challenger --metrics recall,fpr "
    "--at champion=0.2,challenger=0.25 --margin 0.01",
)
@flags.data
@at_by_model(
    "Flag rows whose score is at least this: one threshold for all models, or one for each."
)
@flags.policy
@flags.metrics
@option(
    "--margin",
    metavar="LOSS",
    type=float,
    help="Also test that each challenger is less than this much worse.",
)
@flags.shared()
@flags.output()
def compare(data: Any, **options: Any) -> None:
    """Is the challenger really better?

    The first --score is the baseline, and each other one is tested against it on the same rows.
    DATA is a file, folder, pattern or URI, or - for standard input.
    """
    from scoresweep.verbs import compare as verb
    from scoresweep_cli.terminal.comparison import in_words

    result = verb.compare(data, **options)
    lines = in_words(result, options.get("margin"))
    hidden = SECONDARY if result.height > 1 else ()
    emit(result, columns=[name for name in COLUMNS if name not in hidden], keys=KEYS, lines=lines)
