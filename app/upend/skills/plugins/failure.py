"""Propagation of one trial's plug-in failure through a batch, and through a chain that wraps the plug-in."""

import traceback
from dataclasses import dataclass

import numpy as np

from upend.common.arrays import Array
from upend.errors import format_exception_summary


@dataclass(frozen=True)
class PluginFailure:
    """Replaces the memory of a trial whose plug-in failed. That trial's actions are NaN from then on.

    An exception would abort the other rows' step, which cannot be repeated once their memory has changed.
    """

    message: str
    traceback: str | None = None

    @classmethod
    def from_exception(cls, error: Exception) -> PluginFailure:
        return cls(format_exception_summary(error), "".join(traceback.format_exception(error)))


def find_plugin_failure(memory: Array) -> PluginFailure | None:
    """Search one trial's memory, including the nested fields of a chain's."""
    memory = np.asarray(memory)
    if not memory.dtype.hasobject:
        return None
    names = memory.dtype.names
    values = (find_plugin_failure(memory[name]) for name in names) if names else memory.flat
    return next((value for value in values if isinstance(value, PluginFailure)), None)
