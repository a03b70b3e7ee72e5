"""The emulator's control interface for tests, benchmarks and demonstrations. Requests are JSON lines."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from upend.common.arrays import Array
from upend.emulator.reactor import LOOPBACK
from upend.errors import ConflictError, InvalidInputError
from upend.hardware.config import CellConfig, load
from upend.task.objects import Solid

_COMMON_FAULTS = ("over_force", "silent_arm", "arm_alarm", "gripper_fault", "covered", "silent_camera")
FAULTS = {
    "assista": (*_COMMON_FAULTS, "stale_force", "frozen_force", "saturated_force", "grip_error"),
    "ur5e": (*_COMMON_FAULTS, "dropped_link", "safeguard_stop"),
}


class Control:
    def __init__(self, config: CellConfig) -> None:
        if not config.emulated:
            raise ConflictError("not_emulated", f"The cell {config.name} is not an emulated one.")
        self.config = config
        self._socket = socket.create_connection((LOOPBACK, config.emulated.control_port), 120)
        self._reply_stream = self._socket.makefile("rb")

    def place(
        self, subject: str | Solid = "box", seed: int = 0, task: str = "pivot", tagged: bool = True
    ) -> None:
        """Replace the object, at the task's seeded start. A name is a suite's object, `box` or `none`.

        Unlike the command's own object, it is not laid down again when the arm comes home.
        """
        self._send_request(
            "place", subject if isinstance(subject, str) else asdict(subject), seed, task, tagged
        )

    def jog(self, configuration: Sequence[float]) -> None:
        """Put a disabled cell's gripper at x, y, z, pitch, roll and yaw."""
        self._send_request("jog", configuration)

    def inject(self, fault: str) -> float:
        """Inject one of FAULTS until `clear` is called. Return the cell's time."""
        return self._send_request("inject", fault)

    def clear(self) -> None:
        """End every fault, and reset the arm's alarm."""
        self._send_request("clear")

    def truth(self) -> dict[str, Any]:
        """Return the current time, the arm's `alarm` and `encoders`, the `object_pose` and more."""
        return self._send_request("truth")

    def history(self, since: float, until: float = inf) -> dict[str, Array]:
        """Return one row per cycle, for up to 200 s back.

        The keys are `time`, the commanded `speed`, `force`, `gripper`, `object_pose`, `tilt`, `touched` and
        `on_table`.
        """
        return {
            name: np.array(values) for name, values in self._send_request("history", since, until).items()
        }

    def resume(self, until_y: float = inf, until_time: float = inf) -> None:
        """Let the clock run until the fingertips pass a y, or until a time: a known onset for a fault."""
        self._send_request("resume", until_y, until_time)

    def await_pause(self, timeout: float = 120.0) -> float:
        """Wait until the clock pauses, and return the cell's time."""
        deadline = time.monotonic() + timeout
        while not (truth := self.truth())["paused"]:
            if time.monotonic() > deadline:
                raise TimeoutError("The emulated cell did not pause.")
            time.sleep(0.02)
        return truth["time"]

    def advance(self, seconds: float) -> None:
        """Run cycles in which no packet comes."""
        self._send_request("advance", seconds)

    def close(self) -> None:
        self._reply_stream.close()
        self._socket.close()

    def _send_request(self, *request: object) -> Any:
        self._socket.sendall(json.dumps(request, default=lambda value: value.tolist()).encode() + b"\n")
        if not (line := self._reply_stream.readline()):
            raise ConnectionError("The emulated cell has ended.")
        if "error" in (reply := json.loads(line)):
            raise InvalidInputError(*reply["error"])
        return reply["result"]


@contextmanager
def emulate(path: Path, *flags: object) -> Iterator[Control]:
    """Run `upend cell emulate --write PATH FLAGS` for the length of a block."""
    entry_code = "from upend.cli import main; main()"
    command = [
        sys.executable,
        "-P",
        "-c",
        entry_code,
        "cell",
        "emulate",
        "--write",
        *map(str, (path, *flags)),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise ChildProcessError(f"The emulated cell ended with status {process.wait()}.")
            with closing(Control(load(path))) as control:
                yield control
        finally:
            process.terminate()
