"""The noise, delay and dropout that simulation adds to the true state."""

import numpy as np

from upend.common.arrays import Array
from upend.geometry.rotations import multiply_quaternions, rotation_vector_to_quaternion
from upend.task.initial_state import InitialState
from upend.task.state import GRIPPER_POSITION, OBJECT_POSITION, build_state

_BLOCK_STEP_COUNT = 64
"""Steps of noise drawn at once, which spares one generator call for each environment and step."""
_POSITION_NOISE = slice(0, 3)
_ROTATION_NOISE = slice(3, 6)
_FORCE_NOISE = slice(6, 9)
_NOISE_SIZE = 9


class NoisySensors:
    """The tracker and force sensor of a batch. Each environment draws from its own generator."""

    def __init__(self, env_count: int) -> None:
        self._generators: dict[int, np.random.Generator] = {}
        self._noise_stds = np.zeros((env_count, _NOISE_SIZE))
        self._biases = np.zeros((env_count, _NOISE_SIZE))
        self._dropout_probabilities = np.zeros(env_count)
        self._has_delay = np.zeros(env_count, bool)
        self._wall_errors_m = np.zeros(env_count)
        self._force_limits_n = np.zeros((env_count, 1))
        self._noise_blocks = np.zeros((env_count, _BLOCK_STEP_COUNT, _NOISE_SIZE))
        self._dropout_blocks = np.zeros((env_count, _BLOCK_STEP_COUNT), bool)
        self._reading_counts = np.zeros(env_count, int)
        self._last_true_poses = np.zeros((env_count, 7))
        self._last_reported_poses = np.zeros((env_count, 7))

    def reset(self, env_index: int, initial_state: InitialState, rng: np.random.Generator) -> None:
        conditions = initial_state.conditions
        stds = [
            conditions.position_noise_std_m,
            conditions.rotation_noise_std_rad,
            conditions.force_noise_std_n,
        ]
        self._generators[env_index] = rng
        self._noise_stds[env_index] = np.repeat(stds, 3)
        bias_stds = [
            conditions.position_bias_std_m,
            conditions.rotation_bias_std_rad,
            conditions.force_bias_std_n,
        ]
        self._biases[env_index] = rng.normal(0, np.repeat(bias_stds, 3)) if any(bias_stds) else 0
        self._dropout_probabilities[env_index] = conditions.pose_dropout_probability
        self._has_delay[env_index] = conditions.has_pose_delay
        self._wall_errors_m[env_index] = initial_state.wall_error_m
        self._force_limits_n[env_index] = conditions.limits.force_n
        self._reading_counts[env_index] = 0

    def read_state(
        self, env_indices: Array, object_pose: Array, gripper_pose: Array, force_n: Array
    ) -> Array:
        """Return the next (k, 17) noisy state of `env_indices`, given their true poses and forces."""
        has_history = self._reading_counts[env_indices] > 0
        block_steps = self._reading_counts[env_indices] % _BLOCK_STEP_COUNT
        for env_index in env_indices[block_steps == 0]:
            self._sample_block(env_index)
        self._reading_counts[env_indices] += 1
        noise = self._noise_blocks[env_indices, block_steps]

        is_delayed = self._has_delay[env_indices] & has_history
        pose = np.where(is_delayed[:, None], self._last_true_poses[env_indices], object_pose)
        self._last_true_poses[env_indices] = object_pose
        pose[:, :3] += noise[:, _POSITION_NOISE]
        pose[:, 3:] = multiply_quaternions(
            rotation_vector_to_quaternion(noise[:, _ROTATION_NOISE]), pose[:, 3:]
        )
        is_dropped = self._dropout_blocks[env_indices, block_steps] & has_history
        pose = np.where(is_dropped[:, None], self._last_reported_poses[env_indices], pose)
        self._last_reported_poses[env_indices] = pose

        noisy_force_n = force_n + noise[:, _FORCE_NOISE]
        state = build_state(pose, gripper_pose, noisy_force_n, self._force_limits_n[env_indices])
        for position in (OBJECT_POSITION, GRIPPER_POSITION):
            state[:, position.start] += self._wall_errors_m[env_indices]
        return state

    def _sample_block(self, env_index: int) -> None:
        rng = self._generators[env_index]
        noise = rng.standard_normal((_BLOCK_STEP_COUNT, _NOISE_SIZE))
        self._noise_blocks[env_index] = noise * self._noise_stds[env_index] + self._biases[env_index]
        self._dropout_blocks[env_index] = (
            rng.random(_BLOCK_STEP_COUNT) < self._dropout_probabilities[env_index]
        )
