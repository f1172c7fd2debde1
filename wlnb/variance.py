"""The variance of an estimate, whether or not the family's variance function is right.

Every interval starts from a statistic that takes the family at its word, with a
dispersion of 1. What the data say of the real variance enters only through the
distribution with which that statistic is compared.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from wlnb._solver import Array
from wlnb._solver.linalg import inverse
from wlnb._solver.rows import pick
from wlnb.dispersion import satterthwaite
from wlnb.evidence import Evidence

# A unit whose leverage is this near 1 is fitted by itself, and leaves no residual.
_ALONE = 1e-5
# Such units matter once they hold this share of an estimate's variance.
_MATTERS = 1e-8
# Past this many degrees of freedom, a few more hardly change a t distribution.
_PLENTY = 60


class Reference(NamedTuple):
    """The distribution of a statistic: the wider of a scaled t and a scaled normal.

    Attributes
    ----------
    scale : array
        The estimated variance of the statistic; infinite if the data cannot tell.
    freedom : array
        The degrees of freedom of that estimate.
    floor : array
        The least variance that is believed. For counts it is the family's own, since
        a sandwich is 0 where there are no events.
    """

    scale: Array
    freedom: Array
    floor: Array

    def take(self, cases: Array) -> "Reference":
        """Return the distributions of some cases."""
        return Reference(self.scale[cases], self.freedom[cases], self.floor[cases])

    @property
    def variance(self) -> Array:
        """The larger of the two variances."""
        return np.maximum(self.scale, self.floor)

    def tail(self, size: Array) -> Array:
        """Return the chance of a statistic above `size`."""
        student = _student(-size / np.sqrt(self.scale), self.freedom)
        normal = special.ndtr(-size / np.sqrt(self.floor))
        return np.where(size < 0, np.fmin(student, normal), np.fmax(student, normal))

    def critical(self, chance: Array | float) -> Array:
        """Return the size that a statistic passes with a `chance` of up to a half."""
        normal = student = -special.ndtri(chance)
        if not np.isinf(self.freedom).all():
            student = -special.stdtrit(self.freedom, chance)
        return np.maximum(student * np.sqrt(self.scale), normal * np.sqrt(self.floor))


def _student(statistic: Array, freedom: Array) -> Array:
    if np.isinf(freedom).all():  # Many times quicker than the general case.
        return special.ndtr(statistic)
    return special.stdtr(freedom, statistic)


def reference(evidence: Evidence, g: int, levers: Array) -> Reference:
    """Return the distributions (B, c) of some sums of group `g`'s scores.

    Each sum is one of `levers` (B, c, p) times the score, over its standard deviation
    according to the family.
    """
    model, rows = evidence.model, evidence.groups[g]
    shape = (evidence.n_reps, levers.shape[1])
    if rows.known_variance:
        return _broadcast(shape, evidence.scale[:, None], np.inf, 0)

    if model.scale is None and not rows.bernoulli:
        if (_Sandwich, g) not in evidence.cache:
            evidence.cache[_Sandwich, g] = _Sandwich(evidence, g)
        sandwich = evidence.cache[_Sandwich, g]
        parts = [sandwich(lever) for lever in levers.swapaxes(0, 1)]
        return _broadcast(shape, *np.transpose(parts, (1, 2, 0)))

    scale, freedom = evidence.scale, evidence.scale_freedom
    if g and model.scale == "pearson":
        scale, freedom = _own_or_targets(evidence, g)
    freedom = (freedom / (1 + rows.family.long_tail(scale, np.inf, 1))).clip(1)
    scale = scale[:, None] * _unequal_weights(evidence, g, levers)
    return _broadcast(shape, scale, freedom[:, None], 0)


def _broadcast(shape: tuple[int, int], *parts: Array | float) -> Reference:
    return Reference(*(np.full(shape, part, float) for part in parts))


def _own_or_targets(evidence: Evidence, g: int) -> tuple[Array, Array]:
    """Return a group's dispersion and its d.f., or the target's if it has none."""
    own, targets = evidence.dispersion(g), evidence.dispersion(0)
    lacking, freedom = np.isnan(own), evidence.freedom
    freedom = np.where(lacking, freedom[:, 0], freedom[:, g])
    return np.where(lacking, targets, own), freedom


def _unequal_weights(evidence: Evidence, g: int, levers: Array) -> Array | float:
    """Return the factor (B, c) by which row weights raise the family's variance."""
    if (rows := evidence.groups[g]).weight is None:
        return 1.0
    theta = evidence.finite_fit(g).theta
    squared = rows.weighted(rows.multiplier * rows.weight)
    true, naive = (
        np.vecdot(levers @ each.information(theta), levers) for each in (squared, rows)
    )
    return true / naive


class _Units(NamedTuple):
    """What each unit (B, U) is to one sum of a group's scores."""

    naive: Array  # Its part of the variance, according to the family.
    leverage: Array
    alone: Array  # Whether it is fitted by itself, and so has no residual.
    inflation: Array  # The factor on its squared score; 0 if it is alone.
    fitted: Array | None  # (B, p, U): its part of the information times the lever.


class _Sandwich:
    """One group's small-sample sandwich, for any sum of its scores.

    The scores are summed within units. Fitting shrinks a unit's sum, so its square is
    divided by one less its leverage. For single rows that is HC2. The degrees of
    freedom are Bell and McCaffrey's: Satterthwaite's, if the family were right.
    """

    def __init__(self, evidence: Evidence, g: int) -> None:
        self.rows = rows = evidence.groups[g]
        theta = evidence.finite_fit(g).theta
        family, own = rows.family, rows.predictor(evidence.fits[g].estimate)
        self.score = rows.multiplier * family.derivatives(own, rows.y)[0]
        self.curvature = rows.multiplier * family.information(rows.predictor(theta))
        self.covariance = inverse(rows.gram(self.curvature))
        self._per_event = 1 / rows.by_unit(self.curvature).clip(1e-300)
        if rows.units is None:
            self.leverage = self.curvature * rows.spread(self.covariance)
        self.family, self.counts = evidence.model.family, evidence.model.family.counts

        # In a resample, a unit that was drawn twice is two units, not a larger one.
        self.copies = np.maximum(rows.unit_copies, 1)
        if rows.within is not None:  # What their own responses add to squared scores.
            each = rows.multiplier / self.copies
            variance = np.maximum(family.variance(family.mean(own)), 1e-300)
            self.within = each**2 * rows.within * family.information(own) / variance

        # What stands in for a unit with no residual. Only for a target whose variance
        # has no natural size is there nothing to offer.
        self.fallback, self.fallback_freedom = np.full((2, evidence.n_reps), np.inf)
        if g or self.counts and not evidence.model.clustered:
            scale, freedom = _own_or_targets(evidence, g)
            self.fallback = np.fmax(scale, float(self.counts))
            self.fallback_freedom = np.where(scale > self.counts, freedom, np.inf)

    def __call__(self, lever: Array) -> tuple[Array, ...]:
        """Return the fields of a `Reference`, for one lever (B, p)."""
        rows, effect = self.rows, self.rows.product(lever)
        units = self._units(effect)
        squares = rows.by_unit(effect * self.score) ** 2 / self.copies
        if rows.within is not None:
            squares = squares + effect**2 * self.within
        estimate, freedom = np.vecdot(squares, units.inflation), self._freedom(units)

        # The freedom takes a heavy row to be precise. It is not, so it counts for more.
        total = floor = units.naive.sum(1)
        if rows.weight is not None:
            true = rows.by_unit(self.curvature * effect**2 * rows.weight)
            freedom = freedom * np.fmin(self._count(true) / self._count(units.naive), 1)
            floor = true.sum(1)
        if units.alone.any():
            estimate, freedom = self._with_fallback(units, estimate, freedom)

        # A long tail costs more. For Poisson counts, the curvature is the mean count.
        events = total / np.vecdot(units.naive, self._per_event)
        length = rows.n / units.naive.shape[1]
        tail = self.family.long_tail(estimate / total, events, length)
        freedom = freedom / (1 + tail)

        parts = estimate / total, freedom.clip(1), self.counts * floor / total
        return np.broadcast_arrays(*parts)

    def _units(self, effect: Array) -> _Units:
        """Describe the units, given the `effect` (B, n) of each row's score."""
        rows, pull, fitted = self.rows, self.curvature * effect, None
        naive = rows.by_unit(pull * effect)
        if rows.units is None:
            leverage = self.leverage
        else:
            fitted = rows.x_by_unit(pull)
            leverage = np.einsum("bpu,bpu->bu", self.covariance @ fitted, fitted)
            leverage /= naive.clip(1e-300)
        leverage = leverage / self.copies
        alone = leverage > 1 - _ALONE
        inflation = 1 / np.where(alone, np.inf, 1 - leverage)
        return _Units(naive, leverage, alone, inflation, fitted)

    def _freedom(self, units: _Units) -> Array:
        """Return the degrees of freedom (B,) of the units that have residuals.

        The residuals are correlated, which costs degrees of freedom. Giving each unit
        one less its leverage is a lower bound, and is kept where it is large already.
        """
        naive, leverage, alone, inflation, fitted = units
        seen = np.where(alone, 0, naive) if alone.any() else naive
        square, own = seen.sum(1) ** 2, seen**2 / self.copies
        freedom = square / np.vecdot(own, inflation).clip(1e-300)
        if (at := np.flatnonzero(freedom < _PLENTY)).size:
            if fitted is None:
                weights = pick(self.curvature, at) * (naive * inflation)[at]
                overlap = self.rows.take(at).gram(weights)
            else:
                overlap = fitted[at] * inflation[at, None] @ fitted[at].mT
            overlap = pick(self.covariance, at) @ overlap
            between = (overlap * overlap.mT).sum((1, 2))
            between -= np.vecdot(own, (leverage * inflation) ** 2)[at]
            exact = own.sum(1)[at] + between.clip(0)
            freedom[at] = (square[at] / exact.clip(1e-300)).clip(1)
        return freedom

    def _with_fallback(
        self, units: _Units, estimate: Array, freedom: Array
    ) -> tuple[Array, Array]:
        """Add what stands in for the variance of the units that have no residual."""
        total, unseen = units.naive.sum(1), (units.naive * units.alone).sum(1)
        unseen = unseen * (unseen > _MATTERS * total)
        if not unseen.any():
            return estimate, freedom
        estimate = estimate + np.where(unseen > 0, unseen * self.fallback, 0)
        parts = np.broadcast_arrays(total - unseen, unseen)
        each = np.broadcast_arrays(freedom, self.fallback_freedom)
        return estimate, satterthwaite(np.array(parts), np.array(each), 0)

    def _count(self, parts: Array) -> Array:
        """Return the effective number of units (B,), from their parts of a variance."""
        return parts.sum(1) ** 2 / (parts**2 / self.copies).sum(1)
