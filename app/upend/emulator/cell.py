"""The emulated cell: one plant, its devices, and the loop that advances them."""

import json
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from math import dist, inf
from typing import Any, cast

import numpy as np

from upend.emulator.camera.renderer import Renderer
from upend.emulator.camera.server import CameraServer
from upend.emulator.config import EmulatorConfig
from upend.emulator.control import FAULTS
from upend.emulator.devices import assista, netft, ur
from upend.emulator.devices.arm_controller import EmulatedArmController
from upend.emulator.devices.force_sensor import ForceSensorModel
from upend.emulator.devices.gripper_drive import GripperDrive
from upend.emulator.devices.robotiq import EmulatedRobotiq
from upend.emulator.devices.wsg import EmulatedWsg
from upend.emulator.object_placement import sample_placement
from upend.emulator.plant import EmulatedPlant
from upend.emulator.reactor import SocketReactor, pop_lines, send_bytes
from upend.errors import InvalidInputError, UpendError
from upend.hardware.drivers.netft import NetFtConfig
from upend.hardware.drivers.robotiq import RobotiqConfig
from upend.hardware.drivers.ur import SERVO_LOOKAHEAD_S
from upend.perception.tracking.frame import CameraFrame
from upend.task.initial_state import InitialState

_FRAME_PERIOD_S = 1 / 30
_HOME_TOLERANCE_M = 0.04
"""Large enough for a cell file whose frame is miscalibrated."""


class EmulatedCell:
    """Listens from construction, and `serve_forever` serves. `config` is its cell file.

    The methods in COMMANDS are those of `emulator.control.Control`, which documents them.
    """

    COMMANDS = ("place", "jog", "inject", "clear", "truth", "history", "resume", "advance")

    def __init__(self, emulator_config: EmulatorConfig) -> None:
        self._emulator_config = emulator_config
        true_config = self._true_config = emulator_config.build_cell_config()
        reactor = self._reactor = SocketReactor()
        self._faults: set[str] = set()
        faults = self._faults
        is_ur = emulator_config.arm == "ur5e"
        start = replace(
            sample_placement("box", 0, "pivot", true_config.frame.wall_height_m),
            fingertip_position_m=true_config.poses.home_m,
        )
        servo_lag_s = SERVO_LOOKAHEAD_S if is_ur else assista.SERVO_LAG_S
        plant = self._plant = EmulatedPlant(
            start, true_config.arm.cycle_s, servo_lag_s, emulator_config.contact_stiffness_n_per_m
        )
        self._force_sensor: netft.EmulatedNetFt | None = None
        self._arm: EmulatedArmController
        self._gripper: EmulatedWsg | EmulatedRobotiq
        if is_ur:
            self._arm = ur.EmulatedUr(
                true_config,
                plant,
                faults,
                reactor,
                ForceSensorModel(true_config, plant, faults, ur.FORCE_NOISE_N, ur.FORCE_DRIFT_N_S),
            )
            self._gripper, device_ports = (
                EmulatedRobotiq(
                    cast(RobotiqConfig, true_config.gripper), GripperDrive(plant), faults, reactor
                ),
                {},
            )
        else:
            self._arm = assista.EmulatedAssista(
                true_config, plant, faults, reactor, emulator_config.timeout_cycles
            )
            self._force_sensor = netft.EmulatedNetFt(
                cast(NetFtConfig, true_config.force),
                ForceSensorModel(true_config, plant, faults, netft.FORCE_NOISE_N, 0),
                faults,
                reactor,
            )
            self._gripper = EmulatedWsg(GripperDrive(plant), faults, reactor)
            device_ports = {"force": self._force_sensor.port, "http": self._force_sensor.http_port}
        self._renderer = Renderer(plant.model, true_config.rig)
        self._initial_states: Iterator[InitialState] | None = None
        self._pause_at = (inf, inf)
        self._scheduled_fault: str | None = None
        self._is_paused = False
        self._last_frame_time = 0.0
        self._fault_delay_s = 0.0
        self._camera = CameraServer(self._render_frame)
        device_ports |= {
            "arm": self._arm.link.getsockname()[1],
            "gripper": self._gripper.port,
            "camera": self._camera.port,
        }
        self.config = emulator_config.build_cell_config(
            device_ports | {"control": reactor.open_tcp_listener(self._handle_requests)}
        )

    def serve_forever(self) -> None:
        """Serve until interrupted. On a machine too busy for real time, the cell's clock falls behind."""
        # The camera draws on another thread, which must not hold this one up for a whole cycle.
        sys.setswitchinterval(2e-4)
        cycle_s = self._plant.cycle_s
        next_cycle_time = time.monotonic()
        is_lockstep = self._emulator_config.lockstep
        while True:
            if self._is_paused or is_lockstep:
                self._reactor.poll_sockets(1, None if self._is_paused else self._arm.link)
                if self._is_paused or not (packet := self._arm.receive_packet()):
                    continue
                self._run_cycle(packet)
            else:
                self._reactor.poll_sockets(max(next_cycle_time - time.monotonic(), 0))
                if time.monotonic() < next_cycle_time:
                    continue
                # Packets queue up only while this process is stalled, so each still gets its cycle.
                packets = list(iter(self._arm.receive_packet, None))
                for earlier_packet in packets[:-1]:
                    self._run_cycle(earlier_packet, should_reply=False)
                self._run_cycle(packets[-1] if packets else None)
                # A client that got a late reply still needs time to send its next packet.
                next_cycle_time = max(next_cycle_time + cycle_s, time.monotonic() + cycle_s / 2)

    def close(self) -> None:
        self._camera.close()
        self._reactor.close()

    def place(
        self, object_spec: str | dict[str, Any], seed: int, task: str, tagged: bool, renew: bool = False
    ) -> None:
        plant = self._plant
        wall_height_m = self._true_config.frame.wall_height_m
        initial_states = (
            sample_placement(object_spec, next_seed, task, wall_height_m) for next_seed in count(seed)
        )
        plant.load_scene(next(initial_states), plant.finger_width_m, plant.data.ctrl[4])
        self._initial_states = initial_states if renew else None
        self._renderer = Renderer(plant.model, self._true_config.rig, tagged, seed)

    def jog(self, configuration: Sequence[float]) -> None:
        self._plant.set_configuration(configuration)

    def inject(self, fault: str) -> float:
        self._faults.add(self._validate_fault(fault))
        return self._plant.time

    def schedule_fault(self, fault: str, delay_s: float) -> None:
        """Inject `fault` once the arm has moved for a total of `delay_s`."""
        self._scheduled_fault = self._validate_fault(fault)
        self._fault_delay_s = delay_s

    def clear(self) -> None:
        self._faults.clear()
        self._arm.reset()

    def truth(self) -> dict[str, Any]:
        plant, arm = self._plant, self._arm
        return {
            "time": plant.time,
            "paused": self._is_paused,
            "alarm": arm.alarm,
            "speed": plant.speed,
            "encoders": plant.encoders,
            "finger_width": plant.finger_width_m,
            "object_pose": plant.data.qpos[-7:],
            "cycles": arm.cycle_count,
            "on_time": arm.on_time,
            "scripts": getattr(arm, "scripts", 0),
        }

    def history(self, since: float, until: float) -> dict[str, Any]:
        return self._plant.get_history(since, until)

    def resume(self, until_y: float, until_time: float) -> None:
        self._pause_at = (until_y, until_time)
        self._is_paused = False

    def advance(self, seconds: float) -> None:
        for _ in range(round(seconds / self._plant.cycle_s)):
            self._run_cycle(None)

    def _validate_fault(self, fault: str) -> str:
        if fault not in FAULTS[self._emulator_config.arm]:
            known_faults = ", ".join(FAULTS[self._emulator_config.arm])
            raise InvalidInputError(
                "unknown_fault", f"This cell has no fault {fault!r}. Choose from: {known_faults}."
            )
        return fault

    def _run_cycle(self, packet: tuple[bytes, Any] | None, should_reply: bool = True) -> None:
        self._fault_delay_s -= self._plant.cycle_s * (self._plant.speed > 1e-3)
        if self._scheduled_fault and self._fault_delay_s <= 0:
            self.inject(self._scheduled_fault)
            self._scheduled_fault = None
        self._arm.run_cycle(packet)
        self._gripper.advance_cycle()
        # The force goes first, so that it is there when the arm's reply wakes the client.
        if self._force_sensor:
            self._force_sensor.advance_cycle(self._arm.flange_rotation)
        if packet and should_reply:
            self._arm.handle_packet(packet)
        plant = self._plant
        pause_y_m, pause_time = self._pause_at
        self._is_paused |= bool(plant.encoders[1] > pause_y_m or plant.time >= pause_time)
        if (
            self._initial_states
            and plant.was_touched
            and not plant.speed
            and dist(plant.encoders[:3], self._true_config.poses.home_m) < _HOME_TOLERANCE_M
        ):
            plant.reset_object_pose(next(self._initial_states))

    def _render_frame(self) -> CameraFrame | None:
        if "silent_camera" in self._faults:
            return None
        if not self._emulator_config.lockstep:
            time.sleep(max(self._last_frame_time + _FRAME_PERIOD_S - time.monotonic(), 0))
        self._last_frame_time = time.monotonic()
        return self._renderer.render(
            self._plant.data.qpos.copy(), self._plant.time, "covered" in self._faults
        )

    def _handle_requests(self, client: socket.socket, received: bytearray) -> None:
        for line in pop_lines(received):
            try:
                name, *arguments = json.loads(line)
                if name not in self.COMMANDS:
                    raise ValueError(f"the commands are {', '.join(self.COMMANDS)}")
                reply = {"result": getattr(self, name)(*arguments)}
            except UpendError as error:
                reply = {"error": (error.code, error.detail)}
            except (ValueError, TypeError, LookupError, OverflowError) as error:
                reply = {"error": ("bad_command", f"The emulator cannot do that: {error}.")}
            send_bytes(client, json.dumps(reply, default=np.ndarray.tolist).encode() + b"\n")
