"""`upend cell`: set a robot cell up, emulate one, or operate one that is served."""

import json
import math
import signal
import sys
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional

from upend.cli.operate import Capture, Enable, Park, Status, Stop
from upend.cli.setup_flags import ROBOT_TASK_FLAG, get_robot_task_names
from upend.common.arrays import Array
from upend.emulator.config import EmulatorConfig
from upend.errors import ConflictError, InvalidInputError
from upend.hardware import config


@dataclass(frozen=True, kw_only=True)
class Emulate(EmulatorConfig):
    """Serve a simulated cell on loopback, behind the real devices' protocols."""

    write: Path = Path("emulated.toml")
    """The cell file to write."""
    object: str = "box"
    """The object on the table: box, none, or a suite's object, such as bench-peg-80x25x25."""
    seed: int = 0
    """The seed of the object's first pose. After the arm moves it and returns home, the next is used."""
    task: Annotated[str, ROBOT_TASK_FLAG] = "pivot"
    """The task from whose initial states the object's pose is sampled: pivot by default."""
    fault: str | None = None
    """A fault to inject, such as over_force, stale_force, silent_arm or covered."""
    fault_after_s: float = 8.0
    """Seconds of arm motion before the fault is injected."""

    def run_command(self) -> None:
        from upend.emulator.cell import EmulatedCell

        if self.task not in (task_names := get_robot_task_names()):
            detail = f"--task {self.task} does not run on a robot. Choose from: {', '.join(task_names)}."
            raise InvalidInputError("unknown_task", detail)
        existing_content = self.write.read_bytes() if self.write.exists() else b""
        if existing_content.strip() and b"[emulated]" not in existing_content:
            raise ConflictError(
                "file_exists", f"{self.write} is not an emulated cell's. Choose another --write."
            )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with closing(EmulatedCell(self)) as cell, suppress(KeyboardInterrupt):
            cell.place(self.object, self.seed, self.task, tagged=True, renew=True)
            if self.fault:
                cell.schedule_fault(self.fault, self.fault_after_s)
            config.save_config(cell.config, self.write)
            print(f"Emulating the cell {self.name}, described in {self.write}. Ctrl-C stops it.", flush=True)
            cell.serve_forever()


@dataclass(frozen=True)
class Check:
    """Test every device and limit of a cell. Nothing moves."""

    file: Positional[Path]
    """The cell file."""
    wait: float = 3.0
    """Seconds to wait for the arm's first response, in which to start its program."""
    json: bool = False
    """Print the findings as JSON."""

    def run_command(self) -> None:
        from upend.hardware.check import run_checks

        findings = []
        for finding in run_checks(config.load(self.file), self.wait):
            findings.append(finding)
            if not self.json:
                print(f"{'ok' if finding.ok else 'FAILED':8}{finding.name:13}{finding.detail}", flush=True)
        if self.json:
            print(json.dumps([asdict(finding) for finding in findings], indent=2))
        if not all(finding.ok for finding in findings):
            sys.exit(1)


def _print_correction(label: str, transform: Array) -> None:
    """Print the translation and rotation of a 4 x 4 `transform`."""
    from upend.perception.tracking.poses import matrix_to_rotation_vector

    distance_mm = math.hypot(*transform[:3, 3]) * 1000
    angle_deg = math.degrees(math.hypot(*matrix_to_rotation_vector(transform[:3, :3])))
    print(f"{label:11}corrected by {distance_mm:.1f} mm and {angle_deg:.2f} degrees")


@dataclass(frozen=True)
class Calibrate:
    """Move the gripper's tag in view of the camera, and save the poses of camera, table and wall."""

    file: Positional[Path]
    """The cell file."""
    move: bool = False
    """Permit the arm to move without a confirmation prompt."""

    def _require_consent(self, pose_count: int, speed_m_s: float) -> None:
        print(
            f"The arm will go home, to {pose_count} poses over the table, and home again, at up to "
            f"{speed_m_s * 1000:g} mm/s. Clear the table, and keep the emergency stop at hand.",
            flush=True,
        )
        if not (self.move or (sys.stdin.isatty() and input("Type yes to begin: ").strip().lower() == "yes")):
            raise ConflictError("no_consent", "Nothing was moved. Answer yes, or give --move.")

    def run_command(self) -> None:
        from upend.hardware.calibrate import compute_config_changes, get_calibration_poses, run_calibration
        from upend.hardware.station import Station
        from upend.perception.tracking.poses import invert_transform, pose_to_transform

        cell_config = config.load(self.file)
        self._require_consent(len(get_calibration_poses(cell_config)), cell_config.limits.speed_m_s)
        with Station(cell_config) as station, station.beating():
            if cell_config.arm.needs_program_start and not cell_config.emulated and not self.move:
                input("Start the controller's program, and press Enter: ")
            station.enable()
            calibration = station.run_job(run_calibration)
        config.update_config_file(self.file, compute_config_changes(cell_config, calibration))
        previous_camera = pose_to_transform(cell_config.camera.pose)
        camera_correction = invert_transform(previous_camera) @ pose_to_transform(calibration.camera_pose)
        _print_correction("Camera", camera_correction)
        _print_correction("Frame", pose_to_transform(calibration.cell_pose))
        print(
            f"Residuals  tag {calibration.camera_residual_m * 1000:.2f} mm "
            f"in {calibration.view_count} views, "
            f"table {calibration.table_residual_m * 1000:.2f} mm, "
            f"wall {calibration.wall_residual_m * 1000:.2f} mm\n"
            f"Written to {self.file}"
        )


@dataclass(frozen=True)
class Tags:
    """Write a sheet of tags, to print at 100%."""

    file: Positional[Path | None] = None
    """A cell file, if it has tags of its own."""
    out: Path = Path("tags.pdf")
    """The PDF file to write."""

    def run_command(self) -> None:
        from upend.hardware.cameras.config import TagsConfig
        from upend.perception.tracking.tag_sheet import render_tag_sheet_pdf

        tags = config.load(self.file).tags if self.file else TagsConfig()
        self.out.write_bytes(render_tag_sheet_pdf(tags.tags))
        print(f"Wrote {self.out}. Print it at 100%, and measure its rule.")


@dataclass(frozen=True)
class Template:
    """Print a cell file to start from."""

    robot: Positional[Literal["assista", "ur5e"]]
    """The arm that the cell has."""

    def run_command(self) -> None:
        print((config.TEMPLATE_DIRECTORY / f"{self.robot}.toml").read_text("utf-8"), end="")


Command = Emulate | Check | Calibrate | Tags | Template | Status | Enable | Stop | Park | Capture
