"""Vector environments in worker processes, so that Python's share of a step scales with the cores."""

import multiprocessing
import pickle
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from statistics import fmean
from typing import Any

import numpy as np

from upend.common.arrays import Array
from upend_training.envs.vector_env import Step, VectorEnv

type EnvFactory = Callable[[], VectorEnv]


def _serve_calls(connection: Connection) -> None:
    """Build an environment, then answer each `(function, argument)` with `function(env, argument)`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the trainer handles Ctrl-C, and closes the pipe
    with suppress(EOFError, ConnectionError):
        env = connection.recv()()
        while True:
            function, argument = connection.recv()
            connection.send(function(env, argument))


def _observe_env(env: VectorEnv, _: None) -> tuple[Array, Array]:
    return env.inputs, env.privileged_observation


def _step_env(env: VectorEnv, output: Array) -> tuple[Step, Array, Array]:
    """Return the step, and the observations of the environments that it restarted."""
    step = env.step(output)
    return step, env.inputs[step.has_ended], env.privileged_observation[step.has_ended]


class ParallelVectorEnv:
    """One process for each of `factories`, which must pickle and give environments of equal size."""

    def __init__(self, factories: Sequence[EnvFactory]) -> None:
        context = multiprocessing.get_context("spawn")
        self._connections: list[Connection] = []
        self._processes = []
        for _ in factories:
            connection, child_connection = context.Pipe()
            self._connections.append(connection)
            self._processes.append(
                context.Process(target=_serve_calls, args=(child_connection,), daemon=True)
            )
            with child_connection:
                self._processes[-1].start()
        # Sent only once all have started, since a large message blocks until its process has imported Upend.
        for connection, factory in zip(self._connections, factories, strict=True):
            connection.send(factory)
        observations = self.call_each(_observe_env, [None] * len(factories))
        self.inputs, self.privileged_observation = map(np.concatenate, zip(*observations, strict=True))

    @property
    def worker_count(self) -> int:
        return len(self._connections)

    def call_each[Result](
        self, function: Callable[[Any, Any], Result], arguments: Sequence[Any]
    ) -> list[Result]:
        """Return `function(env, argument)` from each worker, given one argument for each."""
        for connection, argument in zip(self._connections, arguments, strict=True):
            # Plain pickle, since multiprocessing's would move tensors into shared memory.
            connection.send_bytes(pickle.dumps((function, argument)))
        return [connection.recv() for connection in self._connections]

    def step(self, output: Array) -> Step:
        results = self.call_each(_step_env, np.split(output, self.worker_count))
        steps, inputs, privileged_observations = zip(*results, strict=True)
        names = vars(steps[0]).keys() - {"reward_terms"}
        step = Step(
            **{name: np.concatenate([getattr(part, name) for part in steps]) for name in names},
            reward_terms={
                name: fmean(part.reward_terms[name] for part in steps) for name in steps[0].reward_terms
            },
        )
        self.inputs, self.privileged_observation = step.inputs.copy(), step.privileged_observation.copy()
        self.inputs[step.has_ended] = np.concatenate(inputs)
        self.privileged_observation[step.has_ended] = np.concatenate(privileged_observations)
        return step

    def close(self) -> None:
        for connection, process in zip(self._connections, self._processes, strict=True):
            connection.close()
            process.kill()
            process.join()
