"""Policies that provoke faults, and a script that owns a cell. The policy process imports it by name."""

import sys
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np


class ConstantPolicy:
    """One action throughout, or another once the fingertips pass y = 60 mm."""

    def __init__(self, action, get_late_action=None):
        self.action, self.get_late_action = action, get_late_action or (lambda: action)

    def start(self, features):
        return np.zeros(1)

    def act(self, memory, observation):
        action = self.get_late_action() if observation[0, 8] > 0.06 else self.action
        return np.array([action], float), np.zeros(1, bool), memory


SIDEWAYS = ConstantPolicy((0, 1, 0, 0))
NOT_FINITE = ConstantPolicy((0, 1, 0, 0), lambda: (0, np.nan, 0, 0))
RAISING = ConstantPolicy((0, 1, 0, 0), lambda: 1 / 0)
FLEEING = ConstantPolicy((0, 1, 1, 1))
PRESSING = ConstantPolicy((-1, 0, 0, 0))


class FeatureEchoPolicy:
    """Ends at once. Its only action is the length, the width and the force limit that it was given."""

    def start(self, features):
        return np.array([*features.size_m[:2], features.force_limit_n / 100, 0])

    def act(self, memory, observation):
        return memory.copy(), np.ones(1, bool), memory


FEATURE_ECHO = FeatureEchoPolicy()


def repeat_step(robot, command, step_count):
    """A job that sends `command` directly to the control process. Return the final force."""
    for _ in range(step_count):
        robot.arm.last_pose_time = robot.arm.request_or_raise().time
        status = robot.arm.execute_command(command)
    return status.force


class Sideways:
    """A plug-in for a server, as are the classes below it."""

    def start(self, features):
        return None

    def act(self, memory, observation):
        return (0, 1, 0, 0), False, memory


class Pressing(Sideways):
    def act(self, memory, observation):
        return (-1, 0, 0, 0), False, memory


class Quitting(Sideways):
    def act(self, memory, observation):
        return (0, 0, 0, 0), True, memory


class Raising(Sideways):
    def act(self, memory, observation):
        return (0, 0, 0, 1 / 0), False, memory


class NotFinite(Sideways):
    def act(self, memory, observation):
        return (0, np.nan, 0, 0), False, memory


if __name__ == "__main__":
    from upend.hardware.config import load
    from upend.hardware.station import Station
    from upend.hardware.trial import RealTrial
    from upend.skills.bundle import Bundle

    with Station(load(Path(sys.argv[1]))) as station, station.beating():
        print(station.processes.control_process.pid, station.processes.policy_process.pid, flush=True)
        features = Bundle.load().features(station.capture().measurement)
        station.enable()
        outcome = station.run(RealTrial(partial(resolve_name, "fault_policies:SIDEWAYS"), features))
        print(outcome.fault.reason, station.state.fault.reason, flush=True)
