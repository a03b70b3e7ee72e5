"""Third-party depth images and scans, against their model-measured sizes."""

import csv
import json

import numpy as np
import pytest

from upend.errors import InvalidInputError
from upend.perception.io.upload import DepthUpload, measure_upload
from upend.sim.sides import find_sides
from upend.sim.twins import create_twin_from_measurement, create_twin_from_mesh

ERROR_CODES_BY_PHRASE = {
    "several objects": "several_objects",
    "transparent": "object_not_seen",
    "no object": "no_object",
}


def load_entries(shared, directory):
    matches = [
        entry
        for entry in json.loads((shared / "MANIFEST.json").read_text())
        if entry["path"].startswith(directory)
    ]
    assert matches
    return [(entry, (shared / entry["path"]).read_bytes()) for entry in matches]


def test_recorded_depth_image_gives_expected_size_or_error(shared, subtests):
    for entry, data in load_entries(shared, "depth/"):
        expected = entry["expected"]
        roi = tuple(np.add(entry["object"]["bbox_xyxy"], (-20, -20, 20, 20))) if "a roi" in expected else None
        upload = DepthUpload(
            data, entry["path"], depth_scale=entry["metres_per_unit"], roi=roi, **entry["intrinsics"]
        )
        with subtests.test(entry["path"]):
            if expected.startswith("refused"):
                with pytest.raises(InvalidInputError) as caught:
                    measure_upload(upload)
                assert [caught.value.code] == [
                    code for phrase, code in ERROR_CODES_BY_PHRASE.items() if phrase in expected
                ]
            else:
                errors_m = np.abs(np.subtract(measure_upload(upload).size, entry["object"]["lwh_m"]))
                assert (errors_m <= (0.015, 0.015, 0.006)).all(), errors_m


def test_scanned_mesh_gives_expected_size_and_stability(shared, subtests):
    for entry, data in load_entries(shared, "meshes/"):
        with subtests.test(entry["path"]):
            twin = create_twin_from_mesh(data, entry["path"], None, None)
            assert twin.can_stand == entry["can_stand_model_measured"]
            assert twin.solid.size == pytest.approx(entry["extents_lwh_m"], abs=0.003)


@pytest.mark.parametrize("scene", ["learn5", "learn7", "learn10"])
def test_depth_twin_of_real_carton_is_one_part(shared, scene):
    with (shared / "scenes/objects.csv").open() as file:
        rois = [
            tuple(map(int, row["roi"].split(","))) for row in csv.DictReader(file) if row["scene"] == scene
        ]
    assert rois
    data = (shared / f"scenes/{scene}_depth.png").read_bytes()
    for roi in rois:
        upload = DepthUpload(
            data, "scene.png", depth_scale=0.001, roi=roi, fx=525, fy=525, cx=319.5, cy=239.5
        )
        assert len(create_twin_from_measurement(measure_upload(upload), "box", None).solid.parts) == 1


def test_scan_with_rounded_edges_has_sides_when_lowered_slowly(shared):
    [path] = (shared / "products/validation").glob("House_of_Cards_*")
    twin = create_twin_from_mesh(path.read_bytes(), path.name, "m", None)
    assert not twin.can_stand
    assert find_sides(twin.solid)[0].standing_height_m == pytest.approx(0.191, abs=0.001)
