"""Worker processes that decode and measure uploads, each call under a time limit and a memory limit."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from upend.common.child_process import ChildProcess
from upend.common.logs import log_event
from upend.errors import InvalidInputError, TooLargeError, UpendError
from upend.service.process_pool import ProcessPool
from upend.service.settings import Settings

log = logging.getLogger(__name__)

UPLOAD_WORKER_COUNT = 2
_START_TIMEOUT_S = 120
_MAX_NICENESS = 5
_REMEDY = "Send one frame at the camera's own resolution, or a mesh with fewer faces."


class _UploadWorker(ChildProcess):
    def __init__(self, settings: Settings) -> None:
        super().__init__("upend.service.objects.upload_worker_main", settings.upload_timeout_s)
        self._settings = settings
        self._is_ready = False
        niceness = min(_MAX_NICENESS, settings.worker_niceness)
        self.channel.send((settings.upload_timeout_s, settings.upload_memory_mb, niceness))

    def _receive_message(self, timeout_s: float) -> object:
        if not self.channel.poll(timeout_s):
            raise TimeoutError
        return self.channel.recv()

    def run_call(self, call: Callable[[], object]) -> object:
        """Return the result of `call`, or the UpendError that it raised.

        Raises:
            UpendError: The worker exceeded a limit or crashed, and must not be used again.
        """
        timeout_s, memory_mb = self._settings.upload_timeout_s, self._settings.upload_memory_mb
        try:
            if not self._is_ready:
                self._receive_message(_START_TIMEOUT_S)
                self._is_ready = True
            self.channel.send(call)
            result = self._receive_message(timeout_s)
        except TimeoutError, BlockingIOError:
            detail = f"Decoding the upload exceeded the limit of {timeout_s:g} s (UPEND_UPLOAD_TIMEOUT_S)."
            raise TooLargeError("decoding_timeout", f"{detail} {_REMEDY}") from None
        except EOFError, OSError:
            result = RuntimeError(f"its process ended with status {self.stop_process()}")
        if isinstance(result, MemoryError):
            detail = f"Decoding the upload exceeded the limit of {memory_mb} MB (UPEND_UPLOAD_MEMORY_MB)."
            raise TooLargeError("decoding_out_of_memory", f"{detail} {_REMEDY}")
        if isinstance(result, RuntimeError):
            detail = f"Decoding the upload failed: {result}. Export the file again, or in another format."
            raise InvalidInputError("decoding_failed", detail)
        return result


class UploadPool(ProcessPool[_UploadWorker]):
    """At most UPLOAD_WORKER_COUNT workers, of which one is kept warm. Safe to call from any thread."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(partial(_UploadWorker, settings), min_worker_count=1)
        self._slots = threading.Semaphore(UPLOAD_WORKER_COUNT)

    def run_task[**P, Result](
        self, function: Callable[P, Result], *args: P.args, **kwargs: P.kwargs
    ) -> Result:
        """Call a module-level `function` in a worker, as `run_deferred` does."""
        return self.run_deferred(lambda: partial(function, *args, **kwargs))

    def run_deferred[Result](self, build_call: Callable[[], Callable[[], Result]]) -> Result:
        """Wait for a worker, then build a picklable call and run it there. A waiting caller holds no upload.

        Raises:
            UpendError: The call raised it, exceeded a limit, or crashed its worker.
            JobAbortedError: The pool is closed.
        """
        with self._slots:
            call = build_call()
            try:
                with self.acquire_worker() as worker:
                    result = worker.run_call(call)
            except UpendError as error:
                self.require_open()  # a worker that `close` killed says nothing about the upload
                self.reap_idle_workers()
                log_event(log, "upload worker replaced", logging.WARNING, cause=str(error))
                raise
        if isinstance(result, UpendError):
            raise result
        return result  # type: ignore[return-value]
