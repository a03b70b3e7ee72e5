"""The policy process, which owns a cell's camera, gripper, tracker and policy, and commands the arm.

A `Station` starts `python -m upend.hardware.policy_process STATION ARM`, and sends it one job at a time.
"""

import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import cv2

from upend.common.terminal import sanitize_standard_streams
from upend.errors import UpendError
from upend.hardware.control.client import ControlLoopClient
from upend.hardware.faults import Fault, FaultCode
from upend.hardware.policy_process.robot import HARDWARE_ERRORS, Robot
from upend.perception.tracking.frame import CameraFrame

MESSAGE_PICTURE, MESSAGE_FRAME, MESSAGE_DONE, MESSAGE_ARM_FAILED = range(4)
"""Message types. The last two carry a job's result or error."""
type RobotJob = Callable[..., Any]
"""Called with the `Robot`, and with `on_frame` if the station wants frames."""
_PICTURE_PERIOD_S = 0.2


def encode_jpeg(frame: CameraFrame) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(frame.colour, cv2.COLOR_RGB2BGR))[1].tobytes()


def _execute_job(robot: Robot, job: RobotJob, moves_arm: bool, job_arguments: dict[str, Any]) -> Any:
    """Return the job's result or its error. An unexpected error in a job that moves disables the cell."""
    try:
        return job(robot, **job_arguments)
    except HARDWARE_ERRORS as error:
        (robot.handle_hardware_error if moves_arm else robot.disconnect_failed_device)(error)
        return error
    except UpendError as error:
        return error
    except Exception as error:  # a plug-in policy may raise anything
        detail = f"{type(error).__name__}: {error}"
        if moves_arm:
            robot.disable_cell(Fault(FaultCode.ERROR, detail))
        traceback.print_exc()
        return UpendError(FaultCode.ERROR, detail)


def main(station_channel: Connection, control_channel: Connection) -> None:
    config = station_channel.recv()
    last_picture_time = 0.0
    cv2.setNumThreads(1)
    # Close the devices: a WSG that loses its client latches a fast stop, and may drop what it holds.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def send_picture(frame: CameraFrame) -> None:
        nonlocal last_picture_time
        if time.monotonic() - last_picture_time > _PICTURE_PERIOD_S:
            station_channel.send((MESSAGE_PICTURE, encode_jpeg(frame)))
            last_picture_time = time.monotonic()

    clock = config.create_clock()
    with closing(Robot(config, clock, ControlLoopClient(clock, control_channel), send_picture)) as robot:
        while True:
            job, moves_arm, should_send_frames = station_channel.recv()
            job_arguments = (
                {"on_frame": lambda frame: station_channel.send((MESSAGE_FRAME, frame))}
                if should_send_frames
                else {}
            )
            result = _execute_job(robot, job, moves_arm, job_arguments)
            station_channel.send((MESSAGE_ARM_FAILED if robot.arm.is_broken else MESSAGE_DONE, result))


if __name__ == "__main__":
    sanitize_standard_streams()
    with suppress(EOFError, ConnectionError):
        main(*(Connection(int(descriptor)) for descriptor in sys.argv[1:]))
