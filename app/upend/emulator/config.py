"""The emulated cell's description: a shipped template, with its devices on loopback."""

import tomllib
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from upend.emulator.reactor import LOOPBACK
from upend.geometry.rotations import normalize_vectors
from upend.hardware.config import TEMPLATE_DIRECTORY, CellConfig, validate_config
from upend.perception.tracking.poses import (
    make_transform,
    pose_to_transform,
    rotation_vector_to_matrix,
    transform_to_pose,
)

_UR_CYCLE_S = 0.004
_REAL_TIME_MARGIN_S = 0.4
_LOCKSTEP_MARGIN_S = 10.0


@dataclass(frozen=True, kw_only=True)
class EmulatorConfig:
    arm: Literal["assista", "ur5e"] = "assista"
    """An Assista with a WSG 32 and a Net F/T, or a UR5e with a Robotiq 2F-85."""
    name: str = "emulated"
    """The name of the cell."""
    stiffness_n_per_m: float = 1000.0
    """For the cell file's compliance law."""
    camera_error: tuple[float, float] = (0.0, 0.0)
    """Metres and degrees by which the cell file has the camera wrong, for `calibrate` to correct."""
    lockstep: bool = False
    """Advance only with the arm's packets: as fast as the machine can, and the same under any load."""
    patience_s: float | None = None
    """How long a process may stall before that is a fault: 0.4 s, or 10 s in lockstep."""
    frame_period_s: float = 0.11
    """Between the frames of a step, in lockstep."""
    timeout_cycles: int = 140
    """The Assista's MXTTOUT, or -1 for never."""
    contact_stiffness_n_per_m: float = 10_000.0
    """The stiffness between the arm's encoders and the fingertips."""

    def build_cell_config(self, ports: dict[str, int] | None = None) -> CellConfig:
        """Return the true config, or with `ports` the cell file, which includes `camera_error`."""
        device_ports = ports or dict.fromkeys(("arm", "gripper", "force", "http", "camera", "control"), 1)
        cell: dict[str, Any] = tomllib.loads((TEMPLATE_DIRECTORY / f"{self.arm}.toml").read_text("utf-8"))
        cell["name"] = self.name
        cell["compliance"]["stiffness_n_per_m"] = self.stiffness_n_per_m
        cell["gripper"] |= {"host": LOOPBACK, "port": device_ports["gripper"]}
        if self.arm == "assista":
            cell["arm"] |= {"host": LOOPBACK, "port": device_ports["arm"]}
            cell["force"] |= {
                "host": LOOPBACK,
                "port": device_ports["force"],
                "http_port": device_ports["http"],
            }
        else:
            cell["arm"] |= {
                "host": f"{LOOPBACK}:{device_ports['arm']}",
                "library": "upend.emulator.rtde",
                "cycle_s": _UR_CYCLE_S,
            }
        camera = cell["camera"]
        camera |= {"source": "emulator", "host": LOOPBACK, "port": device_ports["camera"]}
        if ports and any(self.camera_error):
            offset_m, angle_deg = self.camera_error
            error = make_transform(
                rotation_vector_to_matrix(normalize_vectors(np.array([2, -1, 2])) * np.radians(angle_deg)),
                normalize_vectors(np.array([1, 2, -2])) * offset_m,
            )
            pose = transform_to_pose(
                pose_to_transform(np.array(camera["position_m"] + camera["quaternion"])) @ error
            ).tolist()
            camera |= {"position_m": pose[:3], "quaternion": pose[3:]}
        default_margin_s = _LOCKSTEP_MARGIN_S if self.lockstep else _REAL_TIME_MARGIN_S
        timeout_margin_s = default_margin_s if self.patience_s is None else self.patience_s
        cell["emulated"] = {
            "control_port": device_ports["control"],
            "lockstep": self.lockstep,
            "patience_s": timeout_margin_s,
        }
        cell["emulated"]["frame_period_s"] = self.frame_period_s * self.lockstep
        return validate_config(cell, "The emulated cell")
