"""The training task of `adaptive`: its trials, its reward's inputs and its critic's observation."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import compute_axes, dot, norm
from upend.sim.cell import SimCell
from upend.sim.scene import OBJECT_QPOS
from upend.sim.trials import TrialSpec
from upend.skills.features import TrialFeatures
from upend.skills.object_frame import compute_working_frame
from upend.skills.policies.scene_terms import GEOMETRY_SIZE, IS_DISC_COLUMN, encode_geometry, encode_scene
from upend.skills.policies.surface import (
    CONTEXT_SIZE,
    FINGER_THICKNESS_SCALING,
    encode_context,
    encode_surface,
)
from upend.task.compliance import ACTION_SIZE, NOMINAL_STIFFNESS_N_PER_M
from upend.task.initial_state import InitialState
from upend.task.limits import NOMINAL_FORCE_N
from upend.task.pivot import PivotEpisodeBatch
from upend.task.state import build_state
from upend_training.envs.object_examples import Example
from upend_training.envs.objects import sample_trial_spec
from upend_training.envs.randomization import sample_conditions
from upend_training.envs.rewards import SAFELY_UPRIGHT_RAD, RewardInputs, compute_reward_terms

STANDS_FREE_COLUMN = 0
"""Of the critic's input: the fraction of the steps needed for success that the object has stood free."""
_STEPS_TO_SUCCEED = 4
_USER_EXAMPLE_FRACTION = 0.3
_STRICT_PROGRESS = 0.25
"""The fraction of the training after which failures are repeated more, and slips and impacts cost more."""
_GENTLE_FORCE_N = 16.0
"""The force above which a contact is penalized, in a nominal cell at a 10 N limit."""
_MAX_RETRY_COUNT = 3
"""Keeps a trial that no policy can solve from filling the queue."""
_DISTANCE_UNIT_M = 0.05
_HIDDEN_PARAMETER_COUNT = 21
_RELEASED_PARAMETER_COUNT = 15
"""Those that release 0.1.0's critics read. Later inputs go last, so that its weights can be fine-tuned."""


def _encode_hidden_parameters(start: InitialState) -> list[float]:
    """Return the constants of a trial that the policy cannot observe, each scaled to about 1."""
    solid, conditions = start.solid, start.conditions
    gain_scale, centre_of_mass_m = conditions.limits.gain_scale, solid.centre_of_mass_m
    last_part_m = solid.true_shape.parts_m[-1].mean(axis=0) if solid.true_shape else np.zeros(3)
    return [
        np.log(start.mass_kg / gain_scale / 0.1),
        start.mass_kg / gain_scale / 0.3,
        10 * (centre_of_mass_m[0] + start.mass_shift_m) / solid.size[0],
        5 * start.table_friction - 2,
        5 * start.wall_friction - 2,
        5 * start.finger_friction - 5,
        np.log(start.stiffness_n_per_m / gain_scale / 2000),
        start.wall_height_m / 0.05 - 2.6,
        conditions.pose_dropout_probability > 0,
        np.log(conditions.pace),
        FINGER_THICKNESS_SCALING.encode(conditions.gripper.finger_size_m[1]),
        solid.vertices is not None,
        solid.shape == "peg",
        10 * solid.up[1],
        10 * solid.up[2],
        5 * centre_of_mass_m[2] / solid.size[2],
        conditions.has_pose_delay,
        conditions.position_bias_std_m > 0,
        # The last part is the hang tab or the cap, if there is one. The camera cannot see its underside.
        *(3 * last_part_m / solid.size),
    ]


class AdaptiveTrainingTask:
    """Rewards standing the object up and releasing it, gently. Failed trials are queued to be repeated.

    `user_examples` get a fixed fraction of the trials, however few they are. `get_progress` runs from 0 to 1
    over the training.
    """

    def __init__(
        self,
        env_count: int,
        examples: Sequence[Example],
        user_examples: Sequence[Example],
        rng: np.random.Generator,
        get_progress: Callable[[], float],
    ) -> None:
        self._examples = examples
        self._user_examples = user_examples
        self._rng = rng
        self._get_progress = get_progress
        self._trials: dict[int, tuple[TrialSpec, int]] = {}
        """The spec of each environment, and how often it has been repeated."""
        self._failed_trials: deque[tuple[TrialSpec, int]] = deque(maxlen=2000)
        self._geometry = np.zeros((env_count, GEOMETRY_SIZE), np.float32)
        self._context = np.zeros((env_count, CONTEXT_SIZE), np.float32)
        self._hidden_parameters = np.zeros((env_count, _HIDDEN_PARAMETER_COUNT))
        self._length_m = np.zeros(env_count)
        self._gain_scale = np.ones(env_count)
        self._force_threshold_n = np.zeros(env_count)
        self._last_tilt_rad = np.zeros(env_count)
        self._last_potential = np.zeros(env_count)
        self._last_action = np.zeros((env_count, ACTION_SIZE), np.float32)
        self._free_step_count = np.zeros(env_count)
        self._had_slip_or_impact = np.zeros(env_count, bool)

    def sample_trial(self, env_index: int) -> TrialSpec:
        rng = self._rng
        if env_index in self._trials and (
            self._free_step_count[env_index] < _STEPS_TO_SUCCEED or self._had_slip_or_impact[env_index]
        ):
            spec, retry_count = self._trials[env_index]
            if retry_count < _MAX_RETRY_COUNT and rng.random() < (
                0.5 if spec.conditions.has_pose_delay else 0.8
            ):
                self._failed_trials.append((spec, retry_count + 1))
        retry_probability = 0.4 if self._get_progress() > _STRICT_PROGRESS else 0.25
        if len(self._failed_trials) > 20 and rng.random() < retry_probability:
            self._trials[env_index] = self._failed_trials.popleft()
        else:
            is_users = self._user_examples and rng.random() < _USER_EXAMPLE_FRACTION
            pool = self._user_examples if is_users else self._examples
            solid, features = pool[int(rng.integers(len(pool)))]
            conditions = sample_conditions(solid, rng)
            self._trials[env_index] = sample_trial_spec(solid, features, conditions, rng), 0
        return self._trials[env_index][0]

    def on_reset(self, cell: SimCell, env_indices: Array) -> None:
        for env_index in env_indices:
            start, (spec, _) = cell.initial_states[env_index], self._trials[env_index]
            gain_scale = spec.conditions.limits.gain_scale
            self._geometry[env_index] = encode_geometry(spec.features)
            self._context[env_index] = encode_context(
                TrialFeatures.from_features(spec.features, spec.conditions)
            )
            self._hidden_parameters[env_index] = _encode_hidden_parameters(start)
            self._length_m[env_index], self._gain_scale[env_index] = start.solid.size[0], gain_scale
            # A stiff arm or a poor tracker cannot touch as softly, and would learn not to touch at all.
            relative_stiffness = start.stiffness_n_per_m / gain_scale / NOMINAL_STIFFNESS_N_PER_M
            allowance_n = 6 * (spec.conditions.pose_dropout_probability > 0) + 2 * (
                spec.conditions.position_bias_std_m > 0
            )
            self._force_threshold_n[env_index] = min(
                _GENTLE_FORCE_N + allowance_n + 5 * np.log(relative_stiffness), 30
            )
        self._last_tilt_rad[env_indices] = cell.readout.tilt_rad[env_indices]
        self._last_potential[env_indices] = self._compute_potential(cell)[0][env_indices]
        self._free_step_count[env_indices] = self._last_action[env_indices] = self._had_slip_or_impact[
            env_indices
        ] = 0

    def compute_rewards(self, cell: SimCell, episodes: PivotEpisodeBatch) -> tuple[dict[str, Array], Array]:
        state, progress = cell.readout, self._get_progress()
        stands_free = (
            (state.peak_tilt_rad < SAFELY_UPRIGHT_RAD) & state.touched_table & ~state.touched_gripper
        )
        self._free_step_count = (self._free_step_count + 1) * stands_free
        centre_m, margin_m = state.object_pose[:, :3], 0.2 + self._length_m / 2
        is_tip_far = norm(state.gripper_pose[:, :3] - centre_m) > margin_m
        episodes.failure_reasons[is_tip_far | (centre_m[:, 0] > margin_m + 0.03) | (centre_m[:, 0] < 0)] = (
            "out_of_bounds"
        )
        potential, tip_distance = self._compute_potential(cell)
        inputs = RewardInputs(
            progress=progress,
            is_strict=(self._force_threshold_n <= _GENTLE_FORCE_N + 1.5) & (progress > _STRICT_PROGRESS),
            has_succeeded=self._free_step_count >= _STEPS_TO_SUCCEED,
            has_failed=episodes.failure_reasons != "",
            stands_free=stands_free,
            is_touching=state.touched_gripper,
            tilt_rad=state.tilt_rad,
            rise=(self._last_tilt_rad - state.tilt_rad) / (np.pi / 2),
            potential_gain=potential - self._last_potential,
            tip_distance=tip_distance,
            excess_force_n=state.peak_force_n / self._gain_scale - self._force_threshold_n,
            action_change=np.square(episodes.last_actions - self._last_action).sum(axis=1),
        )
        self._had_slip_or_impact |= inputs.is_strict & ((inputs.excess_force_n > 2) | (inputs.rise < -0.15))
        self._last_tilt_rad, self._last_potential = state.tilt_rad.copy(), potential
        self._last_action = episodes.last_actions.copy()
        return compute_reward_terms(inputs), inputs.has_succeeded

    def get_privileged_observation(self, cell: SimCell) -> Array:
        state, true_state = cell.readout, self._build_true_state(cell)
        velocity = cell.batch.bind("qvel")
        linear_velocity, body_spin = np.split(velocity[:, OBJECT_QPOS.start :], 2, axis=1)
        world_spin = dot(compute_axes(state.object_pose[:, 3:]).transpose(0, 2, 1), body_spin[:, None])
        motion = np.column_stack([10 * velocity[:, :3], 10 * linear_velocity, world_spin / 3])
        columns = [
            self._free_step_count / _STEPS_TO_SUCCEED,
            np.minimum(state.tilt_rad / 0.1, 2),
            state.touched_gripper,
            np.minimum(state.tilt_rad - cell.disturbance_tilt_rad, 1) - 1,
            self._geometry,
            self._hidden_parameters[:, :_RELEASED_PARAMETER_COUNT],
            encode_scene(self._geometry, true_state),
            np.clip(motion, -3, 3),
            2 * self._last_action,
            self._hidden_parameters[:, _RELEASED_PARAMETER_COUNT:],
            encode_surface(self._geometry, self._context, true_state),
        ]
        return np.nan_to_num(np.column_stack(columns)).astype(np.float32)

    def _build_true_state(self, cell: SimCell) -> Array:
        state = cell.readout
        force_limit_n = NOMINAL_FORCE_N * self._gain_scale[:, None]
        return build_state(state.object_pose, state.gripper_pose, state.force_n, force_limit_n)

    def _compute_potential(self, cell: SimCell) -> tuple[Array, Array]:
        """Return a potential for approaching and squaring, and the tip's distance from the far end."""
        state, is_disc = cell.readout, self._geometry[:, IS_DISC_COLUMN] > 0
        axis = compute_working_frame(self._build_true_state(cell), is_disc, np.zeros_like(is_disc))[:, 0]
        centre_m, half_length_m = state.object_pose[:, :3], axis * self._length_m[:, None] / 2
        tip_distance = np.minimum(
            norm(state.gripper_pose[:, :3] - centre_m - half_length_m) / _DISTANCE_UNIT_M, 2
        )
        wall_distance = np.clip((centre_m - half_length_m)[:, 0] / _DISTANCE_UNIT_M, 0, 2)
        flatness = np.clip(2 * state.tilt_rad / (np.pi / 2) - 1, 0, 1)
        return -flatness * (0.7 * tip_distance + 0.7 * wall_distance + 2 * np.abs(axis[:, 1])), tip_distance
