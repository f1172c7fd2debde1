"""How noisy a group's responses are, against what its family says."""

import numpy as np

from wlnb._solver import Array
from wlnb._solver.linalg import inverse, sweep
from wlnb._solver.problem import Solution
from wlnb._solver.rows import Rows

# On fewer degrees of freedom a variance is too often a small fraction of the truth.
LEAST_FREEDOM = 10


def pearson(rows: Rows, fit: Solution) -> Array:
    """Return Pearson's estimate of the dispersion (B,); NaN if the rows give none."""
    family, theta = rows.family, fit.estimate

    def square(eta: Array, y: Array) -> Array:
        mean = family.mean(eta)
        return (y - mean) ** 2 / np.maximum(family.variance(mean), 1e-300)

    with np.errstate(all="ignore"):
        squares = rows.total(square, theta)
        if rows.within is not None:
            variance = family.variance(family.mean(rows.predictor(theta)))
            squares += (rows.within / np.maximum(variance, 1e-300)).sum(1)
        weight = 1 if rows.weight is None else rows.weight
        freedom = (rows.present * weight).sum(1) - fit.rank
        scale = squares / freedom
    # An exact fit leaves rounding error, which on the identity link has a unit.
    rounding = 1e-14
    if family.quadratic:
        rounding = (1e-13 * (np.abs(theta) * rows.extent).sum(1)) ** 2
    return np.where((freedom > 0) & (scale > rounding), scale, np.nan)


def sandwich_parts(rows: Rows, theta: Array) -> tuple[Array, Array]:
    """Return the information, and the sum of the units' scores' outer products."""
    _, score, curvature = rows.fisher(theta)
    totals = np.nan_to_num(rows.x_by_unit(score), copy=False)
    # A unit that was drawn twice is two units, and not one of twice the size.
    covariance = totals / np.maximum(rows.unit_copies, 1)[:, None] @ totals.mT
    return rows.gram(curvature), covariance


def design_effect(information: Array, covariance: Array, n_own: int) -> Array:
    """Return the scores' `covariance` over the `information`, on the shared terms.

    It is the mean over independent contrasts, as in Rao and Scott's correction. It is
    NaN for a group that can estimate none.
    """

    def on_first(k: int) -> tuple[Array, Array]:
        swept, kept = sweep(information[..., :k, :k], k)
        return -(swept * covariance[..., :k, :k]).sum((-2, -1)), kept.sum(-1)

    (total, rank), (own, own_rank) = on_first(information.shape[-1]), on_first(n_own)
    return (total - own) / np.where(rank > own_rank, rank - own_rank, np.nan)


def sandwich_information(
    information: Array, covariance: Array, scale: Array, n_units: Array
) -> Array:
    """Return the inverse of the sandwich covariance of a group's estimate.

    Each coefficient uses up one of the `n_units`, and what the scores lack on that
    account is made up from the family's variance at `scale`.
    """
    rank = sweep(information, information.shape[-1])[1].sum(-1)
    lost = (rank / n_units).clip(0, 1)[..., None, None]
    covariance = (lost < 1) * covariance + lost * scale[..., None, None] * information
    return information @ inverse(covariance) @ information


def pooled(scales: Array, freedom: Array) -> Array:
    """Return one estimate (B,) from several (B, G), by their degrees of freedom."""
    freedom = freedom.clip(0)
    with np.errstate(all="ignore"):
        return np.nansum(scales * freedom, 1) / freedom.sum(1)


def satterthwaite(parts: Array, freedom: Array, axis: int = 1) -> Array:
    """Return the degrees of freedom of a sum of independent estimates of variance."""
    with np.errstate(all="ignore"):
        return parts.sum(axis) ** 2 / (parts**2 / freedom).sum(axis)
