"""Measure the fraction of the emulated controller's cycles whose packet is on time, in real-time trials.

python benchmarks/arm_loop.py --trials 3

The emulator and its camera run on the same machine, so a real cell, which has neither, should do no worse.
"""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import psutil
import tyro
from harness import get_json, post_json, run_server

from upend.emulator.control import emulate
from upend.hardware.station import Station
from upend.hardware.trial import RealTrial
from upend.perception.tracking.track import TrackerName
from upend.skills.bundle import Bundle
from upend.skills.repertoire import bundled


@dataclass(frozen=True)
class Options:
    trials: int = 3
    arm: Literal["assista", "ur5e"] = "assista"
    tracker: TrackerName = "apriltag"
    evaluation: bool = True
    """Run an evaluation on every core during the trials."""


def main(options: Options) -> None:
    bundle = Bundle.load()
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        control = stack.enter_context(emulate(Path(directory, "cell.toml"), "--arm", options.arm))
        station = stack.enter_context(Station(control.config))
        stack.enter_context(station.beating())
        features = bundle.features(station.capture().measurement)
        trial = RealTrial(partial(bundled, bundle.default_policy), features, tracker=options.tracker)
        if options.evaluation:
            client, _ = stack.enter_context(run_server(directory))
            evaluation = post_json(
                client, "/v1/evaluations?wait=3", json={"suite": "bench", "trials_per_object": 5000}
            )
        process = psutil.Process(station.processes.control_process.pid)
        start_time_s = time.monotonic()
        cell_start_time_s = control.truth()["time"]
        start_cpu_time_s = sum(process.cpu_times()[:2])
        for _ in range(options.trials):
            station.enable()
            outcome = station.run(trial)
            print(
                outcome.fault or (outcome.result and outcome.result.failure_reason) or "success", flush=True
            )
        ground_truth = control.truth()
        cpu_time_s = sum(process.cpu_times()[:2]) - start_cpu_time_s
        if options.evaluation:
            done_count = get_json(client, f"/v1/evaluations/{evaluation['id']}")["done"]
            print(f"The evaluation has run {done_count} trials.")
        cell_elapsed_s = ground_truth["time"] - cell_start_time_s
        cycle_count = cell_elapsed_s / control.config.arm.cycle_s
        print(
            f"Emulated {options.arm}: {ground_truth['on_time']} of {ground_truth['cycles']} packets on time "
            f"({ground_truth['on_time'] / ground_truth['cycles']:.2%}), with the emulator's clock at "
            f"{cell_elapsed_s / (time.monotonic() - start_time_s):.1%} of real time.\n"
            f"The arm's process used {cpu_time_s / cycle_count * 1e6:.0f} us of processor time a cycle."
        )


if __name__ == "__main__":
    main(tyro.cli(Options))
