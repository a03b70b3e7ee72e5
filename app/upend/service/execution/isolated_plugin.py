"""A plug-in in a subprocess of its worker, so that its hang or crash is an ordinary exception in one trial.

A trial runs this way, alone, after it has lost a worker. That separates plug-in faults from service faults.
"""

from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from upend.common.arrays import Array
from upend.common.child_process import ChildProcess, run_as_child
from upend.errors import UpendError
from upend.service.execution.process_clock import read_unstarved_clock
from upend.skills.features import Features
from upend.skills.plugins.adapter import PerTrialAdapter
from upend.skills.plugins.failure import PluginFailure, find_plugin_failure
from upend.skills.plugins.probe import LOAD_TIMEOUT_S
from upend.skills.plugins.version import Plugin


class IsolatedPlugin(PerTrialAdapter):
    """A `Policy` for one trial at a time. The plug-in's own memory stays in the subprocess."""

    def __init__(self, plugin: Plugin, timeout_s: float, send_heartbeat: Callable[[], None]) -> None:
        """`timeout_s` bounds each call. `send_heartbeat` is called at least four times as often."""
        self._timeout_s = timeout_s
        self._send_heartbeat = send_heartbeat
        self._child = ChildProcess("upend.service.execution.isolated_plugin", timeout_s)
        if reply := self._send_request(plugin, LOAD_TIMEOUT_S):
            self.close()
            raise UpendError("bad_policy", reply.message)

    def close(self) -> None:
        self._child.stop_process()

    def start_trial(self, features: Features) -> Any:
        return self._send_request(features, self._timeout_s)

    def step_trial(self, memory: Any, observation: Array) -> tuple[Array, bool, Any] | PluginFailure:
        reply: tuple[Array, bool, None] | PluginFailure = self._send_request(observation, self._timeout_s)
        return reply

    def _send_request(self, request: Plugin | Features | Array, timeout_s: float) -> Any:
        channel, pid = self._child.channel, self._child.process.pid
        try:
            channel.send(request)
            deadline = read_unstarved_clock(pid) + timeout_s
            while read_unstarved_clock(pid) < deadline:
                self._send_heartbeat()
                if channel.poll(self._timeout_s / 4):
                    return channel.recv()
        except EOFError, OSError:
            return PluginFailure(f"The policy's process died with status {self._child.stop_process()}.")
        return PluginFailure(f"The policy gave no answer in {timeout_s:g} s.")


def main(channel: Connection) -> None:
    """Load a `Plugin`, then start a trial for each `Features` and step it for each observation."""
    try:
        policy = channel.recv().load()
    except UpendError as error:
        return channel.send(PluginFailure(error.detail))
    channel.send(None)
    while True:
        request = channel.recv()
        if isinstance(request, Features):
            memory = policy.start(request)[None]
            channel.send(find_plugin_failure(memory))
        else:
            action, done, memory = policy.act(memory, request[None])
            channel.send(find_plugin_failure(memory) or (action[0], done[0], None))


if __name__ == "__main__":
    run_as_child(main)
