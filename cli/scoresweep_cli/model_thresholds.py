"""The `--at` flag of the commands in which each model may have its own threshold."""

from collections.abc import Sequence

from scoresweep_cli import values
from scoresweep_cli.command import Decorator, option


def at_by_model(help: str) -> Decorator:
    return option("--at", metavar="[MODEL=]THRESHOLD,...", gather=_thresholds, help=help)


def _thresholds(texts: Sequence[str]) -> object:
    pairs = [text.rpartition("=") for text in values.listed(texts)]
    if not any(equals for _, equals, _ in pairs):
        return values.thresholds(texts)
    named = {name: threshold for name, _, threshold in pairs if name}
    if len(named) < len(pairs):
        raise ValueError("name each model once, as in champion=0.8,challenger=0.7, or none.")
    return named
