"""The optional tables of a job file, each of which adds one verb's result to the run."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from scoresweep.errors import InputError
from scoresweep.executors.dataset import Dataset
from scoresweep.measuring.results import require_groupings
from scoresweep.measuring.thresholds import Fixed, Thresholds
from scoresweep.options import Options
from scoresweep.output.tables import Result

# A section may set these anew. The other shared options say which rows are read, which is done once.
OVERRIDES = ("by", "overall", "min_size")
# The run folder takes the place of these, and a policy shapes the reading, so it is the whole job's.
NOT_KEYS = ("save", "sql", "policy", "summary", "gate", "on_inconclusive")


@dataclass(frozen=True)
class Outcome:
    table: Result
    files: Mapping[str, Callable[[Any], None]] = field(default_factory=dict)  # writers, by name
    failure: str | None = None  # why the run must end with exit code 1


@dataclass(frozen=True)
class Section:
    work: Callable[[Dataset], Outcome]
    columns: tuple[str, ...] = ()  # to load besides those of the job
    needs_rows: str | None = None


def _compare(options: Options, job_at: Thresholds | None, at: Any = None, **own: Any) -> Section:
    from scoresweep.verbs.compare import compare_dataset, plan_comparison

    plan = plan_comparison(options, at=job_at if at is None else at, **own)
    return Section(lambda data: Outcome(compare_dataset(data, plan, options)), (), "A paired test")


def _audit(options: Options, job_at: Thresholds | None, at: Any = None, **own: Any) -> Section:
    from scoresweep.verbs.audit import audit_dataset, plan_audit

    plan = plan_audit(options, at=job_at if at is None else Fixed.of(at), **own)
    return Section(lambda data: Outcome(audit_dataset(data, plan, options)), plan.columns)


def _choose(
    options: Options, _: Thresholds | None, metrics: Any = None, test: Any = None, **own: Any
) -> Section:
    from scoresweep.verbs.choose import ask_to_choose, choose_dataset, plan_choice

    plan = plan_choice(options, **own)
    asked = ask_to_choose(metrics, plan, options)
    if plan.fold is not None and test is not None:
        raise InputError("Give `fold` or `test`, not both.")

    def work(dataset: Dataset) -> Outcome:
        view = copy(dataset)
        view.options = options
        choice = choose_dataset(view, plan, asked, test)
        files = {"policy.json": choice.policy.save} if choice.policy else {}
        failure = "No threshold meets the constraints of [choose]." if choice.unserved else None
        return Outcome(choice.table, files, failure)

    return Section(work, plan.columns)


def _curve(options: Options, _: Thresholds | None, metrics: Any = None) -> Section:
    from scoresweep.verbs.curve import curve_of_dataset, read_curve_options

    asked = read_curve_options(metrics, {"costs": options.costs, "amount": options.amount})[0]
    require_groupings(options)
    return Section(lambda data: Outcome(curve_of_dataset(data, asked, options)))


def _calibration(options: Options, _: Thresholds | None, **own: Any) -> Section:
    from scoresweep.verbs.calibration import calibration_dataset, read_binning

    binning = read_binning(**own)
    require_groupings(options)
    return Section(lambda data: Outcome(calibration_dataset(data, binning, options)))


PLANNERS: dict[str, Callable[..., Section]] = {
    "compare": _compare,
    "audit": _audit,
    "choose": _choose,
    "calibration": _calibration,
    "curve": _curve,
}
