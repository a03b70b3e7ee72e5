"""Array types, and helpers for formulas that run on a batch or on a single row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = tuple[float, float, float]
Range = tuple[float, float]
type Column = Any
"""One quantity: an (n,) array for a batch, or a Python float for a batch of one."""


def split_columns(rows: Array) -> list[Column]:
    """Split (n, k) `rows` into k columns. An elementwise formula gives the same bits for any n.

    A single row becomes Python floats, because numpy takes as long over one row as over dozens and a robot's
    control loop has only one.
    """
    return rows[0].tolist() if len(rows) == 1 else list(np.array(rows.T, float, order="C"))


def stack_columns(columns: Sequence[Column]) -> Array:
    """Invert `split_columns`: return k columns as an (n, k) array."""
    return np.array(columns, float).reshape(len(columns), -1).T


def select_where(condition: Column, if_true: Any, if_false: Any) -> Any:
    """Apply `np.where` to columns, or to lists of columns."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false
