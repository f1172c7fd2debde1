"""Tell separation and missing information from slow progress.

Data are separated when some responses can be predicted perfectly, as when an arm has
no events. The likelihood then rises for ever along some direction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wlnb._solver import Array, edges
from wlnb._solver.linalg import Curvature, stack
from wlnb._solver.problem import Problem
from wlnb._solver.rows import Rows


class Diagnosis(NamedTuple):
    """Why some replicates have stopped gaining.

    Attributes
    ----------
    sound : (B,) array of bool
        Rounding has hidden none of the directions that the rows not fitted exactly fix.
    separated : (B,) array of bool
        They fix fewer directions than all the rows do.
    null : (B, p, q) array
        The directions that they leave open.
    """

    sound: Array
    separated: Array
    null: Array


def fitted_exactly(rows: Rows, theta: Array, negligible: Array) -> Array:
    """Mark the rows that are so near their limit that they no longer fix anything."""
    loss = rows.multiplier * rows.family.loss(rows.predictor(theta), rows.y)
    return np.isin(rows.y, rows.family.limits) & (loss < negligible[:, None])


def movement(problem: Problem, theta: Array, step: Array, negligible: Array) -> Array:
    """Return how far a step would move the rows that are not yet fitted exactly."""
    moves = np.zeros(problem.weights.T.shape)
    for g, rows in enumerate(problem.groups):
        if not rows.family.quadratic:
            left = _unsettled(rows, theta[:, g], negligible) > 0
            move = edges.movement(rows, theta[:, g], step[:, g])
            moves[g] = np.where(left, abs(move), 0).max(1)
    return problem.largest(moves)


def _unsettled(rows: Rows, theta: Array, negligible: Array) -> Array:
    return rows.multiplier * ~fitted_exactly(rows, theta, negligible)


def diagnose(problem: Problem, theta: Array, negligible: Array) -> Diagnosis:
    """Set aside the rows that are fitted exactly, and see what the others fix."""
    active = [
        rows.weighted(_unsettled(rows, theta[:, g], negligible))
        for g, rows in enumerate(problem.groups)
    ]

    def span(groups: Sequence[Rows]) -> Curvature:
        grams = stack([rows.gram(rows.multiplier > 0) for rows in groups], len(theta))
        grams[problem.weights == 0] = 0
        return problem.unweighted().curvature(grams)

    fixed = span(active)
    rank = fixed.kept.sum(1)
    hessian = Problem(active, problem.weights).moments(theta)[1]
    return Diagnosis(
        problem.curvature(hessian).kept.sum(1) >= rank,
        rank < span(problem.groups).kept.sum(1),
        fixed.null(),
    )
