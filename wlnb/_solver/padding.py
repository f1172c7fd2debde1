"""Pad groups of different lengths, so that they can be the replicates of one stack."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wlnb._solver import Array
from wlnb._solver.rows import Rows


def as_replicates(groups: Sequence[Rows]) -> Rows:
    """Make one stack of the groups' replicates, each with its own x.

    A shorter group is padded by repeating its last row, with no copies of it.
    """
    sizes, n_reps = np.array([rows.n for rows in groups])[:, None], groups[0].n_reps
    place = np.arange(sizes.max())
    at = sizes.cumsum(0) - sizes + np.minimum(place, sizes - 1)

    def joined(parts: list[Array]) -> Array:
        """Go from each group's (..., 1 or B, n) values to (..., G * B, longest n)."""
        if n_reps > 1:
            parts = [part.repeat(n_reps // part.shape[-2], -2) for part in parts]
        values = np.concatenate(parts, -1).take(at, -1).swapaxes(-2, -3)
        return values.reshape(*values.shape[:-3], -1, len(place))

    def padded(name: str, usual: float = 1) -> Any:
        each = [getattr(rows, name) for rows in groups]
        if all(values is None for values in each):
            return None
        for g, rows in enumerate(groups):
            each[g] = np.full(rows.n, float(usual)) if each[g] is None else each[g]
        return joined([values.reshape(-1, values.shape[-1]) for values in each])

    real, within = (place < sizes).repeat(n_reps, 0), padded("within", 0)
    stack = Rows(
        groups[0].family,
        joined([rows.x.swapaxes(0, 1) for rows in groups]).swapaxes(0, 1),
        padded("y"),
        padded("offset", 0),
        padded("trials"),
        padded("weight"),
        copies=padded("copies"),
        within=None if within is None else real * within,
    )
    return replace(stack, copies=real * stack.present)
