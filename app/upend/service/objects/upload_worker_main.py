"""An upload worker process, started by `upload_pool.UploadPool`."""

import importlib
import logging
import os
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection

from upend.common.child_process import run_as_child
from upend.errors import UpendError, format_exception_summary

log = logging.getLogger(__name__)

_ALARM_MARGIN_S = 5


def _run_call(call: Callable[[], object]) -> object:
    """Return the result of `call`, or an exception that can be pickled."""
    import cv2

    try:
        return call()
    except UpendError as error:
        return error
    except Exception as error:
        if isinstance(error, MemoryError) or (
            isinstance(error, cv2.error) and error.code == cv2.Error.StsNoMem
        ):
            return MemoryError()
        log.exception("upload worker failed")
        return RuntimeError(format_exception_summary(error))


def main(channel: Connection) -> None:
    timeout_s, memory_limit_mb, niceness = channel.recv()
    importlib.import_module("upend.service.objects.upload_tasks")
    # After the imports, so that neither the limit nor the priority can stall the start.
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit_mb * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(niceness)
    channel.send(None)
    while True:
        call = channel.recv()
        # A decoder that holds the GIL cannot notice that the server was killed. SIGALRM ends it regardless.
        signal.alarm(int(timeout_s) + _ALARM_MARGIN_S)
        result = _run_call(call)
        signal.alarm(0)
        channel.send(result)
        del call, result


if __name__ == "__main__":
    run_as_child(main)
