"""The control process outlives its parent for just long enough to brake the arm."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.emulated_cell import is_at_rest


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "dead"])
def test_arm_brakes_in_time_when_the_server_is_lost(run_emulator, measure_braking_delay, signal_number):
    with run_emulator() as control:
        control.resume(until_y=0.04)
        command = [sys.executable, "-m", "fault_policies", control.path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                children = [psutil.Process(int(pid)) for pid in server.stdout.readline().split()]
                onset_s = control.await_pause()
                server.send_signal(signal_number)
                if signal_number == signal.SIGKILL:
                    server.wait()
                control.resume()
                while not is_at_rest(control, onset_s) or control.truth()["speed"]:
                    assert control.truth()["time"] < onset_s + 1
                    psutil.wait_procs(children, 0.1)
                assert measure_braking_delay(control, onset_s) <= (
                    0.6 if signal_number == signal.SIGSTOP else 0.01
                )
                if signal_number == signal.SIGSTOP:
                    server.send_signal(signal.SIGCONT)
                    assert server.stdout.readline().split() == ["server_frozen"] * 2
                # The children keep the server's stdout open until they exit.
                assert server.stdout.read() == ""
            finally:
                server.kill()
