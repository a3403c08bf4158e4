"""A result as a table that fits the terminal: in panels if it is wide, on its side if short."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import click
import polars as pl

from scoresweep.output.escape import printable
from scoresweep_cli.terminal import cells, screen
from scoresweep_cli.terminal.grid import GAP, Column, draw, panels, total_width

MOST_ROWS_ON_SIDE = 3
_INDENT = "  "


@dataclass
class Block:
    """Figures, and the keys that tell their rows apart. A key that never varies is a caption."""

    keys: list[Column]
    captions: list[str] = field(default_factory=list)
    figures: list[Column] = field(default_factory=list)


def render(
    frame: pl.DataFrame,
    total_rows: int,
    columns: Sequence[str] | None,
    keys: Sequence[str],
    confidence: float | None,
    width: int,
) -> list[str]:
    """The lines for `frame`, which holds the first of `total_rows` rows."""
    if frame.is_empty():
        return ["No rows."]
    groupings, cohorts, cohort_columns = _cohorts(frame)
    rest = [name for name in frame.columns if name not in ("grouping", "note", *cohort_columns)]
    bounds = {
        f"{name}_{end}" for name in rest if _has_interval(frame, name) for end in ("lo", "hi")
    }
    rest = [name for name in rest if name not in bounds]
    wanted = [name for name in rest if name in (*keys, "dropped", *(columns or rest))]
    if columns:
        # Figures take the order asked for; keys keep their places.
        ordered = iter(sorted((n for n in wanted if n not in keys), key=[*columns, *rest].index))
        wanted = [name if name in keys else next(ordered) for name in wanted]

    marks, footnotes = _footnotes(frame)
    blocks = _blocks(frame, wanted, keys)
    lines = _on_side(blocks, groupings, cohorts, marks, width) or [
        line for block in blocks for line in _upright(block, groupings, cohorts, marks, width)
    ]
    remarks = []
    if confidence and any(_has_interval(frame, name) for name in wanted):
        remarks.append(f"Brackets hold {confidence * 100:g}% intervals.")
    if hidden := [name for name in rest if name not in wanted]:
        remarks.append(f"Also in --format and -o: {', '.join(hidden)}.")
    lines += [line for note in footnotes for line in screen.paragraph(note, hang=4)]
    if remarks:
        lines += [click.style(line, dim=True) for line in screen.paragraph(" ".join(remarks))]
    if total_rows > frame.height:
        lines += screen.paragraph(
            f"These are the first {frame.height:,} of {total_rows:,} rows. "
            "Write them all with -o FILE, or raise --max-rows."
        )
    return lines if lines[-1] else lines[:-1]


def _has_interval(frame: pl.DataFrame, name: str) -> bool:
    return f"{name}_lo" in frame.columns and f"{name}_hi" in frame.columns


def _cohorts(frame: pl.DataFrame) -> tuple[list[str], list[str], list[str]]:
    """Each row's grouping (blank for all data) and cohort, and the columns that these replace."""
    names = frame.columns
    if "grouping" not in names:
        return [""] * frame.height, [""] * frame.height, []
    start = names.index("grouping") + 1
    candidates = names[start : names.index("score_column") if "score_column" in names else None]
    used = {grouping: _columns_of(grouping, candidates) for grouping in set(frame["grouping"])}
    replaced = [
        name
        for name in candidates
        if any(name in columns for columns in used.values())
        or ("score_column" in names and frame.get_column(name).is_null().all())
    ]
    values = {name: cells.exact(frame.get_column(name)) for name in replaced}
    groupings, cohorts = [], []
    for row, grouping in enumerate(frame["grouping"]):
        parts = [cells.cohort_name(values[name][row]) for name in used[grouping]]
        groupings.append(printable(grouping.replace(",", " / ")) if parts else "")
        cohorts.append(" / ".join(parts) if parts else printable(grouping))
    return groupings, cohorts, replaced


def _columns_of(grouping: str, candidates: list[str]) -> list[str]:
    places: dict[int, str] = {}
    for name in candidates:
        for spelling in (name, name.removeprefix("by_")):
            if (place := f",{grouping},".find(f",{spelling},")) >= 0:
                places.setdefault(place, name)
                break
    return [places[place] for place in sorted(places)]


def _footnotes(frame: pl.DataFrame) -> tuple[list[list[int]], list[str]]:
    """Each row's footnote numbers, and the footnotes."""
    numbers: dict[str, int] = {}
    notes = frame["note"].to_list() if "note" in frame.columns else [None] * frame.height
    marks = [[numbers.setdefault(note, len(numbers) + 1)] if note else [] for note in notes]
    return marks, [f"({number}) {printable(note)}" for note, number in numbers.items()]


def _mark(numbers: Sequence[int]) -> str:
    return "".join(f"({number})" for number in numbers)


def _blocks(frame: pl.DataFrame, wanted: list[str], keys: Sequence[str]) -> list[Block]:
    """A threshold starts a new block: the figures before it do not depend on it."""
    blocks = [Block([])]
    for name in sorted(wanted, key=lambda name: name == "threshold" or name not in keys):
        column = frame.get_column(name)
        spelled = cells.spelled(column)
        if _has_interval(frame, name):
            lows, highs = (frame.get_column(f"{name}_{end}") for end in ("lo", "hi"))
            spelled = cells.with_intervals(spelled, lows, highs)
        heading = printable(name)
        if name not in keys:
            is_figure = column.dtype.is_numeric() and not _has_interval(frame, name)
            room = max(map(len, spelled)) if column.dtype.is_numeric() else 0
            blocks[-1].figures.append(Column(heading, [s.rjust(room) for s in spelled], is_figure))
            continue
        if blocks[-1].figures:
            blocks.append(Block(list(blocks[-1].keys)))
        if len(set(spelled)) == 1:
            blocks[-1].captions.append(f"{heading.removesuffix('_column')}: {spelled[0]}")
        else:
            key = Column(heading.removesuffix("_column"), spelled, column.dtype.is_numeric())
            blocks[-1].keys.append(key)
    return blocks


def _caption(captions: list[str]) -> list[str]:
    return screen.paragraph(", ".join(captions)) if captions else []


def _upright(
    block: Block, groupings: list[str], cohorts: list[str], marks: list[list[int]], width: int
) -> list[str]:
    alike: dict[tuple[str, ...], list[int]] = {}
    for row, place in enumerate(zip(groupings, cohorts, strict=True)):
        spelled = (column.cells[row] for column in (*block.keys, *block.figures))
        # Without a cohort or key, rows that read the same are still different rows.
        is_named = any(cohorts) or block.keys
        alike.setdefault((*place, *spelled) if is_named else (str(row),), []).append(row)
    rows = [same[0] for same in alike.values()]
    shared_marks = [
        _mark([n for n in marks[same[0]] if all(n in marks[row] for row in same)])
        for same in alike.values()
    ]

    titles, names = {}, []
    for index, row in enumerate(rows):
        before = rows[index - 1] if index else None
        is_new_grouping = before is None or groupings[before] != groupings[row]
        if is_new_grouping and groupings[row]:
            titles[index] = groupings[row]
        is_new = before is None or is_new_grouping or cohorts[before] != cohorts[row]
        name = _INDENT + cohorts[row] if groupings[row] else cohorts[row]
        names.append(name if is_new or not block.keys else "")
    keys = [key.rows(rows) for key in block.keys]
    if any(groupings) or len(set(cohorts)) > 1:
        keys.insert(0, Column("", names))
    keys = _narrowed(keys, width * 3 // 5)
    notes = [Column("", shared_marks)] if any(shared_marks) else []
    room = width - total_width([*keys, *notes]) - GAP
    lines = _caption(block.captions)
    for panel in panels([figure.rows(rows) for figure in block.figures], room) or [[]]:
        if keys or panel:
            lines += [*draw([*keys, *panel, *notes], titles), ""]
    return lines


def _narrowed(keys: list[Column], room: int) -> list[Column]:
    """Wrap the widest text keys until they leave space for figures."""
    limit = room
    while total_width(keys) > room and limit > 8:
        limit -= 1
        keys = [key if key.is_figure else key.within(limit) for key in keys]
    return keys


def _on_side(
    blocks: list[Block],
    groupings: list[str],
    cohorts: list[str],
    marks: list[list[int]],
    width: int,
) -> list[str]:
    """One line per figure, if the rows are few, too wide for one panel, and fit this way."""
    figures = [figure for block in blocks for figure in block.figures]
    keys = blocks[-1].keys
    if len(cohorts) > MOST_ROWS_ON_SIDE or total_width([*keys, *figures]) + 10 <= width:
        return []
    columns = [Column("", [figure.heading for figure in figures])]
    for row, (grouping, cohort) in enumerate(zip(groupings, cohorts, strict=True)):
        heading = [f"{grouping}: {cohort}" if grouping else cohort]
        heading += [f"{k.heading} " * k.is_figure + k.cells[row] for k in keys]
        heading[-1] = f"{heading[-1]} {_mark(marks[row])}".strip()
        columns.append(Column("\n".join(heading), [f.cells[row].strip() for f in figures]))
    if total_width(columns) > width:
        return []
    return [*_caption([text for b in blocks for text in b.captions]), *draw(columns, {}), ""]
