"""The one solver: damped Newton steps on a stack of weighted likelihoods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wlnb._solver import Array, edges
from wlnb._solver.families import GAUSSIAN
from wlnb._solver.linalg import diagonal, stack, times
from wlnb._solver.problem import Problem, Solution
from wlnb._solver.rows import Rows
from wlnb._solver.separation import diagnose, movement

_ROUGH_STEPS, _WARM_STEPS, _COLD_STEPS = 5, 50, 300
# A step that moves no predictor further than this leaves an error near its square.
_SETTLED = 3e-4
# The log-likelihood that may be left to gain after the last step.
_LEFT_TO_GAIN = 1e-13
# Curvature grows at most as exp(length), so a step is sure to have risen if the slope
# at its end is above minus this share of the slope at its start, over its length.
_OVERSHOOT = 0.35
# A rough step has no line search, so one that is longer than this is not taken.
_RASH = 8
# A rough step takes about this share of an exact one's time.
_ROUGH_COST = 0.4
# Near the maximum, a step's length is about this times the square of the last one's.
_USUAL_RATE = 0.05
# Means this large fall by a factor of e a step, so the steps would run out first.
_HOPELESS = 1e100
# A score that a step leaves is above this only if some response is badly fitted.
_LEVEL = 1e-3
# The rounding error of a slope, for each unit of curvature.
_SLOPE_ERROR = 1e-24


class _Step(NamedTuple):
    """One step for each unfinished replicate."""

    start: Array  # (B, G, p)
    move: Array  # (B, G, p)
    gain: Array  # The slope of the log-likelihood along the whole move, at its start.
    length: Array  # The most that it changes any row's linear predictor.
    curvature: Array  # The trace of the weighted Hessian, at its start.


def solve(
    groups: Sequence[Rows],
    start: Array,
    *,
    weights: Array | None = None,
    n_own: int = 0,
    free: Array | None = None,
    warm: bool = True,
) -> Solution:
    """Maximise a weighted sum of the groups' log-likelihoods in every replicate.

    Parameters
    ----------
    groups, weights, n_own, free
        As for `Problem`. By default the weights are all 1.
    start : (1 or B, p) or (B, G, p) array
        Where to begin. It need not give valid means. Shared coefficients move
        together, so any gap between the groups' starts stays.
    warm : bool
        Whether `start` is near the answer. If not, or if Newton's method fails from
        there, a start is made from the responses.
    """
    start = start[:, None] if start.ndim == 2 else start
    n_reps = max(len(start), *(rows.n_reps for rows in groups))
    if weights is None:
        weights = np.ones((n_reps, len(groups)), order="F")
    return maximise(Problem(groups, weights, n_own, free), start, warm)


def maximise(problem: Problem, start: Array, warm: bool = True) -> Solution:
    """Do as `solve` does, for a `start` with an axis for the groups."""
    start = np.broadcast_to(start, (*problem.weights.shape, start.shape[-1])).copy("F")
    with np.errstate(all="ignore"):
        if not warm:
            return _iterate(problem, _cold_start(problem, start), _COLD_STEPS)
        solution = _iterate(problem, _approach(problem, start), _WARM_STEPS)
        failed = np.flatnonzero(~solution.converged & np.isfinite(start).all((1, 2)))
        if failed.size:
            problem = problem.take(failed)
            start = _cold_start(problem, start[failed])
            solution.put(failed, _iterate(problem, start, _COLD_STEPS))
    return solution


def _approach(problem: Problem, theta: Array) -> Array:
    """Improve the start of a stack by rough steps, which are in single precision.

    Only the last step needs every digit. `_iterate` takes it, and trusts none of these.
    """
    if len(theta) == 1 or not any(rows.family.rough for rows in problem.groups):
        return theta
    rough = replace(problem, groups=[rows.rough for rows in problem.groups])
    extent, before = _extent(problem), None
    for _ in range(_ROUGH_STEPS):
        step = _propose(rough, theta, *rough.moments(theta), extent)[0]
        taken = step.length < _RASH
        theta = theta + np.where(taken[:, None, None], step.move, 0)
        rate = _USUAL_RATE if before is None else step.length / before**2
        if np.mean(taken & (rate * step.length**2 > _SETTLED)) < _ROUGH_COST:
            break  # Another would cost more than the exact steps that it saves.
        before = step.length
    return theta


def _iterate(problem: Problem, theta: Array, most_steps: int) -> Solution:
    """Step from `theta`, dropping each replicate from the stack as it finishes."""
    n_free = (theta if problem.free is None else problem.free).shape[-1]
    solution = Solution.unfinished(theta, n_free)
    index: Array = np.arange(len(theta))
    extent, zeros = _extent(problem), np.zeros(len(theta))
    last = _Step(theta, np.zeros_like(theta), zeros, zeros, zeros)
    for _ in range(most_steps):
        theta = last.start + last.move
        gradient, hessian = problem.moments(theta)
        overshot = _overshot(problem, gradient, last)
        step, full_rank = _propose(problem, theta, gradient, hessian, extent, last.move)
        ended, converged = _check_convergence(
            problem, step, full_rank, ~overshot, solution, index
        )
        if problem.n_own and converged.any():
            converged &= ~_stranded(problem.n_own, gradient, hessian, step, extent)
        # A replicate fails at a start with no valid mean, or with no way back.
        lost = (np.minimum(step.gain, step.curvature) > _HOPELESS) & (step.length > 0)
        ended |= ~np.where(overshot, last.length > 0, np.isfinite(step.gain) & ~lost)
        if ended.any():
            at, done = index[ended], converged[ended]
            last_move = np.where(done[:, None, None], step.move[ended], 0)
            solution.theta[at] = theta[ended] + last_move
            solution.hessian[at], solution.converged[at] = hessian[ended], done
            solution.negligible[at] = _negligible(problem, step.curvature[ended])
        if ended.all():
            return solution
        last = _backtrack(step, last, overshot)
        if ended.any():
            keep = np.flatnonzero(~ended)
            # Through the transpose, so that the replicates stay adjacent in memory.
            index, extent, *rest = (
                a.T.take(keep, -1).T for a in (index, extent, *last)
            )
            problem, last = problem.take(keep), _Step(*rest)
    solution.theta[index] = last.start
    return solution


def _extent(problem: Problem) -> Array:
    """Return the size of each covariate (B, G, p), where a long step could go wrong."""
    extent = stack([rows.extent for rows in problem.groups], len(problem.weights))
    curved = [
        not (rows.family.quadratic or rows.family.edge) for rows in problem.groups
    ]
    extent *= (problem.weights * curved > 0)[..., None]
    return extent


def _propose(
    problem: Problem,
    theta: Array,
    gradient: Array,
    hessian: Array,
    extent: Array,
    last: Array | None = None,
) -> tuple[_Step, Array]:
    """Return the Newton step, and whether the Hessian fixes every direction."""
    curvature = problem.curvature(hessian)
    move = curvature.step(gradient, extent, last)
    if problem.has_edge:
        move, length = edges.cut_short(problem, theta, move)
    else:
        length = np.einsum("bgp,bgp->gb", np.abs(move), extent).max(0)
    trace = np.einsum("bg,bgp->b", problem.weights, diagonal(hessian))
    step = _Step(theta, move, problem.slope(gradient, move), length, trace)
    return step, np.all(curvature.kept, axis=1)


def _overshot(problem: Problem, gradient: Array, last: _Step) -> Array:
    """Mark the replicates whose last step went too far past the maximum.

    The likelihood is concave, so its slope at the end of the step tells. Unlike a
    change in deviance, that is never lost to cancellation.
    """
    allowed = _OVERSHOOT * last.gain / np.maximum(last.length, 1)
    allowed += _SLOPE_ERROR * last.curvature
    return ~(problem.slope(gradient, last.move) >= -allowed)


def _backtrack(step: _Step, last: _Step, overshot: Array) -> _Step:
    """Where the last step overshot, try part of it in place of the new one."""
    if overshot.any():
        part = np.fmin(0.5, 2 / np.sqrt(last.length[overshot]))
        step.start[overshot] = last.start[overshot]
        step.move[overshot] = last.move[overshot] * part[:, None, None]
        step.gain[overshot] = last.gain[overshot] * part
        step.length[overshot] = last.length[overshot] * part
        step.curvature[overshot] = 0
    return step


def _check_convergence(
    problem: Problem,
    step: _Step,
    full_rank: Array,
    trusted: Array,
    solution: Solution,
    index: Array,
) -> tuple[Array, Array]:
    """Mark the `trusted` replicates that have ended, and those that have converged.

    Any separation that is found is noted in `solution`, at their `index`.
    """
    settled = (step.length < _SETTLED) & (step.length**2 * step.gain < _LEFT_TO_GAIN)
    converged = settled & full_rank & trusted
    ended = converged.copy()
    # No gain is left, yet the steps go on or the Hessian is singular.
    negligible = _negligible(problem, step.curvature)
    stalled = settled | ((step.gain < negligible / 100) & (step.length > _SETTLED))
    odd = np.flatnonzero(stalled & trusted & ~converged & np.isfinite(step.gain))
    if odd.size:
        moved = movement(
            problem.take(odd), step.start[odd], step.move[odd], negligible[odd]
        )
        odd = odd[moved < _SETTLED]
    if odd.size:
        found = diagnose(problem.take(odd), step.start[odd], negligible[odd])
        ended[odd], converged[odd] = True, found.sound
        solution.separated[index[odd]] = found.separated
        solution.null[index[odd]] = found.null
    return ended, converged


def _stranded(
    k: int, gradient: Array, hessian: Array, step: _Step, extent: Array
) -> Array:
    """Mark the replicates in which a source's `k` own terms are left on a slope.

    Far into a tail, rounding hides the curvature, and then no step is made there.
    """
    left = (gradient - times(hessian, step.move))[:, 1:, :k]
    return (np.vecdot(np.abs(left), extent[:, 1:, :k]) > _LEVEL).any(1)


def _negligible(problem: Problem, curvature: Array) -> Array:
    """Return the least loss that can be resolved, which grows with the curvature.

    It must stay far below the loss of a single event, and the huge curvature at a
    link's edge says nothing of rounding, so both are capped.
    """
    cap = 1e6 if problem.has_edge else np.minimum(1e4 + curvature / 100, 1e7)
    return 1e-7 + 1e-9 * np.minimum(curvature, cap)


def _cold_start(problem: Problem, anchor: Array) -> Array:
    """Regress each row's own guess at its predictor on the covariates.

    All groups count alike here. From such a start no mean is far too large, which
    is the one place that Newton's method is slow to leave.
    """
    lines = []
    for rows in problem.groups:
        family, share = rows.family, 1 / np.maximum(rows.multiplier, 1)
        eta = family.linear(family.add_half(rows.y, share)[0])
        line = rows.weighted(rows.multiplier * family.information(eta))
        lines.append(replace(line, family=GAUSSIAN, y=eta))
    guesses = replace(problem.unweighted(), groups=lines)
    theta = guesses.newton_step(anchor)
    return edges.pull_inside(problem, guesses, theta) if problem.has_edge else theta
