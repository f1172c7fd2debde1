"""Keep a fit inside the valid range of a link that has an edge.

On the binomial log link no risk may pass 1, and on the gamma inverse link no mean may
be negative. Either way the linear predictor must keep its sign in every row.
"""

from dataclasses import replace

import numpy as np

from wlnb._solver import Array
from wlnb._solver.problem import Problem
from wlnb._solver.rows import Rows, pick

_MOST_OF_THE_WAY = 0.9
_PULLS = 12


def invalid(rows: Rows, theta: Array) -> Array:
    """Mark the rows (B, n) to which `theta` gives no valid mean."""
    return ~rows.family.valid(rows.predictor(theta)) & (rows.multiplier > 0)


def touches(rows: Rows, theta: Array, typical: Array | float = 1.0) -> Array:
    """Mark the replicates with a row on the edge, given a `typical` size of eta."""
    if (edge := rows.family.edge) is None:
        return np.zeros(len(theta), bool)
    near = edge.sign * rows.predictor(theta) < edge.margin(np.asarray(typical))
    return (near & (rows.multiplier > 0)).any(1)


def movement(rows: Rows, theta: Array, step: Array) -> Array:
    """Return each predictor's move; near an edge, as a share of its distance to it."""
    move = rows.product(step)
    return move / rows.predictor(theta) if rows.family.edge else move


def cut_short(problem: Problem, theta: Array, step: Array) -> tuple[Array, Array]:
    """Stop each step before the edge. Return it, and its largest `movement`.

    Both are NaN where `theta` itself gives some row no valid mean.
    """
    towards, away = np.zeros((2, *problem.weights.T.shape))
    for g, rows in enumerate(problem.groups):
        if (edge := rows.family.edge) is None:
            continue
        for reps, part in rows.tiles(len(theta)):
            eta = rows.predictor(theta[:, g], reps, part)
            move = rows.product(step[:, g], reps, part)
            move /= eta
            counted = rows.plain or pick(rows.multiplier, reps)[:, part] > 0
            if not (eta.min() > 0 if edge.sign > 0 else eta.max() < 0):
                fault = np.where(counted, np.nan, 0)
                move = np.where(rows.family.valid(eta), move, fault)
            if not rows.plain:
                move *= counted
            towards[g, reps] = np.maximum(towards[g, reps], -move.min(1))
            away[g, reps] = np.maximum(away[g, reps], move.max(1))
    towards, away = problem.largest(towards), problem.largest(away)
    cut = np.minimum(1, _MOST_OF_THE_WAY / np.abs(towards))
    return step * cut[:, None, None], np.maximum(towards, away) * cut


def pull_inside(problem: Problem, guesses: Problem, theta: Array) -> Array:
    """Mend a start from the regression `guesses`, until no mean is invalid.

    Each time round, an invalid row counts ten times as much.
    """
    for _ in range(_PULLS):
        bad = [invalid(rows, theta[:, g]) for g, rows in enumerate(problem.groups)]
        if not problem.largest([each.any(1) for each in bad]).any():
            break
        heavier = [
            replace(rows, y=rows.y / (1 + each), weight=rows.multiplier * 10.0**each)
            for rows, each in zip(guesses.groups, bad, strict=True)
        ]
        guesses = replace(guesses, groups=heavier)
        theta = guesses.newton_step(theta)
    return theta
