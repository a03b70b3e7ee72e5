"""What a policy knows of an object before it moves."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from upend.common.arrays import Array, Range, Vector
from upend.perception.measurement.far_end import measure_end_setbacks
from upend.perception.measurement.result import Measurement
from upend.skills.manifest import MeasuredRange
from upend.task.conditions import NOMINAL, Conditions
from upend.task.grippers import WSG32, GripperSpec
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.objects import SHAPES, Shape

ENCODER_SIZE_UNIT_M = 0.01
_SIZE_TOLERANCE_M = 0.003
"""Keeps measurement error from putting an object at the edge of the measured range outside it."""


@dataclass(frozen=True)
class Features:
    """All from one depth image. The values are plain, so `dataclasses.asdict` gives JSON."""

    feature: tuple[float, ...]
    """The mean of the encoder's latent."""
    feature_std: tuple[float, ...]
    shape: Shape
    shape_probabilities: dict[Shape, float]
    size_m: Vector
    """Measured on the depth points: the best estimate."""
    encoder_size_m: Vector
    width_profile_m: tuple[float, ...]
    """In equal slices of the length, from the end that stands."""
    height_profile_m: tuple[float, ...]
    is_disc: bool
    in_range: bool
    """Whether it is within the sizes and masses at which the bundle's default policy was measured."""
    warnings: tuple[str, ...]
    end_setbacks_m: tuple[float, ...] = ()
    """How far the surface lies behind the far end, by strip and height: see `measure_end_setbacks`."""


@dataclass(frozen=True)
class TrialFeatures(Features):
    """What a policy is given as a trial starts: the object's features, and what it may know of the cell."""

    force_limit_n: float = NOMINAL_FORCE_N
    gripper: GripperSpec = WSG32

    @classmethod
    def from_features(cls, features: Features, conditions: Conditions = NOMINAL) -> Self:
        return replace(
            cls(**vars(features)), force_limit_n=conditions.limits.force_n, gripper=conditions.gripper
        )


def _list_range_warnings(size_m: Vector, mass_kg: float | None, measured_range: MeasuredRange) -> list[str]:
    names = ("length", "width", "height")
    sides = zip(names, size_m, measured_range.smallest_m, measured_range.largest_m, strict=True)
    checks = [(name, value, low, high, _SIZE_TOLERANCE_M, "mm") for name, value, low, high in sides]
    if mass_kg is not None:
        checks.append(("mass", mass_kg, measured_range.lightest_kg, measured_range.heaviest_kg, 0, "g"))
    return [
        f"The {name}, {value * 1000:.0f} {unit}, is outside the {low * 1000:.0f}-{high * 1000:.0f} {unit} "
        "for which success was measured."
        for name, value, low, high, tolerance, unit in checks
        if not low - tolerance <= value <= high + tolerance
    ]


def add_assumed_mass(features: Features, mass_range_kg: Range, measured_range: MeasuredRange) -> Features:
    """Return `features` of an object with no stated mass, with a warning that names the drawn masses."""
    low_kg, high_kg = mass_range_kg
    warning = (
        f"`mass_kg` is not set, so each simulated trial draws a mass of {low_kg * 1000:.0f}-"
        f"{high_kg * 1000:.0f} g. Set it to rehearse with the real mass."
    )
    is_measured = high_kg <= measured_range.heaviest_kg
    if not is_measured:
        warning += f" Success was measured only up to {measured_range.heaviest_kg * 1000:.0f} g."
    return replace(
        features, in_range=features.in_range and is_measured, warnings=(*features.warnings, warning)
    )


def build_features(
    measurement: Measurement, encoding: Array, measured_range: MeasuredRange, mass_kg: float | None
) -> Features:
    """`encoding` is the encoder's output: size, class logits, then the latent's mean and deviation."""
    encoder_size, logits, latent = np.split(encoding.astype(float), [3, 3 + len(SHAPES)])
    latent_mean, latent_std = np.split(latent, 2)
    odds = np.exp(logits - logits.max())
    length_m, width_m, height_m = map(float, measurement.size)
    range_warnings = _list_range_warnings(measurement.size, mass_kg, measured_range)
    return Features(
        feature=tuple(latent_mean.tolist()),
        feature_std=tuple(latent_std.tolist()),
        shape=SHAPES[int(odds.argmax())],
        shape_probabilities=dict(zip(SHAPES, (odds / odds.sum()).tolist(), strict=True)),
        size_m=(length_m, width_m, height_m),
        encoder_size_m=tuple((encoder_size * ENCODER_SIZE_UNIT_M).tolist()),
        width_profile_m=tuple(measurement.profile[0].tolist()),
        height_profile_m=tuple(measurement.profile[1].tolist()),
        is_disc=bool(measurement.is_disc),
        in_range=not range_warnings,
        warnings=(*measurement.warnings, *range_warnings),
        end_setbacks_m=tuple(measure_end_setbacks(measurement).ravel().tolist()),
    )
