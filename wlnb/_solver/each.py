"""Work on many groups, each on its own, without paying Python's overhead for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wlnb._solver import Array
from wlnb._solver.newton import solve
from wlnb._solver.padding import as_replicates
from wlnb._solver.problem import Solution
from wlnb._solver.rows import ALL, Rows

# Where a stack belongs in a (B, G) array: its replicates, and their groups.
Place = tuple[Any, Any]

# No array of a stack of groups holds many more values than this.
_MOST_VALUES = 2**20
# From this many groups, stacking them pays even for a quick sum.
_MANY = 8


def solve_each(
    groups: Sequence[Rows], starts: Sequence[Array | None]
) -> list[Solution]:
    """Return each group's own fit, from its start if it has one."""
    origin, fits = np.zeros((1, groups[0].x.shape[1])), {}
    warm = [start is not None for start in starts]
    points = [origin if start is None else start for start in starts]
    # A single fit is nearly all overhead, so it gains from stacking even two groups.
    fewest = 2 if all(rows.n_reps == 1 for rows in groups) else _MANY
    for members in _alike(groups, warm, fewest):
        first, n_reps = members[0], groups[members[0]].n_reps
        if len(members) == 1:
            fits[first] = solve([groups[first]], points[first], warm=warm[first])
            continue
        rows = as_replicates([groups[g] for g in members])
        start = np.vstack([points[g] for g in members]).repeat(n_reps, 0)
        found = solve([rows], start, warm=warm[first])
        for i, g in enumerate(members):
            fits[g] = found.take(slice(i * n_reps, (i + 1) * n_reps))
    return [fits[g] for g in range(len(groups))]


def stacks(
    sources: Sequence[Rows], fits: Sequence[Solution], target: Rows, n_reps: int
) -> Iterator[tuple[Place, Rows, Solution]]:
    """Yield each source with its fit, and its place in a (B, G - 1) array.

    Small sources come many at a time, as if they were further replicates of one.
    """
    # A stack keeps no units or known variances, so such a source is marked apart.
    marks = [
        (r.units is not None or r.known_variance or r.n_reps < n_reps) and g
        for g, r in enumerate(sources, 1)
    ]
    for members in _alike(sources, marks, _MANY, target.n):
        if len(members) == 1:
            yield (ALL, members[0]), sources[members[0]], fits[members[0]]
        else:
            place = np.tile(range(n_reps), len(members)), np.repeat(members, n_reps)
            rows = as_replicates([sources[g] for g in members])
            yield place, rows, Solution.joined([fits[g] for g in members])


def _alike(
    groups: Sequence[Rows], marks: Sequence[Any], fewest: int, beside: int = 0
) -> Iterator[list[int]]:
    """Sort groups into sets that can be one stack, with `beside` more rows in each.

    They must be small, have the same kind of rows and the same mark, and number at
    least `fewest`. Any other group is a set by itself.
    """
    kinds: dict[Any, list[int]] = {}
    for g, rows in enumerate(groups):
        kind = rows.family, rows.n_reps, rows.trials is None, rows.weight is None
        kinds.setdefault((kind, marks[g]) if rows.small else g, []).append(g)
    for members in kinds.values():
        n_reps, p = groups[members[0]].n_reps, groups[0].x.shape[1]
        longest = max(beside, *(groups[g].n for g in members))
        size = 1 + _MOST_VALUES // (n_reps * p * (p + longest))
        size = size if len(members) >= fewest else 1
        yield from (members[i : i + size] for i in range(0, len(members), size))
