"""Run trials on the emulated cell, over sockets and from rendered images, and compare with ground truth.

python benchmarks/emulated.py --trials 5 --tracker apriltag --policy adaptive

The cell runs in lockstep, so results do not depend on the machine's load. Its processes alternate, and
together use about one core. Each object is captured by the cell's own camera before each trial.
"""

import resource
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import tyro
from harness import require_condition

from upend.emulator.control import Control, emulate
from upend.emulator.ground_truth import is_ground_truth_success
from upend.errors import UpendError
from upend.hardware.station import Station
from upend.hardware.trial import RealTrial
from upend.perception.tracking.track import TrackerName
from upend.skills.bundle import Bundle
from upend.skills.repertoire import bundled
from upend.task.goal import Goal
from upend.task.objects import Solid
from upend.task.suites import SuiteName, get_suite


@dataclass(frozen=True)
class Options:
    trials: int = 5
    """Trials on each object."""
    tracker: TrackerName = "apriltag"
    policy: str | None = None
    """The bundle's default if not given."""
    stiffness_n_per_m: float = 1000.0
    task: Literal["pivot", "retrieve"] = "pivot"
    suite: SuiteName = "bench"
    only: tuple[str, ...] = ()
    """Run only the objects whose names contain one of these."""
    arm: Literal["assista", "ur5e"] = "assista"
    bundle: Path | None = None
    seed: int = 0
    flags: str = ""
    """Extra flags for `upend cell emulate`, such as "--frame-period-s 0.033"."""


def run_trial(
    options: Options, bundle: Bundle, control: Control, station: Station, solid: Solid, seed: int
) -> tuple[bool, bool, str]:
    """Return the success by ground truth, the success by the tracker, and the failure reason."""
    if not station.state.enabled:
        # As an operator would, after a fault.
        control.clear()
        control.place("none")
        station.enable()
        station.park()
    control.place(solid, seed, options.task, tagged=options.tracker == "apriltag")
    transitions = bundle.default_transitions if options.task == "retrieve" else None
    policy_factory = partial(bundled, options.policy or bundle.default_policy, transitions, options.bundle)
    try:
        features = bundle.features(station.capture().measurement)
        outcome = station.run(
            RealTrial(policy_factory, features, options.task, options.tracker, Goal.from_solid(solid))
        )
    except UpendError as error:
        return False, False, error.code
    if not (result := outcome.result):
        return False, False, outcome.fault.reason if outcome.fault else ""
    print(
        f"  seed {seed}: {result.failure_reason or 'success'} in {result.steps} steps and "
        f"{result.frames['t'][-1]:.1f} s, {result.final_tilt_deg:.1f} degrees, {result.peak_force_n:.0f} N"
        + (f". {outcome.fault.detail}" if outcome.fault else ""),
        flush=True,
    )
    return (
        is_ground_truth_success(control, outcome, solid, options.task),
        result.success,
        result.failure_reason or "",
    )


def main(options: Options) -> None:
    bundle = Bundle.load(options.bundle)
    results_by_object = {}
    failure_counts = Counter[str]()
    flags = (
        "--lockstep",
        "--arm",
        options.arm,
        "--stiffness-n-per-m",
        options.stiffness_n_per_m,
        *options.flags.split(),
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        emulate(Path(directory, "cell.toml"), *flags) as control,
        Station(control.config) as station,
        station.beating(),
    ):
        for index, (name, solid) in enumerate(get_suite(options.suite).items()):
            if any(substring in name for substring in options.only or ("",)):
                print(name, flush=True)
                seeds = [options.seed + 1000 * index + trial for trial in range(options.trials)]
                results_by_object[name] = [
                    run_trial(options, bundle, control, station, solid, seed) for seed in seeds
                ]
                failure_counts.update(reason for _, _, reason in results_by_object[name] if reason)
    require_condition(results_by_object, f"no object of {options.suite} matches --only {options.only}")
    results_by_object["All"] = [result for results in results_by_object.values() for result in results]
    print(f"\nEmulated {options.arm}, {options.task}, {options.policy or bundle.default_policy}, ", end="")
    print(f"{options.tracker}, {options.stiffness_n_per_m / 1000:g} N/mm\n")
    print("| Object | Truly succeeded | By the tracker | Verdicts agree |\n|---|---|---|---|")
    for name, results in results_by_object.items():
        outcomes = [
            (is_true_success, is_tracked_success, is_true_success == is_tracked_success)
            for is_true_success, is_tracked_success, _ in results
        ]
        counts = map(sum, zip(*outcomes, strict=True))
        print(f"| {name} | {' | '.join(f'{count}/{len(results)}' for count in counts)} |")
    cpu_time_s = sum(
        sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    print(f"\nFailures by the tracker: {dict(failure_counts) or 'none'}")
    print(f"Processor time: {cpu_time_s / len(results_by_object['All']):.1f} s a trial, with the start")


if __name__ == "__main__":
    main(tyro.cli(Options))
