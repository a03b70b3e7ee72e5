"""Printing results in a terminal. User-supplied text is never interpreted as markup."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from pydantic_core import to_json
from rich import box
from rich.progress import Progress, ProgressColumn
from rich.table import Column, Table

from upend.cli.console import EscapingConsole
from upend.cli.formatting import format_size_mm
from upend.common.enums import Status
from upend.schemas.comparisons import Comparison
from upend.schemas.evaluations import Evaluation
from upend.schemas.objects import Object
from upend.schemas.rates import Rate
from upend.schemas.skills import ObjectFeatures, TaskSummary
from upend.schemas.trials import Trial
from upend.service.exports.rate_tables import format_rate_columns

_PIPE_WIDTH = 10_000
"""Wide enough that redirected output is never wrapped."""


def _create_console() -> EscapingConsole:
    return EscapingConsole(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH
    )


def create_progress_bar(*columns: str | ProgressColumn) -> Progress:
    console = EscapingConsole(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(to_json(value, indent=2, inf_nan_mode="null") + b"\n")


def print_fields(rows: Mapping[str, object]) -> None:
    table = Table(Column(style="bold"), Column(overflow="fold"), box=None, show_header=False, pad_edge=False)
    for label, value in rows.items():
        if value not in (None, ""):
            table.add_row(label, str(value))
    _create_console().print(table)


def print_features(features: ObjectFeatures) -> None:
    print_fields(
        {
            "Shape": f"{features.shape} ({features.shape_probabilities[features.shape]:.0%})",
            "Size": format_size_mm(features.size_m),
            "Feature": " ".join(f"{value:+.2f}" for value in features.feature),
            "In range": "yes" if features.in_range else "no",
            "Warnings": "\n".join(features.warnings),
        }
    )


def print_object_warnings(objects: Iterable[Object]) -> None:
    """Print to standard error, so that `--json` and a redirected table show them too."""
    for stored_object in objects:
        for warning in stored_object.features.warnings if stored_object.features else ():
            print(f"Warning for {stored_object.name} ({stored_object.id}): {warning}", file=sys.stderr)


def _format_side(stored_object: Object, side: int) -> str:
    return f"{side}: turn {stored_object.sides[side].description} toward the wall"


def print_sides(object_rates: Sequence[Rate], objects: Mapping[str, Object]) -> None:
    """Print the side of each row of a table that is grouped by object. `objects` is keyed by id."""
    lines = [
        f"{rate.object} ({rate.policy}), side {_format_side(objects[rate.object_id], rate.recorded_side)}"
        for rate in object_rates
        if rate.object_id and rate.recorded_side is not None
    ]
    if lines:
        _create_console().print("", *lines, sep="\n")


def print_trial(trial: Trial, tasks: Sequence[TaskSummary], stored_object: Object) -> None:
    """Print an ended trial, with its score if the server's `tasks` give its task several rounds."""
    has_score = any(task.name == trial.task and task.round_count > 1 for task in tasks)
    result = ": ".join(filter(None, (trial.status, trial.error)))
    cause = ": ".join(filter(None, (trial.failure_cause, trial.error)))
    if trial.status == Status.FINISHED:
        result = "success" if trial.success else f"failure ({trial.failure_reason})"
    print_fields(
        {
            "Trial": trial.id,
            "Object": f"{trial.object_name} ({trial.object_id})",
            "Setup": f"{trial.cell_kind} {trial.task}, {trial.policy} policy, {trial.conditions} conditions",
            "Side": None if trial.side is None else _format_side(stored_object, trial.side),
            "Force limit": None if trial.force_limit_n is None else f"{trial.force_limit_n:.3g} N",
            "Tracker": trial.tracker,
            "Seed": trial.seed,
            "Result": result,
            "Cause": cause if trial.status == Status.FINISHED else None,
            "Score": trial.score if has_score else None,
            "Steps": trial.steps,
            "Tilt": None
            if trial.final_tilt_deg is None
            else f"{trial.final_tilt_deg:.1f} degrees from upright",
            "Peak force": None if trial.peak_force_n is None else f"{trial.peak_force_n:.1f} N",
        }
    )


def print_rates(rows: Sequence[Rate]) -> None:
    """Print a success table. Values that all rows share go above it, so that it fits a terminal."""
    if not rows:
        return print("No trials match.")
    columns = format_rate_columns(rows)
    key_headings = list(columns)[: list(columns).index("successes")]
    shared_values = {
        key: columns.pop(key)[0] for key in key_headings if key != "policy" and len(set(columns[key])) == 1
    }
    columns["successes"] = list(map("{}/{}".format, columns["successes"], columns.pop("trials"), strict=True))
    for heading in ("excluded", "failure reasons"):
        if not set(columns[heading]) - {"", "0"}:
            del columns[heading]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading, cells in columns.items():
        is_numeric = heading not in (*key_headings, "excluded", "failure reasons", "failure causes", "note")
        table.add_column(
            heading, justify="right" if is_numeric else "left", no_wrap=is_numeric, overflow="fold"
        )
        if heading in ("failure reasons", "failure causes"):
            cells[:] = [cell.replace(": ", " ").replace("; ", "\n") for cell in cells]
        elif is_numeric:
            cells[:] = [cell.replace("% to ", "-") for cell in cells]
    for line in zip(*columns.values(), strict=True):
        table.add_row(*line)
    _create_console().print(
        ", ".join(f"{key}: {value}" for key, value in shared_values.items()), "", table, sep="\n"
    )


def print_evaluation(
    evaluation: Evaluation, rates: Sequence[Rate], comparisons: Sequence[Comparison]
) -> None:
    seed_suffix = "" if evaluation.seed is None else f", with seed {evaluation.seed}"
    print(f"{evaluation.id}: {evaluation.status}{seed_suffix}")
    print_rates(rates)
    for comparison in comparisons:
        print()
        print_comparison(comparison, (comparison.a.policy, comparison.b.policy))


def print_comparison(comparison: Comparison, names: tuple[str, str]) -> None:
    name_a, name_b = names
    verdict = {"a is better": f"{name_a} is better", "b is better": f"{name_b} is better"}.get(
        comparison.verdict, comparison.verdict
    )
    rows = {
        "Compared": f"{name_a} against {name_b}, on {comparison.pairs} shared starts",
        "Verdict": verdict + ("" if comparison.complete else ", so far"),
    }
    if comparison.pairs:
        interval = f"95% interval {comparison.ci_low:+.1%} to {comparison.ci_high:+.1%}"
        rows |= {
            "Rates": f"{comparison.a.rate:.1%} against {comparison.b.rate:.1%}",
            "Difference": f"{comparison.difference:+.1%} ({interval})",
            "Sole successes": f"{comparison.only_a} against {comparison.only_b}; "
            f"exact p = {comparison.p_value:.2g}",
        }
    print_fields(rows | {"Differs in": ", ".join(comparison.differs_in)})
