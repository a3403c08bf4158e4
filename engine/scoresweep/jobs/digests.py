"""A run's outcome for a test reporter, as JUnit XML, and for a chat, as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import polars as pl

from scoresweep.gating.verdicts import FAIL, INCONCLUSIVE, PASS
from scoresweep.jobs.records import GateSummary
from scoresweep.output.cohort_names import name_cohorts
from scoresweep.output.escape import markdown_text, printable

MOST_LISTED = 20
_HEADLINES = ("roc_auc", "average_precision", "precision", "recall", "fpr", "ks", "psi")


def summarize_gates(gates: pl.DataFrame) -> list[GateSummary]:
    """Each gate's verdicts, counted."""
    kinds = (PASS, FAIL, INCONCLUSIVE)
    counts = gates.group_by("gate", maintain_order=True).agg(
        pl.len(),
        pl.sum("failed"),
        *((pl.col("verdict") == kind).sum().alias(kind) for kind in kinds),
    )
    return [
        GateSummary(name, not failed, rows, failed, dict(zip(kinds, verdicts, strict=True)))
        for name, rows, failed, *verdicts in counts.rows()
    ]


def junit_xml(run_id: str, gates: pl.DataFrame, failures: Mapping[str, str], seconds: float) -> str:
    """One test for each gate, so that a test keeps its name as cohorts come and go."""
    cases = {
        gate.name: [f"{gate.failed:,} of {gate.rows:,} failed", *failed_rows(gates, gate)]
        if gate.failed
        else []
        for gate in summarize_gates(gates)
    } | {f"[{name}]": [reason] for name, reason in failures.items()}
    counts = {"tests": str(len(cases)), "failures": str(sum(map(bool, cases.values())))}
    root = ElementTree.Element("testsuites", counts)
    attributes = counts | {"name": f"scoresweep {run_id}", "errors": "0", "time": f"{seconds:.3f}"}
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for name, lines in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname="scoresweep", name=_xml(name))
        if lines:
            failure = ElementTree.SubElement(case, "failure", message=_xml(lines[0]))
            failure.text = "\n".join(map(_xml, lines[1:]))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"


def summary_markdown(
    run_id: str, tables: Mapping[str, pl.DataFrame], failures: Sequence[str]
) -> str:
    """The outcome, each gate, the rows that failed, and the figures of all rows."""
    gates = summarize_gates(tables["gates"])
    passed = not failures and all(gate.passed for gate in gates)
    lines = [f"## Run {markdown_text(run_id)} {'passed' if passed else 'failed'}", ""]
    lines += [line for reason in failures for line in (markdown_text(reason), "")]
    if gates:
        rows = [
            [
                gate.name,
                "passed" if gate.passed else "FAILED",
                *map(_number, gate.verdicts.values()),
            ]
            for gate in gates
        ]
        lines += _table(["gate", "result", PASS, FAIL, INCONCLUSIVE], rows)
    for gate in (gate for gate in gates if gate.failed):
        listed = (f"- {_markdown(line)}" for line in failed_rows(tables["gates"], gate))
        lines += [f"### {_markdown(gate.name)}", "", *listed, ""]
    for name in filter(tables.__contains__, ("metrics", "drift")):
        result = tables[name]
        figures = result[:, result.get_column_index("score_column") :]
        overall = figures.filter(result["grouping"] == "overall").head(MOST_LISTED)
        shown = [c for c in ("n", "positives", "threshold", *_HEADLINES) if c in overall]
        rows = [[r["score_column"], *(_figure(r, c) for c in shown)] for r in overall.to_dicts()]
        if rows:
            lines += [f"### Overall {name}", "", *_table(["score", *shown], rows)]
    return "\n".join(lines)


def failed_rows(gates: pl.DataFrame, gate: GateSummary, most: int = MOST_LISTED) -> Iterator[str]:
    """A line for each failed row, those that are beyond doubt first."""
    failed = gates.filter(pl.col("gate") == gate.name, "failed")
    rows = failed.sort(pl.col("verdict") != FAIL, maintain_order=True).head(most)
    for cohort, row in zip(name_cohorts(rows)[1], rows.to_dicts(), strict=True):
        at = "" if row["threshold"] is None else f" at {row['threshold']:g}"
        figure = _figure(row, "value")
        if row["against"] is not None:
            figure += f", a change of {_figure(row, 'difference')} from {row['against']}"
        remarks = "; ".join(filter(None, [f"n {row['n']:,}", row["verdict"], row["note"]]))
        yield f"{cohort}, {row['score_column']}{at}: {figure}; {remarks}"
    if gate.failed > len(rows):
        yield f"and {gate.failed - len(rows):,} more in gates.parquet"


def _figure(row: Mapping[str, Any], name: str) -> str:
    lo, hi = row.get(f"{name}_lo"), row.get(f"{name}_hi")
    has_interval = lo is not None and hi is not None and lo != hi
    return _number(row[name]) + (f" ({_number(lo)} to {_number(hi)})" if has_interval else "")


def _number(value: Any) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [heading, ["---"] * len(heading), *rows]
    return [*(f"| {' | '.join(map(_markdown, row))} |" for row in cells), ""]


def _markdown(text: str) -> str:
    """A word joiner after @ keeps a cohort named @all from calling anyone in a chat."""
    return markdown_text(text).replace("@", "@\u2060")


def _xml(text: str) -> str:
    return printable(text).replace("\ufffe", "").replace("\uffff", "")
