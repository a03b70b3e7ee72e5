"""Success tables, comparisons and trajectories."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from upend.client.arguments import CommonFilters, FilePath, ResourceRef, get_resource_id, get_trial_path
from upend.client.base import BaseClient
from upend.client.stream import to_frame
from upend.errors import InvalidInputError
from upend.schemas.common import Page
from upend.schemas.comparisons import Comparison
from upend.schemas.rates import Rate
from upend.schemas.trials import Trajectory

type ComparisonSide = ResourceRef | tuple[ResourceRef, str]


def _build_rate_query(group_by: str | Sequence[str], filters: CommonFilters) -> dict[str, Any]:
    return {**filters, "group_by": group_by if isinstance(group_by, str) else ",".join(group_by)}


def _format_comparison_side(side: ComparisonSide) -> str:
    return f"{get_resource_id(side[0])}:{side[1]}" if isinstance(side, tuple) else get_resource_id(side)


class ResultsMixin(BaseClient):
    def success_rates(
        self, *, group_by: str | Sequence[str] = (), **filters: Unpack[CommonFilters]
    ) -> list[Rate]:
        """Return one row for each setup, split by `shape` or `object` if `group_by` names them."""
        return self._get_model(Page[Rate], "/v1/success-rates", _build_rate_query(group_by, filters)).items

    def success_table(
        self,
        format: Literal["markdown", "csv"] = "markdown",
        *,
        group_by: str | Sequence[str] = (),
        **filters: Unpack[CommonFilters],
    ) -> str:
        """Return the rows of `success_rates` as Markdown or CSV text."""
        query = _build_rate_query(group_by, filters) | {"format": format}
        return self._transport.send_request("GET", "/v1/success-rates", query).decode()

    def compare(self, a: ComparisonSide, b: ComparisonSide, *, margin: float | None = None) -> Comparison:
        """Compare two sets of trials. Each is `(evaluation, policy)`, or an evaluation of one policy."""
        return self._get_model(
            Comparison,
            "/v1/comparisons",
            {"a": _format_comparison_side(a), "b": _format_comparison_side(b), "margin": margin},
        )

    def trajectory(self, trial: ResourceRef) -> Trajectory:
        """Return the frames that the trial has recorded so far."""
        document = json.loads(self._transport.send_request("GET", f"{get_trial_path(trial)}/trajectory"))
        return Trajectory(**document | {"frames": list(map(to_frame, document["frames"]))})

    def export(self, trial: ResourceRef, file: FilePath, *, overwrite: bool = False) -> Path:
        """Write the frames so far to a `.mcap`, `.csv` or `.json` file."""
        path = Path(file)
        if (file_format := path.suffix[1:].lower()) not in ("mcap", "csv", "json"):
            raise InvalidInputError("unknown_format", f"End the name {path.name!r} in .mcap, .csv or .json.")
        content = self._transport.send_request(
            "GET", f"{get_trial_path(trial)}/trajectory", {"format": file_format}
        )
        with path.open("wb" if overwrite else "xb") as output_file:
            output_file.write(content)
        return path
