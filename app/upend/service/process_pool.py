"""A pool of child processes that are started on demand, replaced when lost and stopped when idle."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from upend.common.child_process import ChildProcess

IDLE_TIMEOUT_S = 60.0


class JobAbortedError(Exception):
    """The job was not completed, for a reason unrelated to its trials. They keep their attempts."""


class ProcessPool[Worker: ChildProcess]:
    """Keeps `min_worker_count` workers running. Callers limit how many they acquire at once. Thread-safe."""

    def __init__(self, start_worker: Callable[[], Worker], min_worker_count: int) -> None:
        self._start_worker = start_worker
        self._min_worker_count = min_worker_count
        self._lock = threading.Lock()
        self._idle_since_s: dict[Worker, float] = {}
        self._busy_workers: set[Worker] = set()
        self._is_closed = False
        self.reap_idle_workers()

    @contextmanager
    def acquire_worker(self) -> Generator[Worker]:
        """Yield the most recently used worker, or a new one. It is stopped if the block raises.

        Raises:
            JobAbortedError: The pool is closed.
        """
        self.reap_idle_workers()
        with self._lock:
            self.require_open()
            worker = self._idle_since_s.popitem()[0] if self._idle_since_s else self._start_worker()
            self._busy_workers.add(worker)
        is_reusable = False
        try:
            yield worker
            is_reusable = True
        finally:
            with self._lock:
                self._busy_workers.remove(worker)
                if is_reusable and not self._is_closed:
                    self._idle_since_s[worker] = time.monotonic()
                else:
                    worker.stop_process()

    def reap_idle_workers(self) -> None:
        """Stop the idle workers that have died or expired, and start those needed for the minimum."""
        with self._lock:
            for worker, idle_since_s in list(self._idle_since_s.items()):
                is_expired = time.monotonic() - idle_since_s > IDLE_TIMEOUT_S
                is_surplus = len(self._idle_since_s) > self._min_worker_count
                if (is_expired and is_surplus) or worker.process.poll() is not None:
                    del self._idle_since_s[worker]
                    worker.stop_process()
            running_count = len(self._idle_since_s) + len(self._busy_workers)
            for _ in range(0 if self._is_closed else self._min_worker_count - running_count):
                self._idle_since_s[self._start_worker()] = time.monotonic()

    def require_open(self) -> None:
        if self._is_closed:
            raise JobAbortedError("The server is stopping.")

    def close(self) -> None:
        """Kill every worker, including those in use."""
        with self._lock:
            self._is_closed = True
            for worker in self._busy_workers:
                worker.process.kill()
            while self._idle_since_s:
                self._idle_since_s.popitem()[0].stop_process()
