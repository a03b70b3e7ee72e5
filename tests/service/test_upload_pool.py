"""The limits of an upload worker, and its replacement."""

import os
import signal
import time
from contextlib import closing

import psutil
import pytest

from upend.errors import InvalidInputError, UpendError
from upend.perception.io.camera_files import read_camera_file
from upend.service.objects.upload_pool import UploadPool
from upend.service.settings import Settings


@pytest.fixture(scope="module")
def pool():
    with closing(UploadPool(Settings(upload_timeout_s=2, worker_niceness=0))) as opened:
        yield opened


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ((time.sleep, 600), "decoding_timeout"),
        ((bytearray, 2**30), "decoding_out_of_memory"),
        ((signal.raise_signal, signal.SIGSEGV), "decoding_failed"),
        ((int, "not a number"), "decoding_failed"),
    ],
)
def test_failed_worker_is_killed_and_replaced(pool, call, code):
    worker = psutil.Process(pool.run_task(os.getpid))
    with pytest.raises(UpendError) as caught:
        pool.run_task(*call)
    assert caught.value.code == code
    assert not worker.is_running()
    assert pool.run_task(os.getpid) not in (worker.pid, os.getpid())


def test_rejection_reaches_the_caller_and_keeps_the_worker(pool):
    worker_pid = pool.run_task(os.getpid)
    with pytest.raises(InvalidInputError, match="camera file"):
        pool.run_task(read_camera_file, b"fx: 1")
    assert pool.run_task(os.getpid) == worker_pid
