"""The marginal effect of a variable: a difference or a ratio of two mean predictions.

An effect is a curved function of the coefficients, and `intervals` tests only flat
ones. So to test a value, we find the best fit that has that effect, and test the
contrast that touches the effect there: its gradient. The interval is the set of values
that pass. For the target's own test, that is its profile likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from wlnb import contrasts, intervals
from wlnb._data import Design
from wlnb._data.survival import in_each_piece
from wlnb._errors import choices, listing
from wlnb._solver import Array
from wlnb._solver.newton import maximise
from wlnb._solver.problem import Problem
from wlnb._solver.roots import roots
from wlnb.fusion import Fused
from wlnb.model import Model

_MOST_STEPS, _MOST_HALVINGS = 40, 30
# A search ends once its step would move the effect by this many standard errors.
_SETTLED = 1e-5
# A separated row whose slope has shrunk to this share of the mean is at its limit.
_AT_LIMIT = 1e-3


@dataclass(frozen=True)
class Effect:
    """The effect as a function of the working coefficients, on a scale with no bounds.

    Attributes
    ----------
    model : Model
    x : (2, n, p) array
        The target's distinct rows, with the variable at its reference and other level.
    share : (n,) array
        What each counts for in the mean.
    scale : {"difference", "risk difference", "ratio"}
        These are worked on as they are, through arctanh, and through the log.
    pinned : (2, n) array
        Linear predictors to use in place of the fitted ones; elsewhere NaN.
    at_risk : (K,) array, optional
        For survival times, how long is spent in each piece. Each K rows are then one
        patient, whose mean is the risk of an event in that time.
    """

    model: Model
    x: Array
    share: Array
    scale: str
    pinned: Array
    at_risk: Array | None = None

    def __call__(self, theta: Array) -> tuple[float, Array]:
        """Return the effect, and its slope (2, n) in each row's linear predictor."""
        family, eta = self.model.family, self.x @ (self.model.basis @ theta)
        free, each = np.isnan(self.pinned), family.mean(eta)
        if family.positive:
            each[each < 0] = np.nan
        each[~free] = contrasts.mean_at(family, self.pinned[~free])
        rise = free * family.slope(eta)
        if self.at_risk is not None:
            k = len(self.at_risk)
            cumulative = (each.reshape(2, -1, k) @ self.at_risk).repeat(k, 1)
            each = -np.expm1(-cumulative)
            rise = rise * k * np.resize(self.at_risk, rise.shape) * (1 - each)
        means = each @ self.share
        value, slopes = means[1] - means[0], np.array([-1.0, 1.0])
        if self.scale == "ratio":
            value, slopes = np.diff(np.log(means))[0], slopes / means
        elif self.scale == "risk difference":
            value = value.clip(-1, 1)  # The shares sum to 1 only up to rounding.
            value, slopes = np.arctanh(value), slopes / (1 - value**2)
        return value, slopes[:, None] * self.share * rise

    def gradient(self, slopes: Array) -> Array:
        """Return the contrast (1, p) that rows' slopes add up to."""
        return np.einsum("an,anp->ap", slopes, self.x).sum(0, keepdims=True)

    def reported(self, value: Any) -> Any:
        """Return values on the user's scale."""
        back = {"difference": np.positive, "risk difference": np.tanh, "ratio": np.exp}
        return back[self.scale](value)


def table(
    design: Design,
    fused: Fused,
    variable: str,
    levels: Sequence[Any] | None,
    scale: str,
    alpha: float,
    method: str,
    at_risk: Array | None = None,
) -> pd.DataFrame:
    """Return the one row that `Fit.effect` describes."""
    if fused.evidence.published[0]:
        raise ValueError("The target has no rows to average over. Use contrast.")
    fused, model = contrasts.scratch(fused), fused.evidence.model
    term, levels = _levels(design, variable, levels)
    x, share = _rows(design, variable, levels)
    if at_risk is not None:
        k, scale = len(at_risk), scale.replace("difference", "risk difference")
        x, share = in_each_piece(x, k, len(model.baseline)), share.repeat(k) / k
    effect = Effect(model, x, share, scale, np.full(x.shape[:2], np.nan), at_risk)
    _check(effect, fused, term)
    with np.errstate(all="ignore"):
        # What the target's own data say of the rows that it has no finite value for.
        flat = np.concatenate(x)
        open_ = model.unknown(fused.evidence.fits[0].null, flat)[0]
        row_limits = np.zeros((2, len(open_)))
        row_limits[:, open_] = contrasts.predictor_limits(
            fused, flat[open_], alpha, "target"
        )
        row_limits = row_limits.reshape(2, *x.shape[:2])
        estimate = effect.reported(effect(fused.solution.estimate[0])[0])
        own = effect.reported(_targets_own(effect, fused, row_limits))
        linear = model.family.quadratic and scale == "difference"
        if linear or method in ("naive", "theorem3"):
            limits, pvalue = _delta_method(effect, fused, alpha, method)
        else:
            limits, pvalue = _profile(effect, fused, row_limits, alpha, method)
    row = [term, estimate, *limits, pvalue, own]
    return pd.DataFrame([row], columns=contrasts.COLUMNS)


def _levels(
    design: Design, variable: str, levels: Sequence[Any] | None
) -> tuple[str, Sequence[Any]]:
    """Return the effect's name, and the reference level with the other."""
    if not isinstance(variable, str) or variable not in design.encoder.dtypes:
        raise ValueError(
            f"effect needs a column from the right of the formula, not {variable!r}. "
            f"{choices(variable, design.encoder.dtypes)}"
        )
    if levels is None:
        values = design.frame[variable]
        levels = values.drop_duplicates().sort_values().tolist()
        if values.dtype == "category":
            levels = levels if len(levels) == 2 else values.cat.categories.tolist()
        elif set(levels) <= {0, 1}:
            return variable, (0, 1)
        if len(levels) != 2:
            raise ValueError(
                f"{variable!r} takes the values {listing(levels, 5)}, and an effect "
                "compares two. Name them in levels=[reference, other]."
            )
    if np.shape(levels) != (2,) or len({*levels}) != 2 or any(map(pd.isna, levels)):
        raise ValueError(
            f"levels must be two different values, the reference first, not {levels!r}."
        )
    reference, other = levels
    return f"{variable}[{other} vs {reference}]", (reference, other)


def _rows(design: Design, variable: str, levels: Sequence[Any]) -> tuple[Array, Array]:
    """Return the target's distinct rows at each level, and their shares of the mean."""
    frame, n = design.frame, len(design.frame)
    both = [design.new_rows(frame.assign(**{variable: each}))[0] for each in levels]
    # Each trial and unit of exposure counts once, however they are gathered into rows.
    exposure = None if design.offset is None else np.exp(design.offset)
    size = np.ones(n)
    for factor in (design.n_trials, exposure, design.weight):
        size *= 1 if factor is None else factor[:n]
    distinct, which = np.unique(np.hstack(both), axis=0, return_inverse=True)
    return np.array(np.hsplit(distinct, 2)), np.bincount(which, size) / size.sum()


def _check(effect: Effect, fused: Fused, term: str) -> None:
    """Refuse an effect that the fused fit gives no meaning."""
    model = effect.model
    if np.array_equal(*effect.x):
        raise ValueError(
            f"In this model {term} changes no prediction for any row of the target."
        )
    eta = effect.x @ (model.basis @ fused.solution.estimate[0])
    if not model.family.valid(eta).all():
        raise ValueError(
            f"The {model.family.link} link gives no valid mean for some of the "
            f"target's rows at one level of {term}. Use another link."
        )
    if effect.scale == "ratio" and (model.family.mean(eta) @ effect.share <= 0).any():
        raise ValueError(
            f"A ratio needs two positive means, and {term} has one that is not. Use "
            "scale='difference'."
        )


def _targets_own(effect: Effect, fused: Fused, row_limits: Array) -> float:
    """Return the effect in the target's own fit, given its rows' limits (2, 2, n)."""
    low, high = np.isinf(row_limits)
    if (low & high).any():
        return np.nan
    pinned = np.select([low, high], [-np.inf, np.inf], np.nan)
    return replace(effect, pinned=pinned)(fused.evidence.fits[0].estimate[0])[0]


def _delta_method(
    effect: Effect, fused: Fused, alpha: float, method: str
) -> tuple[Array, float]:
    """Return the limits and p-value of the effect's tangent at the fused estimate."""
    value, slopes = effect(fused.solution.estimate[0])
    gradient = effect.gradient(slopes)
    shift = value - fused.estimates(gradient)[0, 0]
    limits = intervals.confidence(fused, gradient, alpha, method).ravel() + shift
    pvalue = intervals.pvalues(fused, gradient, -shift, method).item()
    return effect.reported(limits), pvalue


def _profile(
    effect: Effect, fused: Fused, row_limits: Array, alpha: float, method: str
) -> tuple[Array, float]:
    """Return the ends of the values that a method accepts, and its p-value for 0."""
    if effect.model.family.of_trials and effect.scale == "difference":
        effect = replace(effect, scale="risk difference")
    low, high = np.isinf(row_limits) & (method != "bounded")
    rising = np.sign(effect.model.family.slope(np.ones(1)))
    endless = _reaches_infinity(effect, fused, alpha, method)
    limits, pvalue = [], 1.0
    for side in (-1, 1):
        # A prediction that is free to run this end's way is put as far as it can go.
        way = side * rising * np.array([[-1], [1]])
        pinned = np.where(np.where(way > 0, high, low), way * np.inf, np.nan)
        end = _End(replace(effect, pinned=pinned), fused, side, method, low | high)
        limits.append(side * np.inf if endless[int(side > 0)] else end.limit(alpha))
        pvalue = np.minimum(pvalue, end.pvalue(0))
    return effect.reported(np.array(limits)), pvalue


def _reaches_infinity(effect: Effect, fused: Fused, alpha: float, method: str) -> Array:
    """Mark the ends, lower and upper, that a search would follow for ever."""
    family = effect.model.family
    if family.quadratic:  # A ratio, one of whose means could be 0.
        means = effect.share @ effect.x
        return contrasts.predictor_limits(fused, means, alpha, method)[0, ::-1] <= 0
    if not (family.edge and family.positive):
        return np.zeros(2, bool)
    # At this link's edge, one row's mean is infinite.
    limits = contrasts.predictor_limits(fused, np.concatenate(effect.x), alpha, method)
    return ~family.valid(limits[0].reshape(2, -1).min(1))


class _End:
    """The test of values on one `side` of the estimate: -1 for below, 1 for above."""

    def __init__(
        self, effect: Effect, fused: Fused, side: int, method: str, open_: Array
    ) -> None:
        self.open = open_  # The rows that the target has no finite prediction for.
        self.effect, self.fused, self.side, self.method = effect, fused, side, method
        evidence, best = fused.evidence, fused.solution.theta[0]
        if method == "bounded":
            self.problem, self.start, centres = fused.problem, best, [best[0]]
        else:
            self.problem = Problem(evidence.groups[:1], np.ones((1, 1)))
            self.start = evidence.finite_fit(0).theta
            # The robust interval is stretched to hold the fused estimate.
            centres = [evidence.fits[0].estimate[0], *best[: int(method == "robust")]]
        self.centre = side * np.max([side * effect(theta)[0] for theta in centres])

        # The interval of the tangent gives the search its scale.
        self.first, slopes = effect(self.start[0])
        self.width = np.nan
        if np.isfinite(self.first) and slopes.any():
            self.width = abs(self._tangent_limit(0.05) - self._tangent_limit(0.5))

    def _tangent_limit(self, alpha: float) -> float:
        gradient = self.effect.gradient(self.effect(self.start[0])[1])
        # Unless rows are pinned, both ends have the same tangent.
        cache, key = self.fused.evidence.cache, (_End, gradient.tobytes(), alpha)
        if key not in cache:
            cache[key] = intervals.confidence(self.fused, gradient, alpha, self.method)
        limits = cache[key]
        shift = self.first - gradient @ self.effect.model.basis @ self.start[0]
        return (limits[int(self.side > 0)] + shift).item()

    def limit(self, alpha: float) -> float:
        """Return the furthest value that is accepted."""
        if not np.isfinite(self.width):
            return self.centre if self._is_pinned else self.side * np.inf

        def miss(_: Array, value: Array) -> Array:
            z = special.ndtri([alpha / 2, self.pvalue(value.item()) / 2])
            return self.side * (z[:1] - z[1:])

        start, unit = np.array([self._tangent_limit(alpha)]), np.array([self.width])
        return roots(miss, start, unit, unit).item()

    @property
    def _is_pinned(self) -> bool:
        return not np.isnan(self.effect.pinned).any()

    def pvalue(self, value: float) -> float:
        """Return the least alpha at which this end leaves out a value."""
        if not (np.isfinite(self.width) and self.side * (value - self.centre) > 0):
            return 1.0
        gradient, held = self._tangent_at(value)
        return intervals.pvalues(self.fused, gradient, held, self.method).item()

    def _tangent_at(self, value: float) -> tuple[Array, float]:
        """Find the best fit with an effect of `value`. Return the contrast it holds."""
        effect, model, theta = self.effect, self.effect.model, self.start
        stride, last = 1.0, None
        for _ in range(_MOST_STEPS):
            # Fit with the effect's tangent held at the value, in place of the effect.
            now, slopes = effect(theta[0])
            small = np.abs(slopes) < _AT_LIMIT * effect.share * np.abs(slopes).sum()
            slopes[self.open & small] = 0
            gradient = effect.gradient(slopes)
            form = (gradient @ model.basis)[0]
            held = form @ theta[0] + value - now
            start = theta + form * (value - now) / (form @ form)
            problem = replace(self.problem, free=model.free(gradient))
            found = maximise(problem, start[None])
            move = found.theta[0] - theta
            change = (slopes * (effect.x @ (model.basis @ move[0]))).ravel()
            if not (
                found.converged[0] and np.abs(change).sum() > _SETTLED * self.width
            ):
                break
            # Whole steps can swing from side to side, so damp them by Aitken's rule.
            if last is not None:
                turn = last - change
                stride = np.clip(stride * (last @ turn) / (turn @ turn), 0.1, 1)
            # Go no further than the tangent is a fair guide.
            for _ in range(_MOST_HALVINGS):
                gain = effect(theta[0] + stride * move[0])[0] - now
                if abs(gain - stride * (value - now)) < self.width / 2:
                    break
                stride /= 2
            theta, last = theta + stride * move, change
        return gradient, held
