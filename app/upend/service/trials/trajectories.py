"""Conversion of recorded arrays to wire frames."""

from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any

from upend.common.arrays import Array
from upend.schemas.trials import Frame


def to_wire_frames(arrays: Mapping[str, Array], first_step: int) -> list[Frame]:
    # Converted through text, a float32 keeps its shortest digits: 0.1, and not 0.10000000149011612.
    columns: dict[str, Sequence[Any]] = {
        name: array.astype(str).astype(float).tolist() for name, array in arrays.items() if name != "skill"
    }
    columns["finger_width_m"] = columns.pop("finger_width")
    columns["skill"] = arrays["skill"].astype(str).tolist()
    if "proximity" in columns:
        columns["proximity"] = [None if isnan(value) else value for value in columns["proximity"]]
    return [
        Frame(step=step, **dict(zip(columns, values, strict=True)))
        for step, values in enumerate(zip(*columns.values(), strict=True), first_step)
    ]
