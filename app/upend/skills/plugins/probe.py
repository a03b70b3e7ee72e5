"""Run a plug-in on fixed inputs, and report the files that it uses and the actions that it returns.

`python -m upend.skills.plugins.probe MODULE:CLASS DESCRIPTOR` writes one JSON `[kind, value]` line per
event, immediately, so a plug-in that crashes or hangs still leaves a partial report.
"""

import faulthandler
import json
import os
import random
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import PurePath
from types import CodeType
from typing import Any

import numpy as np

from upend.errors import UpendError
from upend.skills.plugins.adapter import load_plugin
from upend.skills.plugins.failure import find_plugin_failure
from upend.skills.plugins.probe_inputs import SIZES_M, make_probe_features, make_probe_states
from upend.skills.policy import Policy
from upend.task.objects import Shape

LOAD_TIMEOUT_S = 600.0
FIRST_STEP_TIMEOUT_S = 20.0
"""Longer than the other steps', since a plug-in may load its weights on first use."""
STEP_TIMEOUT_S = 3.0
STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_installed_package(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


class ProbeEvent(StrEnum):
    READ = "read"
    WRITE = "write"
    ARGUMENT = "argument"
    """A file whose path the plug-in's code passed to a function, which may read it natively."""
    LOADED = "loaded"
    INVALID = "invalid"
    ACTIONS = "actions"


type Reporter = Callable[[ProbeEvent, Any], None]


def _install_file_hooks(report_event: Reporter) -> None:
    def report_path(event: ProbeEvent, path: object) -> None:
        if isinstance(path, str | bytes | PurePath):
            with suppress(ValueError):
                if event is not ProbeEvent.ARGUMENT or os.path.isfile(path):  # noqa: PTH113
                    report_event(event, os.path.abspath(os.fsdecode(path)))  # noqa: PTH100

    def on_audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            is_write = arguments[2] & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC)
            report_path(ProbeEvent.WRITE if is_write else ProbeEvent.READ, arguments[0])
        elif event == "import":  # the second argument is an extension module's file
            report_path(ProbeEvent.READ, arguments[1])
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            report_path(ProbeEvent.READ, arguments[0])

    def on_call(code: CodeType, offset: int, function: object, first_argument: object) -> object:
        source = code.co_filename
        if source.startswith(("<", __file__, STANDARD_LIBRARY)) or is_installed_package(source):
            return sys.monitoring.DISABLE
        report_path(ProbeEvent.ARGUMENT, first_argument)
        return None

    sys.addaudithook(on_audit)
    tool_id, call_event = sys.monitoring.PROFILER_ID, sys.monitoring.events.CALL
    sys.monitoring.use_tool_id(tool_id, "upend")
    sys.monitoring.register_callback(tool_id, call_event, on_call)
    sys.monitoring.set_events(tool_id, call_event)


def _run_episode(policy: Policy, shape: Shape, first_step_timeout_s: float) -> list[str]:
    """Return each step's action and done flag, ending with the message of a failure."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    faulthandler.dump_traceback_later(first_step_timeout_s, exit=True)
    memory = policy.start(make_probe_features(shape))[None]
    steps: list[str] = []
    for state in make_probe_states(shape):
        action, done, memory = policy.act(memory, state[None])
        faulthandler.dump_traceback_later(STEP_TIMEOUT_S, exit=True)
        if failure := find_plugin_failure(memory):
            return [*steps, failure.message.partition(":")[0]]
        steps.append(f"{action.tobytes().hex()} {done[0]}")
        if done[0]:
            break
    return steps


def main(path: str, descriptor: int) -> None:
    def report_event(event: ProbeEvent, value: Any) -> None:
        os.write(descriptor, f"{json.dumps([event, value])}\n".encode())

    faulthandler.dump_traceback_later(LOAD_TIMEOUT_S, exit=True)
    _install_file_hooks(report_event)
    try:
        policy = load_plugin(path)
    except UpendError as error:
        return report_event(ProbeEvent.INVALID, error.detail)
    report_event(ProbeEvent.LOADED, None)
    first_shape, *other_shapes = SIZES_M
    # Run twice, because actions that do not repeat cannot identify the plug-in.
    actions = _run_episode(policy, first_shape, FIRST_STEP_TIMEOUT_S)
    if actions == _run_episode(policy, first_shape, STEP_TIMEOUT_S):
        report_event(ProbeEvent.ACTIONS, actions)
    for shape in other_shapes:  # Some files may be read only for certain shapes.
        _run_episode(policy, shape, STEP_TIMEOUT_S)
    return None


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # The plug-in may have started threads that never end.
