import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.shapes import L_BOXES_MM, create_box_mesh, create_box_parts
from upend.geometry.true_shape import TrueShape


def test_mass_properties_of_parts_match_trimesh():
    shape, mesh = TrueShape.from_parts(create_box_parts(L_BOXES_MM)), create_box_mesh(L_BOXES_MM)
    assert shape.volume_m3 == pytest.approx(mesh.volume)
    assert shape.centre_of_mass_m == pytest.approx(mesh.center_mass)
    assert shape.inertia_m2 == pytest.approx(mesh.moment_inertia / mesh.mass)


def test_transform_equals_shape_of_transformed_parts():
    parts_m, rotation, offset_m = create_box_parts(L_BOXES_MM), Rotation.random(rng=0), (0.1, -0.2, 0.3)
    actual = TrueShape.from_parts(parts_m).transform(rotation.as_matrix(), offset_m)
    expected = TrueShape.from_parts(rotation.apply(part_m) + offset_m for part_m in parts_m)
    assert np.array(actual.parts_m) == pytest.approx(np.array(expected.parts_m))
    assert actual.centre_of_mass_m == pytest.approx(expected.centre_of_mass_m)
    assert actual.inertia_m2 == pytest.approx(expected.inertia_m2)


def test_json_round_trip_is_exact():
    shape = TrueShape.from_parts(create_box_parts(L_BOXES_MM)).transform(Rotation.random(rng=0).as_matrix())
    restored = TrueShape.from_json(json.loads(json.dumps(shape.to_json())))
    np.testing.assert_equal(vars(restored), vars(shape))
