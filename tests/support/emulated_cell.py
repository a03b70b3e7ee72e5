"""Helpers for tests that observe an emulated arm through the emulator's control channel."""

import time

CELL_PATH = "/v1/cells/emulated"
MIN_BRAKING_TIME_S = 0.12
REST_DURATION_S = 0.1


def is_at_rest(control, onset_s):
    """Return whether the arm has had time to brake since `onset_s`, and has been stationary for a while."""
    now_s = control.truth()["time"]
    return (
        now_s >= onset_s + MIN_BRAKING_TIME_S and not control.history(now_s - REST_DURATION_S)["speed"].any()
    )


def wait_until_at_rest(control, onset_s, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not is_at_rest(control, onset_s):
        assert time.monotonic() < deadline
        time.sleep(0.05)
