"""Plug-ins serve `/v1/policy` from separate processes, so that a hang or crash affects one connection."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from upend.common.child_process import ChildProcess
from upend.errors import ConflictError, UpendError
from upend.service.inference.openpi import PolicyError
from upend.skills.features import Features
from upend.skills.plugins.version import Plugin

MAX_PLUGIN_PROCESSES = 8


class PluginProcess(ChildProcess):
    def __init__(self, plugin: Plugin, timeout_s: float) -> None:
        super().__init__("upend.service.inference.plugin_main", timeout_s)
        self.channel.send(plugin)
        self._timeout_s = timeout_s
        self._has_replied = True

    @property
    def is_ready(self) -> bool:
        return self._has_replied and self.process.poll() is None

    async def send_request(self, message: Features | bytes) -> bytes:
        """Start an episode with `Features` or step it with an encoded message, and return the reply."""
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        self._has_replied = False
        loop.add_reader(self.channel.fileno(), readable.set)
        try:
            self.channel.send(message)
            async with asyncio.timeout(self._timeout_s):
                await readable.wait()
            reply = self.channel.recv()
        except TimeoutError:
            raise PolicyError(f"gave no answer in {self._timeout_s:g} s.") from None
        except EOFError, OSError:
            raise PolicyError("crashed. The server's log may have the cause.") from None
        finally:
            loop.remove_reader(self.channel.fileno())
        if isinstance(reply, str):
            raise UpendError("policy_failed", reply)
        self._has_replied = True
        return reply


class PluginProcessPool:
    """Keeps one idle process per plug-in, because each episode is a new connection. Not thread-safe."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._idle_processes: dict[str, PluginProcess] = {}
        self._active_count = 0

    @contextmanager
    def acquire_process(self, plugin: Plugin) -> Iterator[PluginProcess]:
        if self._active_count >= MAX_PLUGIN_PROCESSES:
            raise ConflictError(
                "too_many_plugins",
                f"Plug-ins serve {MAX_PLUGIN_PROCESSES} connections at once. Close one first.",
            )
        process = self._idle_processes.pop(plugin.path, None)
        if process and not process.is_ready:
            process.stop_process()
            process = None
        process = process or PluginProcess(plugin, self._timeout_s)
        self._active_count += 1
        try:
            yield process
        finally:
            self._active_count -= 1
            if not process.is_ready or self._idle_processes.setdefault(plugin.path, process) is not process:
                process.stop_process()

    def close(self) -> None:
        while self._idle_processes:
            self._idle_processes.popitem()[1].stop_process()
