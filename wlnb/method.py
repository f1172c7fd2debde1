"""The method of Guo, Wang and Wu (2012), in three steps.

1. Fit each group on its own. The target gives theta_1, and source i gives theta_i.
2. Weigh each source by how well its estimate explains the target's data:
   gamma_i = L_1(theta_i) / L_1(theta_1), where L_1 is the target's likelihood.
3. Maximise the weighted log-likelihood, log L_1(theta) + sum of gamma_i log L_i(theta).

Every fit, bootstrap and simulation runs these functions: `Evidence` calls step 1, and
`fusion.fuse` the others. Another weight rule replaces step 2 alone. Each step works on
B data sets at once, and for a single fit B is 1. Lists hold the G groups, with the
target first. A group's ``loss`` is minus its log-likelihood at a dispersion of 1, up to
a constant.
"""

from collections.abc import Sequence

import numpy as np

from wlnb._solver import Array
from wlnb._solver.each import solve_each, stacks
from wlnb._solver.hard_cases import as_seen_by_target, rescue
from wlnb._solver.linalg import quadratic_maximum, stack
from wlnb._solver.newton import solve
from wlnb._solver.problem import Problem, Solution
from wlnb._solver.rows import Rows


def own_fits(
    groups: Sequence[Rows], starts: Sequence[Array | None] | None = None
) -> list[Solution]:
    """Step 1: find each group's maximum likelihood estimate, from its own rows.

    A study passes `starts` near the answers, which saves the solver some steps.
    """
    return solve_each(groups, starts or [None] * len(groups))


def log_ratios(
    groups: Sequence[Rows], fits: Sequence[Solution], phi: Array, n_own: int = 0
) -> Array:
    """Return log L_1(theta_i) - log L_1(theta_1) for each source, shaped (B, G - 1).

    `phi` is the target's dispersion, and the first `n_own` coefficients are not shared.
    """
    (target, *sources), (own, *theirs) = groups, fits
    losses = np.empty((len(phi), len(sources)))
    # Each turn takes source i in data sets b. Small sources come several at a time.
    for (b, i), source, fit in stacks(sources, theirs, target, len(phi)):
        # Usually this is just the source's estimate. If that leaves some coefficients
        # open, the target fills them in as suits it best.
        rows = target.take(b)
        theta_i, possible = as_seen_by_target(rows, own.take(b), source, fit, n_own)
        losses[b, i] = np.where(possible, rows.loss(theta_i), np.inf)

    fall = losses - target.loss(own.estimate)[:, None]
    # A separated target's estimate is infinite, and the solver stops just short of it.
    tolerance = np.where(own.separated, own.negligible, 0)[:, None]
    return np.where(fall <= tolerance, 0, -fall) / phi[:, None]


def ratio_weights(
    groups: Sequence[Rows], fits: Sequence[Solution], phi: Array, n_own: int = 0
) -> Array:
    """Step 2: return each source's weight gamma_i, shaped (B, G - 1).

    No estimate explains the target better than its own, so none is above 1.
    """
    return np.exp(log_ratios(groups, fits, phi, n_own))


def weighted_fit(
    groups: Sequence[Rows],
    fits: Sequence[Solution],
    gamma: Array,
    n_own: int = 0,
    free: Array | None = None,
) -> Solution:
    """Step 3: maximise the sum of the log-likelihoods, each times its weight.

    `gamma` is shaped (B, G), with the target's 1 first. If `free` is given, the
    estimate leaves the target's own only along those directions.
    """
    # Near its peak each log-likelihood is a parabola. The peak of their weighted sum
    # is a precision-weighted mean of the estimates, and is the answer for normal data.
    peaks = stack([fit.estimate for fit in fits], len(gamma))
    curvatures = stack([fit.hessian[:, 0] for fit in fits], len(gamma))
    if n_own:
        # A separated source has no peak. Its own terms start at the target's, if any.
        lacking = [fit.separated & ~fits[0].separated for fit in fits]
        peaks = np.where(stack(lacking, len(gamma))[..., None], peaks[:, :1], peaks)
    start = quadratic_maximum(peaks, curvatures, gamma, n_own, free)

    # For other families, two or three of Newton's steps finish the job.
    fused = solve(groups, start, weights=gamma, n_own=n_own, free=free)

    # A weight as small as 1e-50 still matters if the target has no finite estimate.
    # Rounding can hide it, so any replicate that failed gets a more careful try.
    rescue(Problem(groups, gamma, n_own, free), fits[0], fused)
    return fused
