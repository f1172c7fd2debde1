"""Tell separation and missing information from slow progress.

Data are separated when some responses can be predicted perfectly, as when an arm has
no events. The likelihood then rises for ever along some direction.
"""

from typing import NamedTuple

import numpy as np

from wlnb._solver import Array, edges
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
    return np.isin(rows.y, rows.family.limits) & (loss < negligible[..., None])


def movement(problem: Problem, theta: Array, step: Array, negligible: Array) -> Array:
    """Return how far a step would move the rows that are not yet fitted exactly."""
    moves = np.zeros(problem.weights.shape)
    for place, rows in problem.stacks():
        if not rows.family.quadratic:
            exact = fitted_exactly(rows, theta[place], negligible[place[0]])
            move = edges.movement(rows, theta[place], step[place])
            moves[place] = np.where(rows.multiplier * ~exact, abs(move), 0).max(1)
    return problem.largest(moves.T)


def diagnose(problem: Problem, theta: Array, negligible: Array) -> Diagnosis:
    """Set aside the rows that are fitted exactly, and see what the others fix."""
    every, others, hessian = matrices = np.zeros((3, *theta.shape, theta.shape[-1]))
    for place, rows in problem.stacks():
        exact = fitted_exactly(rows, theta[place], negligible[place[0]])
        left = rows.weighted(rows.multiplier * ~exact)
        every[place] = rows.gram(rows.multiplier > 0)
        others[place] = left.gram(left.multiplier > 0)
        hessian[place] = left.moments(theta[place])[1]
    matrices[:, problem.weights == 0] = 0

    spanned, fixed = map(problem.unweighted().curvature, (every, others))
    rank = fixed.kept.sum(1)
    sound = problem.curvature(hessian).kept.sum(1) >= rank
    return Diagnosis(sound, rank < spanned.kept.sum(1), fixed.null())
