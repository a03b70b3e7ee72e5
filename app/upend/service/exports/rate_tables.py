"""Success tables as CSV and Markdown. User-supplied text is escaped in both."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from upend.schemas.rates import Rate
from upend.schemas.trials import Setup
from upend.task.registry import load_tasks

_ALWAYS_SHOWN_KEYS = ("cell_kind", "task", "policy", "conditions", "bundle")
_KEY_FIELDS = (
    *dict.fromkeys((*_ALWAYS_SHOWN_KEYS, *Setup.model_fields)),
    "shape",
    "object",
    "object_id",
    "object_revision",
)
_NON_SCALAR_FIELDS = ("size_m", "mass_range_kg", "force_limit_range_n", "filter")
_EXPANDED_COLUMNS = (
    "length_m",
    "width_m",
    "height_m",
    "min_mass_kg",
    "max_mass_kg",
    "min_force_limit_n",
    "max_force_limit_n",
)
_BUNDLE_PREFIX_LENGTH = 12


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {entry}" for name, entry in value.items())
    return "" if value is None else str(value)


def format_rates_csv(rows: Sequence[Rate]) -> str:
    columns = [
        name for name in dict.fromkeys((*_KEY_FIELDS, *Rate.model_fields)) if name not in _NON_SCALAR_FIELDS
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*columns, *_EXPANDED_COLUMNS])
    for row in rows:
        # A spreadsheet evaluates a cell that starts like a formula, unless an apostrophe comes first.
        cells = (
            re.sub(r"^(?=\s*[=+\-@]|[\t\r\n])", "'", _format_value(getattr(row, name))) for name in columns
        )
        writer.writerow(
            [
                *cells,
                *(row.size_m or [""] * 3),
                *(row.mass_range_kg or [""] * 2),
                *(row.force_limit_range_n or [""] * 2),
            ]
        )
    return text.getvalue()


def _escape_markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _is_key_shown(rows: Sequence[Rate], name: str) -> bool:
    """Return whether the key `name` is informative. Others are omitted, so that the table fits a page."""
    values = [_format_value(getattr(row, name)) for row in rows]
    if name == "object_id":
        return len(set(values)) > len({row.object for row in rows})
    if name in ("cell", "simulator_version", "object_revision"):
        return len(set(values)) > 1
    return name in _ALWAYS_SHOWN_KEYS or any(values)


def _format_interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:.1%} to {high:.1%}"


def _format_mass(row: Rate) -> str:
    if row.mass_range_kg is None:
        return "unknown" if row.trials else ""
    low_g, high_g = (f"{mass_kg * 1000:.0f}" for mass_kg in row.mass_range_kg)
    grams = low_g if low_g == high_g else f"{low_g}-{high_g}"
    return f"{grams} g ({'drawn' if row.mass_drawn else 'given'})"


def _format_force_limit(row: Rate) -> str:
    if row.force_limit_range_n is None:
        return ""
    low_n, high_n = (f"{limit_n:.3g}" for limit_n in row.force_limit_range_n)
    return f"{low_n} N" if low_n == high_n else f"{low_n}-{high_n} N"


def _format_note(row: Rate) -> str:
    notes = []
    if not row.same_objects:
        notes.append("not comparable: the policies ran on different objects")
    if row.trials and row.unfinished_objects:
        notes.append(f"no result on {row.unfinished_objects} of {row.objects} objects")
    return "; ".join(notes)


def _has_multiple_rounds(row: Rate) -> bool:
    """Return whether the mean score adds to the rate. For a task that is not installed, compare the two."""
    task = load_tasks().get(row.task)
    return task.round_count > 1 if task else row.mean_score != row.rate


def _format_metrics(row: Rate) -> dict[str, Any]:
    return {
        "mass": _format_mass(row),
        "recorded side": "" if row.side == row.recorded_side else _format_value(row.recorded_side),
        "force limit": _format_force_limit(row),
        "successes": row.successes,
        "trials": row.trials,
        "rate": f"{row.rate:.1%}" if row.trials else "",
        "95% interval": _format_interval(row.ci_low, row.ci_high),
        "on new objects": _format_interval(row.cluster_ci_low, row.cluster_ci_high),
        "mean score": f"{row.mean_score:.2f}" if row.trials and _has_multiple_rounds(row) else "",
        "overruled": row.overruled or "",
        "excluded": row.excluded_by_status or 0,
        "failure reasons": row.failure_reasons,
        "failure causes": row.failure_causes,
        "note": _format_note(row),
    }


def format_rate_columns(rows: Sequence[Rate]) -> dict[str, list[str]]:
    """Return the table for display, as the unescaped cells under each heading."""
    columns: dict[str, list[Any]] = {
        name.replace("_", " "): [getattr(row, name) for row in rows]
        for name in _KEY_FIELDS
        if _is_key_shown(rows, name)
    }
    columns["bundle"] = [row.bundle[:_BUNDLE_PREFIX_LENGTH] for row in rows]
    for row in rows:
        for heading, value in _format_metrics(row).items():
            columns.setdefault(heading, []).append(value)
    optional_headings = (
        "mass",
        "recorded side",
        "force limit",
        "on new objects",
        "mean score",
        "overruled",
        "failure causes",
        "note",
    )
    return {
        heading: [_format_value(value) for value in values]
        for heading, values in columns.items()
        if heading not in optional_headings or any(values)
    }


def format_rates_markdown(rows: Sequence[Rate]) -> str:
    columns = format_rate_columns(rows)
    lines = [list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "".join(f"| {' | '.join(map(_escape_markdown, line))} |\n" for line in lines)
