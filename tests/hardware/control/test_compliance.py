"""The arm process's arithmetic, with no process."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from upend.emulator.config import EmulatorConfig
from upend.hardware.control.admittance import AdmittanceController
from upend.hardware.control.limiter import MotionLimiter
from upend.hardware.control.wrench_compensation import WrenchCompensator
from upend.hardware.transforms import CellTransforms
from upend.sim.cell import SimCell, seeded_start
from upend.task import compliance
from upend.task.conditions import NOMINAL, apply_overrides
from upend.task.suites import UNITARY_BOX

CONFIG = EmulatorConfig().build_cell_config()
CYCLE_S, LIMITS = CONFIG.arm.cycle_s, CONFIG.limits


def run_step(admittance, limiter, action, load=lambda position: (0.0,) * 6):
    admittance.begin_step(
        compliance.compute_target(np.array([[*limiter.position[:4], 0]]), np.array([[*action, 0]]))[
            0
        ].tolist()
    )
    while not admittance.is_done:
        limiter.advance_cycle(admittance.compute_velocity(load(limiter.position)))


@pytest.mark.parametrize("stiffness", [1000, 12000])
def test_action_displacement_matches_simulation(stiffness):
    sim, env_indices = SimCell(1, timestep_s=0.001), np.array([0])
    sim.place(
        env_indices, [seeded_start(UNITARY_BOX, apply_overrides(NOMINAL, stiffness_n_per_m=stiffness), 0)]
    )
    config = EmulatorConfig(stiffness_n_per_m=stiffness).build_cell_config()
    limiter = MotionLimiter(
        LIMITS, CYCLE_S, (*sim.readout.gripper_pose[0, :3], compliance.START_PITCH_RAD, 0, 0)
    )
    admittance = AdmittanceController(config, limiter)
    for action in [(1, 1, 1, 1)] * 3 + [
        (0.2, -0.5, 0.1, -0.3),
        (-1, 0, 0.3, 0),
        (0, 0.1, 0, 1),
        (0, 0, 0, 0),
    ]:
        before = np.subtract(limiter.position[:3], sim.readout.gripper_pose[0, :3])
        sim.apply_actions(env_indices, np.array([[*action, -1]]), np.array([True]))
        run_step(admittance, limiter, action)
        pose = sim.readout.gripper_pose[0]
        assert limiter.position[:3] - pose[:3] == pytest.approx(before, abs=0.001)
        assert limiter.position[3] == pytest.approx(2 * np.arctan2(pose[5], pose[3]), abs=0.01)


@pytest.mark.parametrize(("stiffness", "push", "force"), [(1000, 0.2, 5), (1000, 1, 10), (12000, 1, 10)])
def test_force_settles_on_a_stiff_wall_despite_sensor_delay(stiffness, push, force):
    limiter = MotionLimiter(LIMITS, CYCLE_S, (0.02, 0, 0.1, 0.8, 0, 0))
    admittance, forces_n = (
        AdmittanceController(EmulatorConfig(stiffness_n_per_m=stiffness).build_cell_config(), limiter),
        [0.0] * 4,
    )

    def compute_wall_load(position):
        forces_n.append(max(-15_000 * position[0], 0))
        return (forces_n[-4], 0, 0, 0, 0, 0)

    for _ in range(12):
        run_step(admittance, limiter, (-push, 0, 0, 0), compute_wall_load)
    assert max(forces_n) < 30
    assert forces_n[-90:] == pytest.approx([force] * 90, abs=0.2)


@pytest.mark.parametrize(("stiffness", "cycle_s", "pace"), [(1000, CYCLE_S, 3.4), (20000, 0.008, 2)])
def test_raised_force_limit_settles_at_that_force(stiffness, cycle_s, pace):
    config = CONFIG.model_copy(
        update={
            "arm": CONFIG.arm.model_copy(update={"cycle_s": cycle_s}),
            "compliance": CONFIG.compliance.model_copy(update={"stiffness_n_per_m": stiffness, "pace": pace}),
        }
    )
    limiter = MotionLimiter(LIMITS.model_copy(update={"speed_m_s": 0.1}), cycle_s, (0.02, 0, 0.1, 0.8, 0, 0))
    admittance = AdmittanceController(config, limiter, 40)
    for _ in range(20):
        run_step(admittance, limiter, (-1, 0, 0, 0), lambda position: (max(-5000 * position[0], 0), *[0] * 5))
    assert -5000 * limiter.position[0] == pytest.approx(40, abs=0.5)


@pytest.mark.parametrize(
    ("file_force_n", "requested_n", "force_limit_n", "trip_force_n"),
    [
        (15, 40, 10, 15),
        (40, 40, 10, 40),
        (60, 40, 20, 60),
        (100, 1000, 40, 100),
        (100, 10, 10, 40),
        (100, np.nan, 10, 40),
    ],
)
def test_cell_file_bounds_force_limit_and_trip_force(file_force_n, requested_n, force_limit_n, trip_force_n):
    limits = LIMITS.model_copy(update={"force_n": file_force_n})
    assert limits.clamp_force_limit(requested_n) == force_limit_n
    assert limits.compute_trip_force(force_limit_n) == trip_force_n


def test_stated_grip_force_does_not_follow_the_force_limit():
    gripper = CONFIG.gripper
    assert gripper.select_grip_force(30) == 30
    assert gripper.model_copy(update={"force_n": 10}).select_grip_force(30) == 10


def test_limiter_bounds_random_velocities():
    rng = np.random.default_rng(0)
    limits = LIMITS.model_copy(update={"workspace_min_m": (0, 0, 0), "workspace_max_m": (0.01, 0.02, 0.005)})
    limiter, path = MotionLimiter(limits, CYCLE_S, (0.005, 0.005, 0.002, 0, 0, 0)), []
    for _ in range(300):
        desired_velocity = (rng.normal(size=6) * 10 ** rng.uniform(-2, 2, 6)).tolist()
        for _ in range(rng.integers(1, 60)):
            limiter.advance_cycle(desired_velocity)
            path.append(limiter.position)
    for part, speed, acceleration in (
        (np.array(path)[:, :3], limits.speed_m_s, limits.acceleration_m_s2),
        (np.array(path)[:, 3:], *np.radians([limits.turn_deg_s, limits.turn_acceleration_deg_s2])),
    ):
        for order, limit in ((1, speed), (2, acceleration)):
            assert np.linalg.norm(
                np.diff(part, order, axis=0), axis=1
            ).max() / CYCLE_S**order == pytest.approx(limit)
    overshoot_m = np.append(-np.min(path, axis=0)[:3], np.max(path, axis=0)[:3] - limits.workspace_max_m)
    assert ((overshoot_m <= 0) & (overshoot_m > -1e-3)).all()


def test_sensor_bias_is_independent_of_pitch():
    tool, offset = CONFIG.tool, np.array([3, -8, 20, 0.1, 0.2, -0.3])

    def simulate_reading(rotation, push):
        weight, push = rotation.T @ (0, 0, -9.81 * tool.mass_kg), rotation.T @ push
        return offset + np.append(
            weight + push, np.cross(tool.centre_of_mass_m, weight) + np.cross(tool.tip_m, push)
        )

    first, second = Rotation.from_euler("xyz", [(3, 0.1, 0), (2.5, -1.2, 0.4)]).as_matrix()
    compensator = WrenchCompensator(CONFIG)
    compensator.estimate_bias([simulate_reading(first, (0, 0, 0))], first)
    assert compensator.compute_tip_wrench(simulate_reading(second, (4, -1, 2)), second) == pytest.approx(
        (4, -1, 2, 0, 0, 0), abs=1e-9
    )


def test_pitch_leans_the_flange_away_from_the_wall():
    transforms = CellTransforms(CONFIG.frame, CONFIG.tool.model_copy(update={"yaw_deg": 40}))
    flange = transforms.compute_flange_pose((0.1, 0.05, 0.02, np.pi / 6, 0, 0))
    assert flange[:3, 3] == pytest.approx((0.75 - 0.1 - 0.09, -0.05, 0.02 + 0.18 * np.cos(np.pi / 6)))
    for pitch in (-0.8, 0, np.pi / 2):
        configuration = (0.1, 0.05, 0.02, pitch, 0.2, -0.3)
        assert transforms.compute_configuration(
            transforms.compute_flange_pose(configuration)
        ) == pytest.approx(configuration)
