"""The functions that an upload worker runs. Results are pickled, so each is as small as possible."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from upend.common.enums import ObjectSource
from upend.perception.io.preview import render_preview_png
from upend.perception.io.upload import DepthUpload, measure_upload
from upend.perception.measurement.orientation import orient_measurement
from upend.perception.measurement.result import Measurement
from upend.sim import twins
from upend.sim.camera import measure_in_object_frame
from upend.sim.sides import find_sides
from upend.task.objects import Shape, Solid
from upend.task.sides import Side, orient_solid


@dataclass(frozen=True)
class MeasuredObject:
    solid: Solid
    sides: tuple[Side, ...]
    measurement: Measurement
    """In the frame of `solid`."""
    side_measurements: tuple[Measurement, ...]
    """One in the frame of each of `sides`."""


def format_size_mm(solid: Solid) -> str:
    return f"{' x '.join(f'{side * 1000:.4g}' for side in solid.size)} mm"


def _measure_rendered_image(solid: Solid) -> Measurement:
    """Omit the warnings, which tell a user how to arrange a real camera and scene."""
    return replace(measure_in_object_frame(solid), warnings=())


def measure_solid(solid: Solid, sides: Sequence[Side] | None = None) -> MeasuredObject:
    """Measure a rendered depth image of `solid` for each of `sides`, which are found if None."""
    sides = tuple(find_sides(solid) if sides is None else sides)
    measurement = _measure_rendered_image(solid)
    side_measurements = tuple(
        _measure_rendered_image(orient_solid(solid, side)) if side.yaw_rad else measurement for side in sides
    )
    return MeasuredObject(solid, sides, measurement, side_measurements)


def orient_image(solid: Solid, sides: Sequence[Side], measurement: Measurement) -> MeasuredObject:
    """Express the `measurement` from which the twin `solid` was built in its frame and those of `sides`."""
    assert solid.vertices is not None
    yaw_rad = twins.find_twin_yaw(solid.vertices, measurement, solid.shape)
    side_measurements = tuple(orient_measurement(measurement, yaw_rad + side.yaw_rad) for side in sides)
    return MeasuredObject(solid, tuple(sides), orient_measurement(measurement, yaw_rad), side_measurements)


def measure_image_twin(measurement: Measurement, shape: Shape, mass_kg: float | None) -> MeasuredObject:
    """Build the twin of a measured image, and find its sides. `shape` is the encoder's class."""
    solid = twins.create_twin_from_measurement(measurement, shape, mass_kg).solid
    return orient_image(solid, find_sides(solid), replace(measurement, selection=None))


def measure_image(image: DepthUpload) -> Measurement:
    """Measure the object in `image`, without the scene images that only a preview needs."""
    return replace(measure_upload(image), selection=None)


def measure_mesh(data: bytes, filename: str, unit: str | None, mass_kg: float | None) -> MeasuredObject:
    """Build the twin of a mesh file, find its sides, and measure a rendered depth image for each."""
    return measure_solid(twins.create_twin_from_mesh(data, filename, unit, mass_kg).solid)


def measure_stored_upload(
    source: ObjectSource, data: bytes, camera: bytes | None, options: dict[str, Any]
) -> Measurement:
    """Measure the stored image of an object whose `source` is "depth" or "capture"."""
    if source == ObjectSource.DEPTH:
        return measure_upload(DepthUpload(depth=data, camera=camera, **options))
    # It imports the hardware package, which no other upload needs.
    from upend.service.objects import captures

    return captures.measure_stored_capture(data, options)


def measure_stored_twin(
    solid: Solid,
    sides: Sequence[Side],
    source: ObjectSource,
    data: bytes,
    camera: bytes | None,
    options: dict[str, Any],
) -> MeasuredObject:
    """Return `measure_stored_upload` in the frames of its twin `solid` and of `sides`."""
    measurement = replace(measure_stored_upload(source, data, camera, options), selection=None)
    return orient_image(solid, sides, measurement)


def restore_true_shape(
    solid: Solid, source: ObjectSource, data: bytes, camera: bytes | None, options: dict[str, Any]
) -> Solid:
    """Return the hull `solid` with the true shape from its stored upload, if that gives one."""
    assert solid.vertices is not None
    if source == ObjectSource.MESH:
        true_shape = twins.restore_shape_from_mesh(solid.vertices, data, options["filename"], options["unit"])
    else:
        measurement = measure_stored_upload(source, data, camera, options)
        true_shape = twins.restore_shape_from_measurement(solid.vertices, measurement, solid.shape)
    return replace(solid, true_shape=true_shape)


def render_stored_preview(
    source: ObjectSource, data: bytes, camera: bytes | None, options: dict[str, Any]
) -> bytes:
    """Return the PNG preview of `measure_stored_upload`."""
    return render_preview_png(measure_stored_upload(source, data, camera, options))
