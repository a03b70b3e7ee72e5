"""Plug-in policies for `--policy`. The faulty ones fail only on discs."""

import os
import time
from pathlib import Path


class Idle:
    def start(self, features):
        return None

    def act(self, memory, observation):
        return (0, 0, 0, 0), True, memory


class Raising(Idle):
    def start(self, features):
        if features.is_disc:
            raise RuntimeError("no discs\0")


class Crashing(Idle):
    def start(self, features):
        if features.is_disc:
            os._exit(7)


class Gated(Idle):
    """Blocks its worker while the file $GATE exists."""

    def start(self, features):
        while features.is_disc and Path(os.environ["GATE"]).exists():
            time.sleep(0.01)
