"""A cell's control process and policy process, and the channels to them."""

import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe

from upend.common.child_process import start_module_process
from upend.hardware.config import CellConfig

_EXIT_TIMEOUT_S = 5.0


class CellProcesses:
    """Both exit when their parent does. They are not `ChildProcess`es, since the arm must brake first."""

    def __init__(self, config: CellConfig) -> None:
        command_reader, self._commands = Pipe(duplex=False)
        self.events, event_writer = Pipe(duplex=False)
        self.jobs, job_channel = Pipe()
        motion_server_channel, motion_client_channel = Pipe()
        self._exit_timeout_s = config.create_clock().extend_timeout(_EXIT_TIMEOUT_S)
        self.control_process = start_module_process(
            "upend.hardware.control", command_reader, event_writer, motion_server_channel
        )
        self.policy_process = start_module_process(
            "upend.hardware.policy_process", job_channel, motion_client_channel
        )
        self._commands.send(config)
        self.jobs.send(config)
        os.set_blocking(self._commands.fileno(), False)

    @property
    def is_alive(self) -> bool:
        return self.control_process.poll() is None and self.policy_process.poll() is None

    def send_message(self, message: object) -> None:
        """Send to the control process without blocking. Small pipe writes are atomic, hence thread-safe."""
        # The write fails if the process has exited, or has hung for so long that it will resume disabled.
        with suppress(OSError):
            self._commands.send(message)

    def stop_processes(self) -> None:
        # A process that was stopped by a signal must run again to brake.
        for signal_number in (signal.SIGTERM, signal.SIGCONT):
            self.control_process.send_signal(signal_number)
        self._wait_or_kill(self.control_process)
        self.jobs.close()
        self._wait_or_kill(self.policy_process)
        self._commands.close()
        self.events.close()

    def _wait_or_kill(self, process: subprocess.Popen[bytes]) -> None:
        try:
            process.wait(self._exit_timeout_s)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
