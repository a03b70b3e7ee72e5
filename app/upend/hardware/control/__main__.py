"""`python -m upend.hardware.control COMMANDS EVENTS POLICY_CHANNEL`, which a `Station` starts."""

import gc
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from upend.common.terminal import sanitize_standard_streams
from upend.hardware.control.loop import ControlLoop
from upend.hardware.control.messages import EnableResponse
from upend.hardware.faults import Fault, FaultCode

_NICENESS_INCREMENT = -15


def main(commands: Connection, events: Connection, policy_channel: Connection) -> None:
    config = commands.recv()
    clock = config.create_clock()
    loop = ControlLoop(config, clock, commands, events, policy_channel)

    def request_exit(*_: object) -> None:
        loop.exit_fault = Fault(FaultCode.SERVER_DEAD, "The arm's process received a termination signal.")

    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, request_exit)
    if clock.is_real_time:
        with suppress(OSError):  # Few accounts may raise their priority.
            os.nice(_NICENESS_INCREMENT)
    # Exclude the imported modules from garbage collection, so that no collection outlasts a cycle.
    gc.freeze()
    events.send(EnableResponse(None))
    loop.run_cycles()


if __name__ == "__main__":
    sanitize_standard_streams()
    with suppress(EOFError, BrokenPipeError):
        main(*(Connection(int(descriptor)) for descriptor in sys.argv[1:]))
