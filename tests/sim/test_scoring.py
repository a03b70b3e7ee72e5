"""The masses and the upright poses by which simulated trials are scored."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from upend.sim.camera import render_and_measure
from upend.sim.cell import SimCell, seeded_start
from upend.sim.trials import TrialSpec, run_trials
from upend.sim.twins import create_twin_from_mesh
from upend.task.conditions import NOMINAL
from upend.task.objects import Solid


def test_unknown_mass_follows_density_range_without_cap():
    solid = Solid("box", (0.185, 0.15, 0.05))
    masses_kg = [seeded_start(solid, NOMINAL, seed)[0].mass_kg for seed in range(200)]
    assert (min(masses_kg), max(masses_kg)) == pytest.approx((0.2775, 1.3875), abs=0.03)


@pytest.mark.parametrize(("lean_deg", "expected_tilt_deg"), [(8, 0), (-8, 0), (0, 8), (30, 22)])
def test_tilt_is_measured_from_nearest_resting_facet(lean_deg, expected_tilt_deg):
    # A short prism whose end is a ridge: it rests on the facet to either side, 8 degrees off its axis.
    ridge_m = 0.04 * np.tan(np.radians(8))
    outline = [(-0.03, 0), (-0.03 + ridge_m, 0.04), (-0.03 + ridge_m, -0.04), (0.03, 0.04), (0.03, -0.04)]
    vertices = np.array([(x, y, z) for x, y in outline for z in (-0.015, 0.015)])
    solid = Solid("box", (0.06, 0.08, 0.03), 0.1, vertices, (np.cos(np.radians(8)), np.sin(np.radians(8)), 0))
    initial_state, rng = seeded_start(solid, NOMINAL, 0)
    cell = SimCell(1)
    cell.place(np.arange(1), [(replace(initial_state, object_position_m=(0.3, 0, 0.2)), rng)])
    rotation = Rotation.from_euler("zy", [lean_deg, -90], degrees=True)
    cell.batch.bind("qpos")[0, -4:] = rotation.as_quat(scalar_first=True)
    # The object falls freely during the step, so it keeps its orientation.
    cell.apply_actions(np.arange(1), np.zeros((1, 5)), np.ones(1, bool))
    assert np.degrees(cell.readout.tilt_rad[0]) == pytest.approx(expected_tilt_deg, abs=0.01)


def test_scan_that_stands_on_neighbouring_facet_succeeds(shared, bundle):
    path = shared / "cases" / "pudding_box.ply"
    solid = create_twin_from_mesh(path.read_bytes(), path.name, None, 0.187).solid
    features = bundle.features(render_and_measure(solid))
    specs = [TrialSpec(solid, features, NOMINAL, seed) for seed in range(50)]
    assert sum(result.success for result in run_trials(bundle.policy("adaptive"), specs)) >= 48
