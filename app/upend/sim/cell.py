"""The simulated cell: a batch of independent trials on `mujoco.batch`."""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import canonicalize_quaternion, norm
from upend.sim.batches import MixedBatch
from upend.sim.scene import (
    ARM_QPOS,
    FINGER_QPOS,
    GRIPPER_CONTACT_SENSOR,
    OBJECT_QPOS,
    SPRING_ACTUATORS,
    TABLE_CONTACT_SENSOR,
    create_trial_model,
    get_scene_template,
)
from upend.sim.solids import TIMESTEP_S
from upend.task.cell import CellState
from upend.task.compliance import STEP_DURATION_S, compute_gripper_pose, compute_linear_gains, compute_target
from upend.task.conditions import Conditions
from upend.task.goal import Goal, GoalBatch
from upend.task.initial_state import InitialState, InitialStateSampler, sample_pivot_start
from upend.task.objects import Solid
from upend.task.reward import compute_rotation_reward
from upend.task.sensors import NoisySensors
from upend.task.state import STATE_SIZE
from upend.task.suites import UNITARY_BOX

DISTURBANCE_DISTANCE_M = 0.015
_MIN_GRIP_WIDTH_M = 0.002
_MAX_GRIP_SPEED_M_PER_S = 0.01
_MAX_WHOLE_STEP_DAMPING_N_S_PER_M = compute_linear_gains(3000.0).damping
"""Above this damping the time step is halved. The arm's damper is integrated implicitly, which adds
damping x time step to its mass in an impact: at 12 N/mm, 5 ms would double the mass."""

type SeededStart = tuple[InitialState, np.random.Generator]


def seeded_start(
    solid: Solid,
    conditions: Conditions,
    seed: int | np.random.Generator,
    sample_initial_state: InitialStateSampler = sample_pivot_start,
) -> SeededStart:
    """Return a trial's initial state, and the generator that goes on to draw its sensor noise."""
    rng = np.random.default_rng(seed)
    volume_m3 = get_scene_template(solid, conditions.gripper).volume_m3
    return sample_initial_state(solid, volume_m3, conditions, rng), rng


class SimCell:
    """A `CellBatch` in which each environment has its own object, conditions and random numbers.

    `place` a trial in an environment before acting on it. No environment's result depends on another's.
    With `halves_stiff_steps`, a heavily damped arm is simulated at half of `timestep_s`.
    """

    def __init__(
        self,
        env_count: int,
        thread_count: int = 1,
        timestep_s: float = TIMESTEP_S,
        halves_stiff_steps: bool = True,
    ) -> None:
        model = get_scene_template(UNITARY_BOX).model
        self._batches = MixedBatch(model, env_count, thread_count)
        self.batch = self._batches.primary
        """Holds every environment's state."""
        self.models = [model] * env_count
        self.initial_states: dict[int, InitialState] = {}
        self.observation = np.zeros((env_count, STATE_SIZE), np.float32)
        self.readout = CellState.create_empty(env_count)
        self.disturbance_tilt_rad = np.zeros(env_count)
        """The tilt below which the fingers are still to be knocked away; -inf once they have been."""
        self._qpos = self.batch.bind("qpos")
        self._qvel = self.batch.bind("qvel")
        self._targets = self.batch.bind("ctrl")[:, SPRING_ACTUATORS]
        self._scratch_data: dict[int, mujoco.MjData] = {}
        self._timestep_s = timestep_s
        self._halves_stiff_steps = halves_stiff_steps
        self._substep_count = round(STEP_DURATION_S / timestep_s)
        self._sensors = NoisySensors(env_count)
        self._goals = GoalBatch(env_count)
        self._generators: dict[int, np.random.Generator] = {}
        self._is_disc = np.zeros(env_count, bool)
        self._is_rod = np.zeros(env_count, bool)
        self._paces = np.ones(env_count, int)
        self._timestep_divisors = np.ones(env_count, int)
        self._pitch_ranges_rad = np.zeros((env_count, 2))
        self._max_openings_m = np.zeros(env_count)

    def place(self, env_indices: Array, starts: Sequence[SeededStart]) -> None:
        """Reset each of `env_indices` to the start of a new trial."""
        for env_index, (initial_state, rng) in zip(env_indices, starts, strict=True):
            self._configure_env(env_index, initial_state, rng)
        self._batches.set_models(self.models)
        self._batches.reset(env_indices)
        for env_index, (start, _) in zip(env_indices, starts, strict=True):
            fingers_m = (start.finger_width_m / 2,) * 2
            self._qpos[env_index] = (
                *start.fingertip_position_m,
                start.pitch_rad,
                *fingers_m,
                *start.object_pose,
            )
        state = self.readout
        for field in (
            state.time_s,
            state.force_n,
            state.peak_force_n,
            state.touched_gripper,
            state.is_gripping,
        ):
            field[env_indices] = 0
        state.touched_table[env_indices], state.fault[env_indices] = True, ""
        tilt_rad = self._goals.compute_errors(env_indices, self._qpos[env_indices, None, OBJECT_QPOS])[:, 0]
        state.tilt_rad[env_indices] = state.peak_tilt_rad[env_indices] = tilt_rad
        self._update_observation(env_indices)

    def replace_objects(self, env_indices: Array, sample_initial_state: InitialStateSampler) -> None:
        """Give each environment a new object like its last, at a new start. The wall and the gripper stay."""
        starts = []
        configurations = self._get_configuration(env_indices)
        for env_index, (x, y, z, pitch_rad, width_m) in zip(env_indices, configurations, strict=True):
            old = self.initial_states[env_index]
            new, rng = seeded_start(
                old.solid, old.conditions, self._generators[env_index], sample_initial_state
            )
            new = replace(
                new,
                fingertip_position_m=(x, y, z),
                pitch_rad=pitch_rad,
                finger_width_m=width_m,
                stiffness_n_per_m=old.stiffness_n_per_m,
                wall_height_m=old.wall_height_m,
                wall_error_m=old.wall_error_m,
            )
            starts.append((new, rng))
        time_s = self.readout.time_s[env_indices]
        self.place(env_indices, starts)
        self.readout.time_s[env_indices] = time_s

    def apply_actions(self, env_indices: Array, actions: Array, is_paced: Array) -> None:
        state = self.readout
        # The disturbance follows the policy's observation, so the policy has no warning of it.
        is_disturbed = is_paced & (state.tilt_rad[env_indices] < self.disturbance_tilt_rad[env_indices])
        self._qpos[env_indices[is_disturbed], 0] += DISTURBANCE_DISTANCE_M
        self.disturbance_tilt_rad[env_indices[is_disturbed]] = -np.inf

        self._targets[env_indices] = compute_target(
            self._get_configuration(env_indices),
            actions,
            self._pitch_ranges_rad[env_indices],
            self._max_openings_m[env_indices],
        )
        for field in (state.peak_force_n, state.peak_tilt_rad, state.touched_gripper, state.touched_table):
            field[env_indices] = 0
        paces = np.where(is_paced, self._paces[env_indices], 1)
        rollout_counts = paces * self._timestep_divisors[env_indices]
        for rollout_index in range(rollout_counts.max(initial=0)):
            self._simulate_substeps(env_indices[rollout_counts > rollout_index])
        state.time_s[env_indices] += paces * STEP_DURATION_S

        width_m = self._qpos[env_indices, FINGER_QPOS].sum(axis=1)
        is_at_rest = abs(self._qvel[env_indices, FINGER_QPOS].sum(axis=1)) < _MAX_GRIP_SPEED_M_PER_S
        state.is_gripping[env_indices] = (actions[:, 4] < 0) & (width_m > _MIN_GRIP_WIDTH_M) & is_at_rest
        self._update_observation(env_indices[state.fault[env_indices] == ""])

    def compute_rotation_rewards(self) -> Array:
        """Return the paper's eq. 3 for each environment, on true state."""
        return compute_rotation_reward(self.readout.object_pose[:, 3:], self._is_disc, self._is_rod)

    def _configure_env(self, env_index: int, initial_state: InitialState, rng: np.random.Generator) -> None:
        solid, conditions = initial_state.solid, initial_state.conditions
        gains = compute_linear_gains(initial_state.stiffness_n_per_m, conditions.limits.gain_scale)
        divisor = 2 if self._halves_stiff_steps and gains.damping > _MAX_WHOLE_STEP_DAMPING_N_S_PER_M else 1
        self.initial_states[env_index] = initial_state
        self.models[env_index] = create_trial_model(initial_state, self._scratch_data)
        self.models[env_index].opt.timestep = self._timestep_s / divisor
        self.disturbance_tilt_rad[env_index] = np.pi / 2 - initial_state.disturbance_angle_rad
        self._generators[env_index] = rng
        self._sensors.reset(env_index, initial_state, rng)
        self._goals.set_goal(env_index, Goal.from_solid(solid, initial_state.mass_shift_m))
        self._is_disc[env_index], self._is_rod[env_index] = solid.is_disc, solid.is_rod
        self._paces[env_index] = conditions.pace
        self._timestep_divisors[env_index] = divisor
        self._pitch_ranges_rad[env_index] = conditions.pitch_range_rad
        self._max_openings_m[env_index] = conditions.gripper.max_opening_m

    def _simulate_substeps(self, env_indices: Array) -> None:
        state, model = self.readout, self.batch.model
        shape = (len(env_indices), self._substep_count)
        records = {
            "qpos": np.zeros((*shape, model.nq)),
            "qfrc_constraint": np.zeros((*shape, model.nv)),
            "sensordata": np.zeros((*shape, model.nsensordata)),
        }
        has_failed = self._batches.rollout(self._substep_count, env_indices, records)
        state.fault[env_indices[has_failed]] = "unstable"
        # Only contact constrains the three slides, so this is what a wrist sensor reads.
        forces_n = records["qfrc_constraint"][:, :, :3]
        tilts_rad = self._goals.compute_errors(env_indices, records["qpos"][..., OBJECT_QPOS])
        has_contact = records["sensordata"].max(axis=1) > 0
        state.force_n[env_indices], state.tilt_rad[env_indices] = forces_n[:, -1], tilts_rad[:, -1]
        state.peak_force_n[env_indices] = np.maximum(
            state.peak_force_n[env_indices], norm(forces_n).max(axis=1)
        )
        state.peak_tilt_rad[env_indices] = np.maximum(state.peak_tilt_rad[env_indices], tilts_rad.max(axis=1))
        state.touched_gripper[env_indices] |= has_contact[:, GRIPPER_CONTACT_SENSOR]
        state.touched_table[env_indices] |= has_contact[:, TABLE_CONTACT_SENSOR]

    def _get_configuration(self, env_indices: Array) -> Array:
        qpos = self._qpos[env_indices]
        return np.column_stack([qpos[:, ARM_QPOS], qpos[:, FINGER_QPOS].sum(axis=1)])

    def _update_observation(self, env_indices: Array) -> None:
        state = self.readout
        configuration = self._get_configuration(env_indices)
        object_pose, gripper_pose = self._qpos[env_indices, OBJECT_QPOS], compute_gripper_pose(configuration)
        object_pose[:, 3:] = canonicalize_quaternion(object_pose[:, 3:])
        state.object_pose[env_indices], state.gripper_pose[env_indices] = object_pose, gripper_pose
        state.finger_width_m[env_indices] = configuration[:, 4]
        self.observation[env_indices] = self._sensors.read_state(
            env_indices, object_pose, gripper_pose, state.force_n[env_indices]
        )
