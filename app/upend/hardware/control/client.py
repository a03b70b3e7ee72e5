"""The policy process's client of the control loop."""

from multiprocessing.connection import Connection

from upend.errors import ConflictError
from upend.hardware.clock import Clock
from upend.hardware.control.messages import ArmStatus, MotionCommand, MotionRequest
from upend.hardware.faults import Fault, FaultCode

ARM_STALLED_FAULT = Fault(FaultCode.ARM_STALLED, "The arm's process has hung or exited.")
_REPLY_TIMEOUT_S = 5.0
_STATUS_PERIOD_S = 0.25


class CellDisabledError(ConflictError):
    """The cell is disabled. The code is the fault's reason."""

    @property
    def fault(self) -> Fault:
        return Fault(self.code, self.detail)


class ControlLoopClient:
    status: ArmStatus
    """The latest reply."""

    def __init__(self, clock: Clock, channel: Connection) -> None:
        self._clock = clock
        self._channel = channel
        self.last_pose_time = 0.0
        """When the object was last seen, on the cell's clock."""

    @property
    def is_broken(self) -> bool:
        return self._channel.closed

    def get_time(self) -> float:
        return self._clock.get_time(self.status.time)

    def send_request(
        self, command: MotionCommand | Fault | None = None, max_wait_s: float = 0.0
    ) -> ArmStatus:
        """Return the next status. Raise CellDisabledError only if the control process itself has failed."""
        try:
            self._channel.send(MotionRequest(command, max_wait_s, self.last_pose_time))
            if not self._channel.poll(self._clock.extend_timeout(_REPLY_TIMEOUT_S, wait_count=2)):
                raise TimeoutError
            self.status = self._channel.recv()
        except EOFError, OSError:
            # A late reply would be mistaken for the reply to the next request.
            self._channel.close()
            raise CellDisabledError(ARM_STALLED_FAULT.reason, ARM_STALLED_FAULT.detail) from None
        return self.status

    def request_or_raise(self, command: MotionCommand | None = None, max_wait_s: float = 0.0) -> ArmStatus:
        """Like `send_request`, but also raise CellDisabledError if the cell is disabled."""
        if fault := self.send_request(command, max_wait_s).fault:
            raise CellDisabledError(fault.reason, fault.detail)
        return self.status

    def execute_command(self, command: MotionCommand) -> ArmStatus:
        status = self.request_or_raise(command, _STATUS_PERIOD_S)
        while not status.is_done:
            status = self.request_or_raise(None, _STATUS_PERIOD_S)
        return status
