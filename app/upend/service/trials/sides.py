"""Resolution of a requested side against the sides that an object has."""

import math

from upend.common.enums import REHEARSED_SOURCES
from upend.errors import InvalidInputError
from upend.service.objects.sides import describe_side
from upend.store.objects import to_solid
from upend.store.rows import ObjectRow, RequestedSide
from upend.task.goal import MAX_STANDING_LEAN_RAD


def _format_sides(row: ObjectRow) -> str:
    solid = to_solid(row)
    return "; ".join(
        f"{index} ({describe_side(solid, index, side).description})" for index, side in enumerate(row.sides)
    )


def require_any_side(row: ObjectRow) -> None:
    if not row.sides:
        raise InvalidInputError(
            "cannot_stand",
            f"The object {row.id} ({row.name!r}) cannot stand: set on any side in simulation, it falls by "
            "itself, so no policy could succeed. If the real one stands, check its size and its preview.",
        )


def find_released_side(row: ObjectRow) -> int:
    """Return the index of the object's -x end, on which version 0.1.0 stood every object.

    Raises:
        InvalidInputError: That end is not a side.
    """
    require_any_side(row)
    for index, side in enumerate(row.sides):
        if math.cos(side.yaw_rad) > math.cos(MAX_STANDING_LEAN_RAD):
            return index
    raise InvalidInputError(
        "cannot_stand",
        f"The object {row.id} ({row.name!r}) cannot stand on its -x end, which is the default side. "
        f"Set side to one of its sides: {_format_sides(row)}.",
    )


def list_candidate_sides(row: ObjectRow, requested_side: RequestedSide | None) -> list[int]:
    """Return the one side that `requested_side` names, or every side if a rehearsal is to choose."""
    require_any_side(row)
    if isinstance(requested_side, int):
        if requested_side >= len(row.sides):
            raise InvalidInputError(
                "unknown_side",
                f"The object {row.id} ({row.name!r}) has no side {requested_side}. "
                f"Choose 'best', or one of its sides: {_format_sides(row)}.",
            )
        return [requested_side]
    if requested_side == "best" or row.source in REHEARSED_SOURCES:
        return list(range(len(row.sides)))
    return [find_released_side(row)]
