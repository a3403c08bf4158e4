"""Deciding which rows are positive. A positive label is never guessed."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np
import polars as pl

from scoresweep.errors import InputError, counted, listing
from scoresweep.kernels.compiling import Array
from scoresweep.options import Options

_OBVIOUS_PAIRS = ({"1", "0"}, {"1", "-1"}, {"yes", "no"})
_OBVIOUS_POSITIVES = frozenset({"1", "yes"})
_BLANK = frozenset({"", "nan"})
_NOT_KNOWN = frozenset({"na", "n/a", "#n/a", "null"})
_ZERO, _ONE = (pl.Series([byte], dtype=pl.UInt8) for byte in (0, 1))
MOST_CLASSES = 100_000
_FEW_ROWS = 1000


class Labels(NamedTuple):
    """One batch of labels."""

    positive: list[Array]  # for each score column, uint8
    missing: Array | None
    seen: dict[object, int]


def class_of(label: object) -> str:
    """One spelling for each class: ' Yes' is 'yes', and True, 'TRUE' and 1.0 are '1'."""
    text = str(label).strip().casefold()
    with suppress(InvalidOperation):
        number = Decimal(text)
        if number.is_finite() and number.adjusted() < 40 and number == number.to_integral():
            return str(int(number))
    return {"true": "1", "false": "0"}.get(text, text)


class LabelReader:
    """Reads labels a batch at a time, and judges the whole set of values at the end."""

    def __init__(self, options: Options, column: pl.LazyFrame) -> None:
        self.options, self.name = options, options.label
        if is_multiclass(options):
            if options.negative_rate is not None:
                raise InputError("`negative_rate` needs `positive`, to say what was downsampled.")
            values = column.select(pl.first().unique().drop_nulls()).collect().to_series()
            self._refuse_too_many(len(values))
            classes = sorted({class_of(value) for value in values})
            self.positives = [{self._class_named(score, classes)} for score in options.score]
        elif options.positive is None:
            self.positives = [set(_OBVIOUS_POSITIVES)]
        else:
            self.positives = [{class_of(options.positive)}]
        # Among many classes, "NA" may well be one.
        self.unknown = (_BLANK if options.one_vs_rest else _BLANK | _NOT_KNOWN) - self.positives[0]

    def read(self, labels: pl.Series) -> Labels:
        found = self._read_zero_one(labels) or self._read_any(labels)
        return found._replace(positive=found.positive * (len(self.options.score) // len(found[0])))

    def _read_zero_one(self, labels: pl.Series) -> Labels | None:
        plain = labels.dtype in (pl.Boolean, pl.Float32, pl.Float64) or labels.dtype.is_integer()
        if (
            not plain
            or labels.has_nulls()
            or len(self.positives) > 1
            or "1" not in self.positives[0]
        ):
            return None
        values = _unpacked(labels) if labels.dtype == pl.Boolean else labels.to_numpy()
        is_one = values if values.dtype == bool else values == 1
        ones = int(labels.sum() if is_one is values else np.count_nonzero(is_one))
        if is_one is not values and ones != np.count_nonzero(values):
            return None
        one, zero = values.dtype.type(1).item(), values.dtype.type(0).item()
        return Labels([is_one.view(np.uint8)], None, {zero: len(values) - ones, one: ones})

    def _read_any(self, labels: pl.Series) -> Labels:
        values, sizes = _value_counts(labels.rename("value"))
        self._refuse_too_many(len(values))
        classes = ["" if value is None else class_of(value) for value in values]

        def rows_of(wanted: set[str] | frozenset[str]) -> Array:
            chosen = values.filter(
                np.array([name in wanted for name in classes], bool)
            ).drop_nulls()
            hits = labels == chosen if len(chosen) == 1 else labels.is_in(chosen.implode())
            return _unpacked(hits.fill_null("" in wanted))

        missing = rows_of(self.unknown) if self.unknown.intersection(classes) else None
        known = zip(values, sizes, classes, strict=True)
        seen = {value: size for value, size, name in known if name not in self.unknown}
        return Labels([rows_of(wanted).view(np.uint8) for wanted in self.positives], missing, seen)

    def check(self, seen: Counter[object]) -> None:
        """Require that the values of the whole column make the two classes plain."""
        values = sorted(+seen, key=lambda value: (-seen[value], str(value)))
        classes = list(dict.fromkeys(class_of(value) for value in values))
        positive, holds = (
            self.options.positive,
            f"Label column {self.name!r} holds {listing(values)}",
        )
        if is_multiclass(self.options) or not values:
            return
        if len(classes) > 2 and not self.options.one_vs_rest:
            extra = [value for value in values if class_of(value) not in classes[:2]]
            raise InputError(
                f"{holds}: more than two classes ({counted(sum(seen[v] for v in extra), 'row')} "
                f"beyond the two commonest, for example {extra[0]!r}). Filter them out with "
                "`where`, or pass `positive` with `one_vs_rest` (--one-vs-rest) to count all "
                "other values as negative."
            )
        if positive is None:
            if not any(pair.issuperset(classes) for pair in _OBVIOUS_PAIRS):
                raise InputError(f"{holds}. Say which is positive with `positive` (--positive).")
            return
        wanted = class_of(positive)
        # One class alone may be a night without fraud, unless it looks like a slip of the finger.
        slip = len(classes) > 1 or difflib.get_close_matches(wanted, classes, cutoff=0.8)
        if wanted not in classes and slip:
            raise InputError(f"{holds}, but never the `positive` label {positive!r}.")
        if classes == [wanted] and len({str(value).strip() for value in values}) > 1:
            raise InputError(f"{holds}, which read as one class. Recode them as 1 and 0.")

    def _class_named(self, score: str, classes: Sequence[str]) -> str:
        """The class that a column such as `cat`, `p_cat` or `probability[2]` is named for."""
        name = class_of(score)
        named = [c for c in classes if re.search(rf"(^|[\W_]){re.escape(c)}[\])]?$", name)]
        if not named:
            raise InputError(
                f"Score column {score!r} is not named for any class in {self.name!r} "
                f"({listing(classes)}). Rename it, or name one class with `positive`."
            )
        return max(named, key=len)

    def _refuse_too_many(self, distinct: int) -> None:
        if distinct > MOST_CLASSES:
            raise InputError(
                f"Label column {self.name!r} has more than {MOST_CLASSES:,} distinct values. "
                "Are `label` and `score` the wrong way round?"
            )


def _value_counts(labels: pl.Series) -> Sequence[pl.Series]:
    """The values and their rows. Two comparisons are far quicker than hashing, and mostly do."""
    if len(labels) > _FEW_ROWS and not labels.has_nulls():
        is_first = labels == labels[:1]
        pair = labels.gather([0, is_first.arg_min() or 0])
        sizes = pl.Series([is_first.sum(), (labels == pair[1:]).sum()])
        if sizes.sum() == len(labels):
            return pair, sizes
    return labels.value_counts().get_columns()


def _unpacked(flags: pl.Series) -> Array:
    """Bits as bytes. Choosing between two constants is many times faster than `to_numpy`."""
    return _ONE.zip_with(flags, _ZERO).to_numpy().view(bool)


def is_multiclass(options: Options) -> bool:
    """Whether each score column is judged against the class that it is named for."""
    return options.one_vs_rest and options.positive is None
