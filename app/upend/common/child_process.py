"""Python subprocesses that exchange pickled messages with their parent."""

import os
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from upend.common.environment import build_child_environment
from upend.common.logs import configure_logging


def start_module_process(
    module: str, *channels: Connection, stdin: int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """Start `python -m module` with the file descriptors of `channels` as its arguments.

    The child takes ownership of `channels`: they are closed in this process.
    """
    descriptors = [channel.fileno() for channel in channels]
    try:
        # With a separate process group, Ctrl-C reaches only the parent, which stops its children in order.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, descriptors)],
            stdin=stdin,
            pass_fds=descriptors,
            env=build_child_environment(),
            process_group=0,
        )
    finally:
        for channel in channels:
            channel.close()


class ChildProcess:
    """A subprocess with one duplex `channel`. It exits as soon as its parent does."""

    def __init__(self, module: str, timeout_s: float) -> None:
        """Start `module`, whose entry point must call `run_as_child`.

        Sending or receiving a message that stalls for longer than `timeout_s` raises OSError.
        """
        parent_socket, child_socket = socket.socketpair()
        timeval = struct.pack("ll", int(timeout_s) + 1, 0)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            parent_socket.setsockopt(socket.SOL_SOCKET, option, timeval)
        self.channel = Connection(parent_socket.detach())
        self.process = start_module_process(module, Connection(child_socket.detach()), stdin=subprocess.PIPE)

    def stop_process(self) -> int:
        """Kill the process, close its channel and return its exit status."""
        with self.process, self.channel:
            self.process.kill()
        return self.process.returncode


def _exit_with_parent() -> None:
    # The parent never writes to this pipe, so the read returns only when the parent has exited or was killed.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def run_as_child(main: Callable[[Connection], None]) -> None:
    """Call `main` with the channel to the parent's `ChildProcess`. A closed channel is a normal exit."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    configure_logging()
    with suppress(EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
