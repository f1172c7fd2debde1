"""The target's own test of a contrast, from its fit with that contrast held."""

import numpy as np

from wlnb._solver import Array
from wlnb._solver.linalg import Curvature, times
from wlnb._solver.newton import solve
from wlnb._solver.rows import Rows, pick
from wlnb.evidence import Evidence
from wlnb.variance import Reference, reference

_FEW_TRIALS = 20
# Rows times coefficients from which a held fit is first tried in one step.
_LARGE = 2000
# That step may gain this share of the rise in loss. The limits are then within about a
# hundredth of a standard error of the exact ones.
_SHORT = 0.01


class Profile:
    """The target's likelihood along each of some contrasts, in every replicate.

    Each pair of a contrast and a replicate is a *case*. Arrays have one entry a case,
    and methods take the positions of the cases that they are to work on.

    Attributes
    ----------
    replicate, contrast : arrays of int
    estimate : array
        Infinite under separation, and NaN where the data set no limit either way.
    centre, variance : arrays
        The estimate and its variance at unit dispersion; moderate stand-ins for them
        if the target is separated.
    reference : Reference
        The distribution of the statistic that `test` gives.
    failed : array of bool
    """

    def __init__(self, evidence: Evidence, contrasts: Array) -> None:
        model, fit, n_reps = evidence.model, evidence.fits[0], evidence.n_reps
        self.rows, self._n_reps = evidence.groups[0], n_reps
        self.contrast, self.replicate = np.indices((len(contrasts), n_reps)).reshape(
            2, -1
        )
        own, forms = self.replicate % len(fit.theta), contrasts @ model.basis
        self._form = form = forms[self.contrast]
        self._model, self._contrasts = model, contrasts
        self._least = self.rows.loss(fit.estimate)[own]
        # A separated fit stops short of its limit, so a tiny rise in loss means none.
        self._tolerance = (100 * fit.negligible * fit.separated)[own]
        self.failed = ~fit.converged[own] | np.isnan(evidence.scale)[self.replicate]

        theta, self._covariance, rank = evidence.finite_fit(0)
        self._rank, self._large = rank, self.rows.x[0].size >= _LARGE
        if self._large and not self.rows.family.quadratic:
            # The variance of each row's fitted predictor, which all contrasts share.
            if Profile not in evidence.cache:
                evidence.cache[Profile] = self.rows.spread(self._covariance)
            self._spread = evidence.cache[Profile]
        levers = forms @ self._covariance
        lever = levers[own, self.contrast]
        self.variance, self.centre = np.vecdot(lever, form), np.vecdot(theta[own], form)
        self._theta, self._tangent = theta[own], lever / self.variance[:, None]
        by_contrast = reference(evidence, 0, levers)
        self.reference = Reference(*(each.T.ravel() for each in by_contrast))
        # Fitted risks are more extreme than true ones, so they understate the score's
        # variance, by one trial for each other coefficient. Poisson means do not.
        trials = self.rows.multiplier.sum(1)
        self._shrink = (1 - self.rows.family.of_trials * (rank - 1) / trials)[own]
        # With very few trials, both tails can jump past their share of alpha at once.
        few = self.rows.family.of_trials * (1 / trials - 1 / _FEW_TRIALS).clip(0, 0.5)
        self._caution = np.broadcast_to(np.sqrt(1 - few), len(fit.theta))[own]

        self.estimate = np.vecdot(fit.estimate[own], form)
        unknown = model.unknown(fit.null, contrasts)[own, self.contrast]
        self.estimate[unknown] = np.nan
        if (cases := np.flatnonzero(unknown & fit.separated[own])).size:
            # The likelihood is flat, or else it rises one way for ever.
            rise, score, *_ = self._hold(cases, self.centre[cases])
            self.estimate[cases] = np.where(rise > 0, score * np.inf, np.nan)
        self.estimate[~np.isfinite(self.reference.scale)] = np.nan

    def test(self, cases: Array, values: Array) -> tuple[Array, Array]:
        """Test a value in each case. Return the statistic, and `variance` there.

        The statistic is positive where the data favour a larger value. It is the
        signed root of the rise in deviance, which for gaussian responses is Wald's.
        For counts it is the score statistic wherever that is nearer to zero: with few
        events each of the two is too bold on one side.
        """
        family, gap = self.rows.family, self.estimate[cases] - values
        usual, scale = self.variance[cases], self.reference.variance[cases]
        if family.quadratic:  # There is nothing to solve.
            return gap / np.sqrt(usual), usual

        rise, score, bias, variance = self._hold(cases, values)
        size, bias = np.sqrt(2 * rise), bias * np.sqrt(scale)
        if family.counts:
            # Far out the score can fall back towards 0, which the rise never does.
            score = np.abs(score) * np.sqrt(self._shrink[cases])
            size = np.fmin(size, np.fmax(score, np.sqrt(rise))) * self._caution[cases]
            bias = np.tanh(2 * bias) / 2  # It would have no limit near separation.
        # No fit is found where a value leaves no valid means, or is absurdly far out.
        lost = np.isnan(rise + bias)
        limitless = gap * (values - self.centre[cases]) == np.inf
        size[lost], bias[lost] = np.where(limitless, 0, np.inf)[lost], 0
        statistic = np.copysign(size, gap) - bias * np.sqrt(scale)
        return statistic, np.where(lost, usual, variance)

    def _hold(self, cases: Array, values: Array) -> Array:
        """Hold each contrast at its value, and fit the other coefficients.

        Returns the rise in loss (NaN if the fit failed), the standardised score, the
        first-order bias that fitting the others gives it, and the variance.
        """
        found = np.full((4, len(cases)), np.nan)
        if self._large:
            found = self._hold_in_one_step(cases, values)
        if (rest := np.flatnonzero(np.isnan(found[0]))).size:
            found[:, rest] = self._hold_exactly(cases[rest], values[rest])
        return found

    def _start(self, cases: Array, values: Array) -> tuple[Rows, Array]:
        """Return the cases' rows, and the held fits that a parabola would have."""
        reps = self.replicate[cases]
        whole = np.array_equal(reps, np.arange(self._n_reps))
        move = (values - self.centre[cases])[:, None] * self._tangent[cases]
        return self.rows if whole else self.rows.take(reps), self._theta[cases] + move

    def _hold_in_one_step(self, cases: Array, values: Array) -> Array:
        """Correct the start by one step, with the curvature of the target's own fit.

        That needs no new matrix, so a wide model costs no more for each value than a
        prediction does. The rise is NaN where the step is too long to trust.
        """
        (rows, theta), reps = self._start(cases, values), self.replicate[cases]
        tangent, usual = self._tangent[cases], self.variance[cases, None]
        (eta, score, curvature), effect = rows.fisher(theta), rows.product(tangent)
        # The others' leverages must sum to their number, which rescales the curvature.
        spread = pick(self._spread, reps) - usual * effect**2
        count = pick(self._rank, reps) - 1
        factor = count / np.vecdot(curvature, spread).clip(1e-9)

        # The gradient, its change along the tangent, and the others' answer to each.
        both = np.stack([rows.sums(score), rows.sums(effect * curvature)], 1)
        along = times(both, tangent)
        steps = both @ pick(self._covariance, reps)
        steps -= (usual * along)[..., None] * tangent[:, None]
        steps *= factor[:, None, None]
        others = steps @ both.mT
        variance = 1 / (along[:, 1] - others[:, 1, 1])
        rise = rows.loss(theta) - self._least[cases] - others[:, 0, 0] / 2
        near = (others[:, 0, 0] < _SHORT * np.maximum(rise, 1)) & (variance > 0)
        near &= (others[:, 1, 1] * variance < _SHORT) & (self._tolerance[cases] == 0)

        pull = rows.product(tangent - steps[:, 1]) * curvature
        bias = -0.5 * factor * np.vecdot(pull * rows.family.bend(eta), spread)
        score, error = along[:, 0] - others[:, 0, 1], np.sqrt(variance)
        rise = np.where(near, rise.clip(0), np.nan)
        return np.array([rise, score * error, bias * error, variance])

    def _hold_exactly(self, cases: Array, values: Array) -> tuple[Array, ...]:
        (rows, start), form = self._start(cases, values), self._form[cases]
        used, each = np.unique(self.contrast[cases], return_inverse=True)
        free = pick(self._model.free_of_each(self._contrasts[used]), each)
        solution = solve([rows], start, free=free)
        theta = solution.estimate

        # Along the tangent the contrast rises by 1, and the others keep fitting best.
        eta, score, curvature = rows.fisher(theta)
        gradient, information = rows.sums(score), rows.gram(curvature)
        others = Curvature(information[:, None], np.ones((len(cases), 1)), free=free)
        tangent = form / np.vecdot(form, form)[:, None]
        tangent -= others.step(times(information, tangent)[:, None])[:, 0]
        variance = 1 / np.vecdot(tangent, times(information, tangent)).clip(1e-300)
        change = rows.gram(rows.product(tangent) * rows.family.bend(eta) * curvature)
        bias = -0.5 * (change * others.covariance).sum((1, 2)) * np.sqrt(variance)

        rise = rows.loss(theta) - self._least[cases]
        rise[rise <= self._tolerance[cases]] = 0
        # A fit that runs far enough along the others rounds the held value away.
        slip = (np.vecdot(theta, form) - values) ** 2 / self.variance[cases]
        rise[~(solution.converged & (slip < 1e-10))] = np.nan
        return rise, np.vecdot(tangent, gradient) * np.sqrt(variance), bias, variance
