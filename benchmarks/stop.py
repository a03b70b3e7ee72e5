"""Measure the time from a `stop` request to the emulated arm's first braking target, through a real server.

python benchmarks/stop.py --stops 10

The emulator's clock falls behind on a busy machine, so the response time is by this process's clock, and the
braking time by the controller's.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tyro
from harness import EMULATED_CELL_PATH, post_json, print_metric, require_condition, run_cell_server

from upend.emulator.control import emulate

DISTANT_CONFIGURATION = (0.2, 0.2, 0.25, np.pi / 4, 0.0, 0.0)


def main(stops: int = 10) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        emulate(cell_path := Path(directory, "cell.toml")) as control,
        run_cell_server(cell_path) as (client, _),
        ThreadPoolExecutor() as executor,
    ):
        max_speed_m_s = control.config.limits.speed_m_s
        response_times_s, braking_times_s = [], []
        for _ in range(stops):
            control.jog(DISTANT_CONFIGURATION)
            post_json(client, f"{EMULATED_CELL_PATH}/enable")
            parking = executor.submit(client.post, f"{EMULATED_CELL_PATH}/park")
            while (ground_truth := control.truth())["speed"] < 0.99 * max_speed_m_s:
                require_condition(not parking.done(), "the arm did not reach full speed")
            start_time_s = time.perf_counter()
            post_json(client, f"{EMULATED_CELL_PATH}/stop")
            response_times_s.append(time.perf_counter() - start_time_s)
            parking.result()
            history = control.history(ground_truth["time"])
            braking_times_s.append(
                history["time"][history["speed"] < 0.95 * max_speed_m_s][0] - ground_truth["time"]
            )
        require_condition(control.truth()["alarm"] is None, "the controller raised an alarm")
    for label, durations_s in (
        ("From stop to its answer", response_times_s),
        ("From stop to braking, emulated", braking_times_s),
    ):
        median_ms, max_ms = np.percentile(durations_s, [50, 100]) * 1000
        print_metric(label, f"median {median_ms:.1f} ms, maximum {max_ms:.1f} ms, of {stops}")


if __name__ == "__main__":
    tyro.cli(main)
