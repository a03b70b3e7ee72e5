"""The simulator's scene, with a stiff arm in place of its compliant one."""

from collections.abc import Sequence
from math import exp

import mujoco
import numpy as np

from upend.common.arrays import Array
from upend.hardware.transforms import compute_gripper_transform
from upend.perception.tracking.poses import transform_to_pose
from upend.sim import scene
from upend.task import compliance
from upend.task.goal import Goal
from upend.task.grippers import WSG32
from upend.task.initial_state import InitialState

_DAMPING_TIME_S = 0.01
_PITCH_STIFFNESS_NM_PER_RAD = 300.0
_LOG_LENGTH = 1 << 16
_TIME_COLUMN = 0
_SPEED_COLUMN = 1
_FORCE_COLUMNS = slice(2, 5)
_SENSOR_COLUMNS = slice(5, 7)
_QPOS_COLUMNS = slice(7, 20)


class EmulatedPlant:
    """Advances one of the arm's cycles at a time, and logs each.

    The arm's encoders follow its targets with a lag, and the gripper hangs from them on a stiff spring.
    Roll and yaw, which no policy commands, follow rigidly.
    """

    def __init__(self, start: InitialState, cycle_s: float, lag_s: float, stiffness_n_per_m: float) -> None:
        self.cycle_s = cycle_s
        self._servo_gain = 1 - exp(-cycle_s / lag_s)
        self._stiffness = np.array([stiffness_n_per_m] * 3 + [_PITCH_STIFFNESS_NM_PER_RAD])
        self.cycle_count = 0
        self.speed = 0.0
        """How fast the last target moved the fingertips."""
        self.encoders = np.array([*start.fingertip_position_m, start.pitch_rad, 0, 0])
        self._target = self.encoders.copy()
        self._log = np.zeros((_LOG_LENGTH, _QPOS_COLUMNS.stop))
        self.stroke_m = WSG32.max_opening_m
        self.grip_force_n = compliance.FINGER_GAINS.max_force
        self.load_scene(start, 0.0, 0.0)

    @property
    def time(self) -> float:
        return self.cycle_count * self.cycle_s

    @property
    def finger_width_m(self) -> float:
        return float(self.data.qpos[4] + self.data.qpos[5])

    @property
    def contact_wrench(self) -> Array:
        """Force on the gripper, and torque about the fingertips' y axis."""
        return self.data.qfrc_constraint[scene.ARM_QPOS]

    def load_scene(self, start: InitialState, finger_width_m: float, target_width_m: float) -> None:
        """Load a new object and wall. The gripper keeps its pose, and its fingers their target."""
        model = scene.create_trial_model(start, scratch_data={})
        model.opt.timestep = self.cycle_s
        model.actuator_gainprm[scene.ARM_QPOS, 0], model.actuator_biasprm[scene.ARM_QPOS, 1] = (
            self._stiffness,
            -self._stiffness,
        )
        model.actuator_biasprm[scene.SPRING_ACTUATORS.stop :, 2][scene.ARM_QPOS] = (
            -self._stiffness * _DAMPING_TIME_S
        )
        model.actuator_forcelimited[scene.ARM_QPOS] = model.jnt_actfrclimited[scene.ARM_QPOS] = False
        self.start, self.model, self.data = start, model, mujoco.MjData(model)
        self.configure_fingers(self.stroke_m, self.grip_force_n)
        self.data.qpos[scene.FINGER_QPOS], self.data.ctrl[4] = finger_width_m / 2, target_width_m
        self.reset_object_pose(start)
        self.set_configuration(self.encoders)

    def reset_object_pose(self, start: InitialState) -> None:
        """Move the current object to its pose in `start`."""
        self.data.qpos[scene.OBJECT_QPOS], self.data.qvel[scene.OBJECT_QPOS.start :] = start.object_pose, 0
        self.was_touched = False
        """Whether the gripper has touched it since."""

    def configure_fingers(self, stroke_m: float, force_n: float) -> None:
        self.stroke_m, self.grip_force_n = stroke_m, force_n
        self.model.jnt_range[scene.FINGER_QPOS, 1] = stroke_m / 2
        self.model.actuator_forcerange[4], self.model.jnt_actfrcrange[4] = (
            (-force_n, force_n),
            (-2 * force_n, 2 * force_n),
        )

    def set_configuration(self, configuration: Sequence[float] | Array) -> None:
        """Move the gripper to `configuration` instantly."""
        self.encoders, self._target = np.array(configuration, float), np.array(configuration, float)
        self.data.qpos[scene.ARM_QPOS] = self.data.ctrl[scene.ARM_QPOS] = self.encoders[:4]
        self.data.qvel[scene.ARM_QPOS] = 0
        self._apply_roll_and_yaw()
        mujoco.mj_forward(self.model, self.data)

    def advance_cycle(self, target: Sequence[float] | None) -> None:
        """Simulate one cycle toward the configuration `target`, or toward the last one if it is None."""
        data, previous_target = self.data, self._target
        if target is not None:
            self._target = np.array(target)
        displacement = (self._target - previous_target).tolist()
        self.speed = (
            displacement[0] ** 2 + displacement[1] ** 2 + displacement[2] ** 2
        ) ** 0.5 / self.cycle_s
        change = (self._target - self.encoders) * self._servo_gain
        self.encoders += change
        # The damper is across the spring, not to the ground.
        data.ctrl[:4] = (self.encoders + change * (_DAMPING_TIME_S / self.cycle_s - 1))[:4]
        if abs(change[4]) + abs(change[5]) > 1e-6:
            self._apply_roll_and_yaw()
        mujoco.mj_step(self.model, data)
        self.cycle_count += 1
        self.was_touched = self.was_touched or data.sensordata[scene.GRIPPER_CONTACT_SENSOR] > 0
        record = self._log[self.cycle_count % _LOG_LENGTH]
        record[_TIME_COLUMN], record[_SPEED_COLUMN], record[_FORCE_COLUMNS] = (
            self.time,
            self.speed,
            data.qfrc_constraint[:3],
        )
        record[_SENSOR_COLUMNS], record[_QPOS_COLUMNS] = data.sensordata, data.qpos

    def get_history(self, since: float, until: float) -> dict[str, Array]:
        """Return the ground truth of each cycle between two times, as far back as the log reaches."""
        first_cycle = max(round(since / self.cycle_s), self.cycle_count - _LOG_LENGTH + 1, 1)
        last_cycle = round(min(until, self.time) / self.cycle_s)
        records, solid = self._log[np.arange(first_cycle, last_cycle + 1) % _LOG_LENGTH], self.start.solid
        qpos, contacts = records[:, _QPOS_COLUMNS], records[:, _SENSOR_COLUMNS] > 0
        pose = qpos[:, scene.OBJECT_QPOS]
        return {
            "time": records[:, _TIME_COLUMN],
            "speed": records[:, _SPEED_COLUMN],
            "force": records[:, _FORCE_COLUMNS],
            "gripper": qpos[:, scene.ARM_QPOS],
            "object_pose": pose,
            "tilt": Goal.from_solid(solid).compute_error(pose),
            "touched": contacts[:, scene.GRIPPER_CONTACT_SENSOR],
            "on_table": contacts[:, scene.TABLE_CONTACT_SENSOR],
        }

    def _apply_roll_and_yaw(self) -> None:
        """Rotate the gripper's mount and counter-rotate its slides: the scene has no roll or yaw joint."""
        mount = compute_gripper_transform((0, 0, 0, 0, *self.encoders[4:]))
        self.model.body("gripper").quat = transform_to_pose(mount)[3:]
        self.model.jnt_axis[:3] = mount[:3, :3]
