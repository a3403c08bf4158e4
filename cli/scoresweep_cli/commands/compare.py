from collections.abc import Sequence
from typing import Any

from scoresweep_cli import flags, values
from scoresweep_cli.command import command, option
from scoresweep_cli.emit import emit

COLUMNS = (
    *("n", "positives", "dropped", "baseline_value", "value", "difference"),
    *("z", "p", "p_adjusted", "verdict", "non_inferior", "test", "note"),
)
# With several rows, these would push the verdict away from the difference.
SECONDARY = ("n", "positives", "baseline_value", "z", "p", "test")
KEYS = ("baseline", "score_column", "metric")


def _thresholds(texts: Sequence[str]) -> object:
    typed = values.listed(texts)
    pairs = [text.rpartition("=") for text in typed]
    if not any(equals for _, equals, _ in pairs):
        return values.thresholds(texts)
    named = {name: threshold for name, _, threshold in pairs if name}
    if len(named) < len(pairs):
        raise ValueError("name each model once, as in champion=0.8,challenger=0.7, or none.")
    return named


@command(
    "compare scores.parquet --label is_fraud --score champion,challenger --by country",
    "compare scores.parquet --label is_fraud --score champion,challenger --metrics recall,fpr "
    "--at champion=0.2,challenger=0.25 --margin 0.01",
)
@flags.data
@option(
    "--at",
    metavar="[MODEL=]THRESHOLD,...",
    gather=_thresholds,
    help="Flag rows whose score is at least this: one threshold for all models, or one for each.",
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
