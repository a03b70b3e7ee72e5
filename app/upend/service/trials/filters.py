"""Validation of trial filters. An unknown value is rejected, since an empty list would look valid."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection

from upend.errors import InvalidInputError
from upend.perception.tracking.track import TRACKER_NAMES
from upend.schemas.common import PageQuery
from upend.schemas.trials import SIMULATED_CELL_NAME, TrialFilter, TrialQuery
from upend.service.context import Service
from upend.store import evaluations, objects, rates, trials
from upend.task.conditions import CONDITIONS
from upend.task.registry import load_tasks

FAILURE_REASONS = (
    # Episodes
    "timeout",
    "dropped",
    "not_upright",
    "still_touching",
    "off_table",
    "over_wall",
    "over_force",
    "invalid_action",
    "unstable",
    "policy_error",
    # Robot cells
    "overruled",
    "stopped",
    "cancelled",
    "error",
    "interrupted",
    "collision",
    "outside_workspace",
    "dropped_object",
    "lost_pose",
    "force_fault",
    "stale_force",
    "gripper_fault",
    "arm_fault",
    "arm_stalled",
    "silent_arm",
    "pilot_dead",
    "server_dead",
    "server_frozen",
)
"""Valid filter values even before a trial has failed for them. Any stored reason is valid too."""
CHAIN_STAGES = ("push", "pivot", "grasp", "to_push", "to_pivot", "to_grasp")
MAX_LISTED_CHOICES = 40

_FILTER_NAMES = TrialQuery.model_fields.keys() - PageQuery.model_fields.keys()


def resolve_filters(service: Service, db: Connection, query: TrialFilter) -> dict[str, Any]:
    """Return the filters that `query` sets, with a `bundle` prefix expanded to its full hash.

    Raises:
        NotFoundError: An evaluation, object or object revision does not exist.
        InvalidInputError: A value is neither offered by this server nor used by a stored trial.
    """
    filters = query.model_dump(include=_FILTER_NAMES, exclude_none=True)
    if query.evaluation_id:
        evaluations.fetch_evaluation(db, query.evaluation_id)
    if query.object_id:
        objects.fetch_object(db, query.object_id, service.bundle.hash, query.object_revision)
    offered_values: dict[str, Iterable[str]] = {
        "cell": [SIMULATED_CELL_NAME, *service.cells.by_name],
        "task": load_tasks(),
        "policy": service.policy_registry.names,
        "conditions": CONDITIONS,
        "transitions": service.bundle.transition_kinds,
        "tracker": TRACKER_NAMES,
    }
    for name, offered in offered_values.items():
        if name in filters:
            _require_known_value(name, filters[name], {*offered, *trials.list_setup_values(db, name)})
    if query.setup_id:
        _require_known_value("setup_id", query.setup_id, trials.list_setup_values(db, "id"))
    if query.failure_reason:
        _require_known_reason(db, query.failure_reason)
    if query.bundle:
        hashes = {service.bundle.hash, *trials.list_setup_values(db, "bundle")}
        filters["bundle"] = _expand_bundle_prefix(query.bundle, hashes)
    return filters


def _require_known_value(name: str, value: str, valid_values: Collection[str]) -> None:
    if value not in valid_values:
        choices = sorted(valid_values)
        listed = ", ".join(choices[:MAX_LISTED_CHOICES]) + (", ..." if choices[MAX_LISTED_CHOICES:] else "")
        raise InvalidInputError(
            f"unknown_{name}",
            f"The filter {name}={value!r} is neither offered by this server nor used by a stored trial. "
            f"Values are case-sensitive. Choose from: {listed}.",
        )


def _require_known_reason(db: Connection, failure_reason: str) -> None:
    stage, _, reason = failure_reason.rpartition(":")
    if failure_reason not in FAILURE_REASONS and not (stage in CHAIN_STAGES and reason in FAILURE_REASONS):
        _require_known_value(
            "failure_reason", failure_reason, {*FAILURE_REASONS, *rates.list_failure_reasons(db)}
        )


def _expand_bundle_prefix(prefix: str, hashes: Collection[str]) -> str:
    matches = sorted(bundle_hash for bundle_hash in hashes if bundle_hash.startswith(prefix.lower()))
    if len(matches) > 1:
        raise InvalidInputError(
            "ambiguous_bundle",
            f"The filter bundle={prefix!r} is a prefix of several hashes. Choose from: {', '.join(matches)}.",
        )
    if not matches:
        raise InvalidInputError(
            "unknown_bundle",
            f"The filter bundle={prefix!r} is no prefix of a served or stored bundle's hash. "
            f"Choose from: {', '.join(sorted(hashes))}.",
        )
    return matches[0]
