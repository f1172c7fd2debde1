"""The normal approximation to the groups' estimates, which several rules share."""

import numpy as np

from wlnb._solver import Array, edges
from wlnb._solver.linalg import diagonal, quadratic_maximum, sweep, times
from wlnb._solver.problem import Problem
from wlnb.evidence import Evidence


def tempered(evidence: Evidence, weights: Array) -> Array:
    """Cut weights chosen by a normal approximation, where it is far too gentle.

    No events in 1,000 look like a vague estimate, yet pull on a fused fit with the
    force of 1,000 observations. At the estimate that the weights aim for, no source
    may pull more than twice as hard as its approximation does.
    """
    if all(rows.family.quadratic for rows in evidence.groups):
        return weights
    groups, owns = zip(*map(evidence.corrected, range(len(evidence.groups))))
    theta, n_own = evidence.stack(owns), evidence.model.n_own
    problem = Problem(groups, np.insert(np.nan_to_num(weights), 0, 1, axis=1))
    hessian = problem.moments(theta, expected=True)[1]
    aim = quadratic_maximum(theta, hessian, problem.weights, n_own)
    gap = theta - aim
    pull = np.vecdot(gap, problem.moments(aim)[0])
    excess = pull / (2 * np.vecdot(gap, times(hessian, gap)) + 1e-3)
    if problem.has_edge:  # Past the edge of the link there is no pull to compare.
        for g, rows in enumerate(groups):
            excess[:, g] *= ~edges.invalid(rows, aim[:, g]).any(1)
    # A source whose means explode there would pin the fit at any weight but 0.
    excess[excess > 1e10] = np.inf
    return weights / np.fmax(excess[:, 1:], 1)


def contrasts(evidence: Evidence) -> tuple[Array, Array, Array, Array]:
    """Split each source's discrepancy into q independent contrasts.

    Returns their squares, their variances in the target and in the source, and which
    of them both groups can estimate, each shaped (B, G - 1, q).
    """
    theta, _, information, rank = evidence.quadratics
    information = np.nan_to_num(information)
    white, root = whiten(information[:, :1] + information[:, 1:])
    share, axes = np.linalg.eigh(white.mT @ information[:, 1:] @ white)
    square = times((root @ axes).mT, theta[:, 1:] - theta[:, :1]) ** 2
    # The source's shares ascend: first what it is blind to, last what only it sees.
    q, place = theta.shape[-1], np.arange(theta.shape[-1])
    only = white.any(-2).sum(-1) - rank[:, :1]
    compared = (place >= q - rank[:, 1:, None]) & (place < q - only[..., None])
    share = np.where(compared, share.clip(1e-16, 1 - 1e-16), 0.5)
    return square * compared, 1 / (1 - share), 1 / share, compared


def whiten(information: Array) -> tuple[Array, Array]:
    """Return W with W' I W = 1, and R with R R' = I; zero along what I is blind to."""
    q = information.shape[-1]
    rank = sweep(information, q)[1].sum(-1, keepdims=True)
    size = np.sqrt(diagonal(information).clip(1e-300))[..., None]
    values, vectors = np.linalg.eigh(information / size / size.mT)
    kept = (np.arange(q) >= q - rank) & (values > 0)
    length = np.sqrt(np.where(kept, values, 1))[..., None, :]
    vectors = vectors * kept[..., None, :]
    return vectors / size / length, vectors * size * length
