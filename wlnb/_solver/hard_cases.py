"""What the method needs when a group has no single, finite estimate."""

from dataclasses import replace

import numpy as np

from wlnb._solver import Array
from wlnb._solver.linalg import complement
from wlnb._solver.newton import maximise, solve
from wlnb._solver.problem import Problem, Solution
from wlnb._solver.rows import Rows, pick
from wlnb._solver.separation import fitted_exactly

# The least weight that keeps a source's rows a distance from an edge that can be told.
_FAINT = 1e-9
# A value this small against the largest of its column is rounding error.
_ROUNDING = 1e-9


def as_seen_by_target(
    target: Rows, own: Solution, source: Rows, fit: Solution, n_own: int
) -> tuple[Array, Array]:
    """Complete a source's estimate, so that the target's likelihood can judge it.

    The target chooses whatever the source leaves open: terms that are not shared,
    levels that the source lacks, and which limit a separated source runs to. Returns
    the coefficients (1 or B, p), and whether the target's responses are possible at
    all.
    """
    n_reps, p = max(len(own.theta), len(fit.theta)), fit.theta.shape[-1]
    theta = np.where(fit.converged[:, None], fit.estimate, np.nan)
    possible = np.ones(n_reps, bool)
    unsettled = np.flatnonzero(np.broadcast_to(fit.converged & (fit.rank < p), n_reps))
    if n_own or unsettled.size:
        theta = np.broadcast_to(theta, (n_reps, p)).copy()
    if n_own:
        theta[:, :n_own] = own.estimate[:, :n_own]
        theta = solve([target], theta, free=np.eye(p)[None, :, :n_own]).estimate
    if not unsettled.size:
        return theta, possible

    # A separated source's rows must stay at their limit, so they join the target's
    # fit. If the target pulls them off it, every limit makes the target impossible.
    start, null, separated, negligible = (
        pick(values, unsettled)
        for values in (fit.estimate, fit.null, fit.separated, fit.negligible)
    )
    source, null = source.take(unsettled), null[..., null.any((0, 1))]
    exact = fitted_exactly(source, start, negligible) & separated[:, None]
    source = source.weighted(source.multiplier * exact)
    both = [source, target.take(unsettled)]
    # The source's arbitrary values are a poor start, except for a parabola.
    warm = all(rows.family.quadratic for rows in both)
    best = solve(both, start, n_own=n_own, free=null, warm=warm)
    allowed = (negligible + best.negligible) * (source.multiplier > 0).sum(1)
    theta[unsettled] = best.theta[:, 1]
    possible[unsettled] = source.loss(best.estimate) <= allowed
    return theta, possible


def rescue(problem: Problem, own: Solution, solution: Solution) -> None:
    """Refit, in place, the replicates in which rounding lost a faint source's pull.

    However small its weight, a source decides the fit if the target is separated, or
    if the source's rows lie on the edge of the link. `own` is the target's own fit.
    """
    failed = ~solution.converged & own.converged
    if not failed.any():
        return
    if problem.has_edge:
        at = np.flatnonzero(failed & (own.rank == own.theta.shape[-1]))
        if at.size:
            solution.put(at, _off_the_edge(problem.take(at), pick(own.estimate, at)))

    # Replicates that are separated in the same directions can be refitted together.
    at = np.flatnonzero(failed & own.separated)
    null = np.broadcast_to(pick(own.null, at), (len(at), *own.null.shape[1:]))
    kinds = np.unique(null.round(10), axis=0, return_inverse=True)[1].ravel()
    for kind in np.unique(kinds):
        some, directions = at[kinds == kind], null[kinds == kind][0]
        start = pick(own.estimate, some)
        solution.put(some, _along(directions, problem.take(some), start))


def _off_the_edge(problem: Problem, start: Array) -> Solution:
    """Refit with just enough weight on each source to keep it off the edge.

    That moves the estimate by about `_FAINT`.
    """
    weights = np.where(problem.weights > 0, np.maximum(problem.weights, _FAINT), 0)
    return maximise(replace(problem, weights=weights), start[:, None], warm=False)


def _along(null: Array, problem: Problem, start: Array) -> Solution:
    """Refit with the target's open directions as coordinates of their own.

    Its other rows are then exactly zero in them, and cannot drown a faint source.
    Each such direction involves only earlier coordinates, so shared terms stay last.
    """
    axes = np.where(null.any(0), null, np.eye(len(null)))
    back, free = np.linalg.inv(axes), problem.free
    groups = [
        replace(rows, x=_cleared(axes.T @ rows.x), _of_x={}) for rows in problem.groups
    ]
    if free is not None:
        free = complement(_cleared(complement(free.mT).mT @ axes))
    turned = replace(problem, groups=groups, free=free)
    found = maximise(turned, (start @ back.T)[:, None], warm=False)
    return replace(
        found,
        theta=found.theta @ axes.T,
        hessian=back.T @ found.hessian @ back,
        null=axes @ found.null,
    )


def _cleared(values: Array) -> Array:
    largest = np.abs(values).max(-1, keepdims=True)
    return values * (np.abs(values) > _ROUNDING * largest)
