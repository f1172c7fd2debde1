"""The interval that holds while the sources' drift stays within stated bounds.

The weights are taken as fixed, so they must not depend on the discrepancies. Each
source may drift in each shared coefficient, whichever way does most harm.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from wlnb._solver import Array
from wlnb._solver.linalg import inverse, times
from wlnb._solver.newton import maximise
from wlnb._solver.roots import roots
from wlnb._solver.rows import Rows
from wlnb.dispersion import LEAST_FREEDOM, pooled, satterthwaite
from wlnb.evidence import Evidence
from wlnb.fusion import Fused
from wlnb.rules.bounded import by_coefficient, steady_scales
from wlnb.variance import Reference, reference


class Bounded:
    """Intervals and p-values (B, c) that allow for the worst bias within the bounds.

    To first order the estimate is linear in the groups' scores and drifts, which gives
    its standard error and its largest bias. That is exact for gaussian responses. For
    others, a value is left out only if the weighted deviance agrees, with the sources
    moved to the edge of their bounds. Each test covers for the other if events are few.

    Arrays have one entry for each case, as in `Profile`.
    """

    def __init__(self, fused: Fused, contrasts: Array) -> None:
        self.fused, model = fused, fused.evidence.model
        self.forms, k = contrasts @ model.basis, model.n_own
        self.contrast, self.replicate = np.indices(
            (len(contrasts), len(fused.weights))
        ).reshape(2, -1)
        self.free = model.free_of_each(contrasts)
        self.held = np.count_nonzero(np.delete(contrasts, model.hold, 1), axis=1) == 0
        levers = _levers(fused, self.forms)

        # How each estimate moves with each source's shared coefficients.
        pull = levers[:, 1:] @ fused.information[:, 1:]
        to_working = np.linalg.inv(model.shared_basis)
        pull = pull[..., k:] @ to_working
        worst = np.sign(pull) * by_coefficient(model, fused.rule.bounds or {})
        self.drift = np.zeros(levers.shape)
        self.drift[:, 1:, :, k:] = worst @ to_working.T

        parts = np.vecdot(levers @ fused.information, levers)
        self.error = np.sqrt(parts.sum(1)).T.ravel()
        self.bias = np.vecdot(pull, worst).sum(1).T.ravel() / self.error
        self.reference = _combined(fused, levers, parts)
        self.estimate = fused.estimates(contrasts).T.ravel()
        unknown = model.unknown(fused.solution.null, contrasts).T.ravel()
        self.endless = unknown | np.isinf(self.reference.scale)
        self.cases = np.flatnonzero(~self.endless & np.isfinite(self.estimate))

    def pvalues(self, values: Array) -> Array:
        """Return the least alpha at which each interval leaves out its value."""
        cases, shape = self.cases, values.shape[::-1]
        values, pvalues = values.T.ravel()[cases], np.where(self.endless, 1.0, np.nan)
        side = np.where(values < self.estimate[cases], -1.0, 1.0)
        pvalues[cases] = self._chance(cases, self._statistic(cases, side, values))
        return pvalues.clip(max=1).reshape(shape).T

    def limits(self, alpha: float) -> Array:
        """Return the lower and upper ends (2, B, c)."""
        cases, reference = self.cases, self.reference.take(self.cases)
        deviation, most = np.sqrt(reference.variance), reference.critical(alpha / 2)

        def too_rare(which: Array, size: Array) -> Array:
            return special.ndtri(alpha) - special.ndtri(
                self._chance(cases[which], size)
            )

        critical = roots(too_rare, most, deviation, deviation)
        half = (critical + self.bias[cases]) * self.error[cases]

        ends, at = np.indices((2, len(cases))).reshape(2, -1)
        side, unit = 2.0 * ends - 1, (deviation * self.error[cases])[at]

        def miss(which: Array, values: Array) -> Array:
            size = self._statistic(cases[at[which]], side[which], values)
            return side[which] * (size - critical[at[which]]) / deviation[at[which]]

        limits = np.where(self.endless, [[-np.inf], [np.inf]], np.nan)
        start = self.estimate[cases][at] + side * half[at]
        limits[ends, cases[at]] = roots(miss, start, unit, half[at])
        return limits.reshape(2, len(self.forms), -1).mT

    def _chance(self, cases: Array, size: Array) -> Array:
        """Return the chance of a statistic this large, on either side of the truth."""
        reference = self.reference.take(cases)
        return reference.tail(size) + reference.tail(size + 2 * self.bias[cases])

    def _statistic(self, cases: Array, side: Array, values: Array) -> Array:
        """Say how far values lie to one `side` of the estimate, beyond its bias."""
        wald = side * (values - self.estimate[cases]) / self.error[cases]
        wald -= self.bias[cases]
        if not cases.size or all(r.family.quadratic for r in self.fused.problem.groups):
            return wald
        deviance = side * self._signed_root(cases, side, values)
        return np.fmin(wald, np.maximum(deviance, -self.bias[cases]))

    def _signed_root(self, cases: Array, side: Array, values: Array) -> Array:
        """Return the weighted deviance's statistic, or NaN if it has no valid fit."""
        reps, contrast = self.replicate[cases], self.contrast[cases]
        problem, form = self.fused.problem.take(reps), self.forms[contrast]
        problem.weights[self.held[contrast], 1:] = 0  # Held terms owe sources nothing.
        # The solver keeps any gap between the groups, so the drift goes in the start.
        start = self.fused.solution.theta[reps]
        start = start - side[:, None, None] * self.drift[reps, :, contrast]
        best = maximise(problem, start)

        tangent = times(problem.curvature(best.hessian).covariance, form)
        gap = values - np.vecdot(best.estimate, form)
        move = tangent * (gap / np.vecdot(tangent, form))[:, None]
        held = replace(problem, free=self.free[contrast])
        held_fit = maximise(held, best.theta + move[:, None])
        rise = problem.loss(held_fit.theta) - problem.loss(best.theta)

        # Weights below 1 make a weighted deviance smaller than a chi-square.
        information = problem.moments(held_fit.theta, expected=True)[1]
        curvature = problem.curvature(information)
        levers = curvature.levers(form[:, None] @ curvature.covariance)
        naive = np.vecdot(levers[:, 0, 0], form)
        true = np.vecdot(levers @ information, levers).sum((1, 2))
        root = np.sqrt(2 * rise.clip(0) * naive / true)
        if (target := problem.groups[0]).family.counts:
            # That rescaling supposes small jumps, but the target's events come whole.
            jump = _jump(target, held_fit.estimate, levers[:, 0, 0]) / np.sqrt(true)
            root = (root - jump / 2 * (1 - true / naive).clip(0)).clip(0)
        root *= np.sign(gap)
        return np.where(best.converged & held_fit.converged, root, np.nan)


def _jump(rows: Rows, theta: Array, lever: Array) -> Array:
    """Return how far one more event in a typical row would move an estimate."""
    eta, effect = rows.predictor(theta), np.abs(rows.product(lever))
    information = rows.family.information(eta)
    parts = rows.multiplier * information * effect**2
    variance = rows.family.variance(rows.family.mean(eta))
    per_event = effect * np.sqrt(information / variance)
    return np.nan_to_num(np.vecdot(parts, per_event) / parts.sum(1))


def _levers(fused: Fused, forms: Array) -> Array:
    """Return how each group's score moves each estimate, shaped (B, G, c, p)."""
    model, information = fused.evidence.model, fused.information
    curvature = replace(fused.problem, free=model.unheld).curvature(information)
    levers = curvature.levers(forms @ curvature.covariance)
    if model.hold:  # What the sources do not supply comes from the target's own fit.
        rest = forms - (levers[:, 1:] @ information[:, 1:]).sum(1)
        levers[:, 0] = rest @ inverse(information[:, 0])
    return levers


def _combined(fused: Fused, levers: Array, parts: Array) -> Reference:
    """Add up the groups' variances, given their `parts` (B, G, c) at dispersion 1."""
    evidence, shares = fused.evidence, parts / parts.sum(1, keepdims=True)
    each = evidence.of_each(lambda *group: np.stack(reference(*group), -1), levers)
    scale, freedom, floor = np.where(shares > 1e-12, np.moveaxis(each, -1, 0), 0)
    if evidence.model.known_scale is None:
        # A tiny target that looks steady by chance has just been given the weight.
        tiny = evidence.freedom[:, 0] < LEAST_FREEDOM
        usual = pooled(evidence.dispersions, evidence.freedom)
        scale[:, 0] = np.fmax(scale[:, 0], (tiny * usual)[:, None])
    scale, floor, freedom = shares * scale, shares * floor, freedom.clip(1)
    if evidence.model.scale == "pooled":
        total = freedom[:, ~evidence.published].max(1)
    else:
        total = _freedom(evidence, scale, freedom)
    variance = scale.sum(1) * _for_estimated_weights(evidence, shares)
    return Reference(*(a.T.ravel() for a in (variance, total, floor.sum(1))))


def _freedom(evidence: Evidence, parts: Array, freedom: Array) -> Array:
    """Return the degrees of freedom of a sum of the groups' variances (B, G, c).

    A part on few degrees of freedom may be far too small by chance, and would then
    seem not to matter. So each counts here for as much as it could be.
    """
    parts = parts * special.stdtrit(freedom, 0.975) ** 2
    # Groups with no residuals use the target's estimate, and are one part with it.
    borrowed = ((evidence.freedom < 1) & ~evidence.published)[:, 1:, None]
    parts[:, 0] += (parts[:, 1:] * borrowed).sum(1)
    parts[:, 1:] *= ~borrowed
    return np.nan_to_num(satterthwaite(parts, freedom), nan=1, posinf=np.inf)


def _for_estimated_weights(evidence: Evidence, shares: Array) -> Array:
    """Return Meier's factor on the variance: weight goes to what looks least noisy."""
    scales, freedom = steady_scales(evidence)
    shares = shares * scales[..., None]
    shares /= shares.sum(1, keepdims=True)
    # Groups that were given the target's dispersion gain or lose weight with it.
    tied = (scales == scales[:, :1]) & ~evidence.published
    shares = np.where(tied[..., None], 0, shares)
    shares[:, 0] = 1 - shares.sum(1)
    return 1 + 4 * (shares * (1 - shares) / freedom[..., None]).sum(1)
