"""What each group's own fit tells a weight rule."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wlnb import dispersion, method
from wlnb._solver import Array
from wlnb._solver.correction import FiniteFit, corrected, finite_fit
from wlnb._solver.each import stacks
from wlnb._solver.linalg import stack
from wlnb._solver.problem import Solution
from wlnb._solver.rows import ALL, Rows
from wlnb.model import Model


class Quadratics(NamedTuple):
    """The normal approximation to each group's shared terms, in working coordinates.

    `curvature` is that of its log-likelihood at a dispersion of 1. `information` is
    the inverse covariance of `theta`, and has the rank `rank`.
    """

    theta: Array
    curvature: Array
    information: Array
    rank: Array


class Evidence:
    """What the groups say on their own, in every replicate of a stack.

    A weight rule is called with this. The first axis of each array runs over the B
    replicates, and groups come with the target first. Each quantity is computed when
    it is first asked for.

    Attributes
    ----------
    labels : tuple
        The G group labels.
    sizes : (B, G) array
        Observations in each group: with ``trials`` the trials, with ``cluster`` the
        units, and with ``row_weights`` the effective number. It is NaN for a published
        study with no ``size``.
    published : (G,) array of bool
        The groups that are estimates with known standard errors. They have no
        dispersion of their own, so their `precision_ratio` is 1.
    names : tuple of str
        The q coefficients that the groups share.
    estimates : (B, G, q) array
        Each group's own estimate of them. A group that is separated, or nearly, is
        first given half an event and half a non-event for each coefficient, so that
        it has a finite estimate and an honest standard error.
    information : (B, G, q, q) array
        The inverse covariance of that estimate, at the group's own dispersion and
        with its unshared terms profiled out. With ``cluster`` the covariance is the
        sandwich. Along a direction that the group cannot estimate the information is
        zero, and the estimate finite but arbitrary.
    scale : (B,) array
        The target's dispersion; with ``cluster``, times its design effect.
    scales : (B, G) array
        Each group's dispersion. A known or pooled ``scale`` holds for all of them. A
        source on fewer than 10 degrees of freedom is never taken to be less noisy than
        the target. Weights multiply log-likelihoods at the target's dispersion, so a
        rule that uses `information` should multiply its answer by `precision_ratio`.
    precision_ratio : (B, G - 1) array
        The target's dispersion over each source's.
    freedom : (B, G) array
        Each group's independent units, less the coefficients that it fits.
    log_ratio : (B, G - 1) array
        For each source, the log of the target's likelihood at that source's estimate
        over its largest value.

    Examples
    --------
    A rule that halves a source's weight when it lies one standard error away:

    >>> import wlnb
    >>> def cauchy(evidence):
    ...     d = evidence.estimates[:, 1:] - evidence.estimates[:, :1]
    ...     distance = (d @ evidence.information[:, 0] * d).sum(-1)
    ...     return evidence.precision_ratio / (1 + distance)
    >>> fit = wlnb.fit("low ~ lwt", wlnb.datasets.birthweight(), group="race",
    ...                target="other", family="binomial", rule=cauchy)
    >>> fit.weights.round(2).to_dict()
    {'other': 1.0, 'black': 0.2, 'white': 0.19}
    """

    def __init__(
        self,
        model: Model,
        groups: Sequence[Rows],
        starts: Sequence[Array | None] | None = None,
        fits: list[Solution] | None = None,
    ) -> None:
        self.model, self.given, self.groups = model, groups, groups
        self.n_reps = max(rows.n_reps for rows in groups)
        self.fits = fits or method.own_fits(groups, starts)
        # Room for what rules and intervals derive, to share between rules.
        self.cache: dict[Any, Any] = {}
        self.published = np.array([rows.known_variance for rows in groups])
        if model.known_scale != 1 and self.published.any():
            self._rescale_known_variances()

    def _rescale_known_variances(self) -> None:
        """Weights multiply log-likelihoods at the target's dispersion, so match it."""
        scale = np.nan_to_num(self.scale, nan=1)[:, None]
        self.groups = [
            replace(rows, trials=rows.trials * scale) if rows.known_variance else rows
            for rows in self.given
        ]
        self.fits = method.own_fits(self.groups, [fit.estimate for fit in self.fits])

    def stack(self, by_group: Sequence[Array]) -> Array:
        """Join one (1 or B, ...) array a group into a (B, G, ...) array."""
        return stack(by_group, self.n_reps)

    def of_each(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Join ``function(evidence, g, *entries)`` for every group into (B, G, ...).

        The entries are that group's part of some (B, G, ...) `arrays`. Many small
        sources are taken in one call, as the replicates of another evidence's source.
        """
        first = function(self, 0, *(each[:, 0] for each in arrays))
        out = np.empty((self.n_reps, len(self.groups), *first.shape[1:]), order="F")
        out[:, 0] = first
        (target, *sources), theirs = self.groups, self.fits[1:]
        for (b, i), rows, fit in stacks(sources, theirs, target, self.n_reps):
            entries = (each[b, i + 1] for each in arrays)
            who = (self, i + 1) if b is ALL else (_Pairs(self, b, rows, fit), 1)
            out[b, i + 1] = function(*who, *entries)
        return out

    @property
    def labels(self) -> tuple[Hashable, ...]:
        """The group labels, with the target first."""
        return self.model.labels

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients that the groups share."""
        return tuple(self.model.names[j] for j in self.model.shared)

    @cached_property
    def sizes(self) -> Array:
        """The number of observations in each group."""
        return self.stack([rows.size for rows in self.groups])

    @cached_property
    def n_units(self) -> Array:
        """The number of independent units in each group."""
        return self.stack([rows.unit_copies.sum(1) for rows in self.groups])

    @cached_property
    def freedom(self) -> Array:
        """Each group's residual degrees of freedom (B, G)."""
        return self.n_units - self.stack([fit.rank for fit in self.fits])

    @cached_property
    def separated(self) -> Array:
        """Mark the groups (B, G) that have no finite estimate of their own."""
        return self.stack([fit.separated for fit in self.fits]) > 0

    @cached_property
    def log_ratio(self) -> Array:
        """The log of the paper's weight for each source."""
        with np.errstate(all="ignore"):
            n_own = self.model.n_own
            return method.log_ratios(self.groups, self.fits, self.scale, n_own)

    def dispersion(self, g: int) -> Array:
        """Return group `g`'s own estimate of its dispersion (B,), or else NaN."""
        if ("dispersion", g) not in self.cache:
            rows, fit = self.groups[g], self.fits[g]
            if self.model.clustered and not rows.known_variance:
                own = self._design_effect(g)
            elif self.model.baseline:  # The pieces of a survival time are not counts.
                own = np.ones(1)
            else:
                own = dispersion.pearson(rows, fit)
            self.cache["dispersion", g] = np.broadcast_to(own, self.n_reps)
        return self.cache["dispersion", g]

    def _design_effect(self, g: int) -> Array:
        with np.errstate(all="ignore"):
            effect = dispersion.design_effect(*self._sandwich(g), self.model.n_own)
            effect = effect * self.n_units[:, g] / self.freedom[:, g]
        # Few events give scores near 0, which is no sign that counts are steady.
        effect = np.maximum(effect, float(self.model.family.counts))
        return np.where((self.freedom[:, g] > 0) & (effect > 0), effect, np.nan)

    def _sandwich(self, g: int) -> tuple[Array, Array]:
        """Return group `g`'s information, and the covariance of its score."""
        if ("sandwich", g) not in self.cache:
            self.cache["sandwich", g] = dispersion.sandwich_parts(*self.corrected(g))
        return self.cache["sandwich", g]

    @cached_property
    def dispersions(self) -> Array:
        """Every group's `dispersion` (B, G)."""
        return self.of_each(Evidence.dispersion)

    @cached_property
    def scale(self) -> Array:
        """The target's dispersion: NaN where the data cannot give one."""
        if (known := self.model.known_scale) is not None:
            return np.full(self.n_reps, known)
        if self.model.scale == "pooled":
            pooled = dispersion.pooled(self.dispersions, self.freedom)
            return np.where(pooled > 0, pooled, np.nan)
        return self.dispersion(0)

    @property
    def scale_freedom(self) -> Array:
        """The degrees of freedom of `scale`: infinite where it is known."""
        if self.model.known_scale is not None:
            return np.full(self.n_reps, np.inf)
        if self.model.scale == "pooled":
            return self.freedom.clip(0).sum(1)
        return self.freedom[:, 0]

    @cached_property
    def scales(self) -> Array:
        """Each group's dispersion, with the target's where it has none of its own."""
        target = self.scale[:, None]
        if self.model.one_scale:
            return target.repeat(len(self.groups), 1)
        own = self.dispersions
        trusted = (self.freedom >= dispersion.LEAST_FREEDOM) & ~np.isnan(own)
        return np.where(trusted, own, np.fmax(own, target))

    @property
    def precision_ratio(self) -> Array:
        """The target's dispersion over each source's."""
        return self.scale[:, None] / self.scales[:, 1:]

    @cached_property
    def estimates(self) -> Array:
        """Each group's own estimate of the shared coefficients."""
        return self.quadratics.theta @ self.model.shared_basis.T

    @cached_property
    def information(self) -> Array:
        """The inverse covariance of each group's `estimates`."""
        back = np.linalg.inv(self.model.shared_basis)
        return back.T @ self.quadratics.information @ back

    def corrected(self, g: int) -> tuple[Rows, Array]:
        """Return group `g`'s rows and estimate, after any half-event correction."""
        if (corrected, g) not in self.cache:
            with np.errstate(all="ignore"):
                self.cache[corrected, g] = corrected(self.groups[g], self.fits[g])
        return self.cache[corrected, g]

    def finite_fit(self, g: int) -> FiniteFit:
        """Return group `g`'s own fit, with half events only if it is separated."""
        if (FiniteFit, g) not in self.cache:
            with np.errstate(all="ignore"):
                self.cache[FiniteFit, g] = finite_fit(self.groups[g], self.fits[g])
        return self.cache[FiniteFit, g]

    @cached_property
    def quadratics(self) -> Quadratics:
        """`estimates` and `information` where no unit or origin costs any digits."""
        model, scales = self.model, self.scales
        theta = self.of_each(lambda each, g: each.corrected(g)[1])[..., model.n_own :]
        with np.errstate(all="ignore"):
            whole = self.of_each(lambda each, g: Rows.information(*each.corrected(g)))
            curvature, rank = model.on_shared(whole)
            information = curvature / scales[..., None, None]
            if model.clustered:
                middle = [self._sandwich(g)[1] for g in range(len(self.groups))]
                robust = dispersion.sandwich_information(
                    whole, self.stack(middle), scales, self.n_units
                )
                information = model.on_shared(robust)[0]
        return Quadratics(theta, curvature, information, rank)

    def params(self, g: int, contrasts: Array | None = None) -> Array:
        """Return group `g`'s own estimate (1 or B, c) of coefficients or contrasts.

        It is infinite where separation drives it along a single direction, and NaN
        where the group gives it no value.
        """
        fit, basis = self.fits[g], self.model.basis
        params = fit.estimate @ (basis if contrasts is None else contrasts @ basis).T
        one_way = (fit.separated & (fit.rank == len(basis) - 1))[:, None]
        limit = np.where(one_way, np.copysign(np.inf, params), np.nan)
        params = np.where(self.model.unknown(fit.null, contrasts), limit, params)
        return np.where(fit.converged[:, None], params, np.nan)


class _Pairs(Evidence):
    """The target beside many small sources, with one of them in each replicate."""

    def __init__(self, whole: Evidence, b: Array, rows: Rows, fit: Solution) -> None:
        self.whole, self.b = whole, b
        target, own = whole.groups[0].take(b), whole.fits[0].take(b)
        super().__init__(whole.model, [target, rows], fits=[own, fit])

    # A pooled dispersion comes from all the groups, and not from these two.
    @cached_property
    def scale(self) -> Array:
        return self.whole.scale[self.b]

    @property
    def scale_freedom(self) -> Array:
        return self.whole.scale_freedom[self.b]
