"""Working coordinates, in which no origin or unit costs the solver any digits."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from wlnb._solver import Array

_BLOCK = 8192


def convert(x: Array, basis: Array) -> Array:
    """Put one group's (n, p) design into working coordinates, shaped (p, n)."""
    z = basis.T @ x.T
    largest = (_sizes(x) @ np.abs(basis))[:, None]
    for j in np.flatnonzero(largest > 1e7):  # Raw powers of a year cancel most digits.
        z[j] = x @ basis[:, j].astype(np.longdouble)
    # Exact zeros let a level that only a faint source has be estimated.
    noise = (-1e-14 * largest < z) & (z < 1e-14 * largest)
    for j in np.flatnonzero(noise.any(1)):
        if np.count_nonzero(basis[:, j]) > 1:
            z[j, noise[j] & (noise[j].all() or np.abs(z[j]) < 1e-9)] = 0
    return z


def _sizes(x: Array) -> Array:
    return np.maximum(x.max(0), -x.min(0))


def own_first(p: int, shared: Sequence[int]) -> list[int]:
    """Order the columns with those that are not shared first."""
    return sorted(range(p), key=lambda j: j in shared)


def orthogonalise(
    parts: Sequence[Array], names: Sequence[str], shared: Sequence[int]
) -> Array:
    """Return a basis in which the target's columns are orthogonal, with unit size.

    Timestamps, raw polynomials and odd units then cost the solver no digits. A column
    that adds nothing on the target's rows becomes zero there, and is made orthogonal
    on the sources' rows. One that adds nothing anywhere is refused. `parts` holds
    these two sets of rows.
    """
    p = len(names)
    sizes = np.max([_sizes(part) for part in parts if len(part)], 0)
    sizes[sizes == 0] = 1
    roots = [_root(part, sizes) for part in parts]
    # Rounding error from the target's rows carries over to the sources'.
    norms = np.cumsum([np.linalg.norm(root, axis=0) for root in roots], 0)
    done: list[list[Array]] = [[] for _ in parts]
    columns = []
    for j in own_first(p, shared):
        column = np.eye(p)[j]
        for root, norm, earlier in zip(roots, norms, done, strict=True):
            if earlier:
                others = np.transpose(earlier)
                for _ in range(2):  # Twice is enough to undo cancellation.
                    column = column - others @ ((root @ others).T @ (root @ column))
            length = np.linalg.norm(root @ column)
            if length > 1e-12 * (norm @ np.abs(column)):
                earlier.append(column / length)
                columns.append(column / length)
                break
        else:
            raise ValueError(_collinear(names, j, column))
    return np.transpose(columns) / sizes[:, None]


def _root(x: Array, sizes: Array) -> Array:
    """Return R with R'R equal to the mean outer product of the rescaled rows."""
    root: Any = np.zeros((1, x.shape[1]))
    for start, stop in pairwise([*range(0, len(x), _BLOCK), len(x)]):
        root = np.linalg.qr(np.vstack([root, x[start:stop] / sizes]), mode="r")
    return root / np.sqrt(max(len(x), 1))


def _collinear(names: Sequence[str], j: int, column: Array) -> str:
    others = [name for i, name in enumerate(names) if i != j and abs(column[i]) > 1e-7]
    cause = (
        f"is collinear with {', '.join(others)}" if others else "is zero in every row"
    )
    return (
        f"The column {names[j]} {cause}, so its coefficient cannot be estimated. "
        "Drop it from the formula, merge the levels that have no rows or, if it is a "
        "high power, centre the variable first."
    )
