"""Borrow as much as a stated limit on the loss allows."""

from dataclasses import dataclass

import numpy as np

from wlnb import _checks, method
from wlnb._errors import listing
from wlnb._solver import Array
from wlnb._solver.linalg import Curvature, inverse
from wlnb._solver.roots import roots
from wlnb.evidence import Evidence
from wlnb.model import Model
from wlnb.rules.base import Rule, shrunk
from wlnb.variance import reference

# A move may pass its limit by this many standard errors, as the solvers are not exact.
_TOLERANCE = 1e-5
# This far below the first guess, less weight only sends a separated fit further off.
_FAINT = 1e-2


@dataclass(frozen=True)
class Guarded(Rule):
    """Borrow as much as you can while one coefficient's error stays within a limit.

    The rule pools if that moves `term` no more than ``sqrt(worst - 1)`` standard errors
    from the target's own estimate. Otherwise it lowers the sources' weights together
    until the move is just that large. For normal estimates the mean squared error of
    `term` is then at most `worst` times the target's own, whatever the sources do.
    Nothing is promised of the other coefficients.

    The standard error is that of the target's default interval, so it allows for
    overdispersion, unequal spread and clusters. Pooling gives each source the target's
    dispersion over its own, and a cap lowers those weights before the search begins.

    A GLM's estimate is biased in small samples, and a move the same way costs more, so
    on that side the limit is tightened to match. The promise is still approximate, and
    it is not adjusted for skewed responses in a gaussian model;
    tests/benchmarks/guarded.py measures it.

    If separation makes the target's estimate infinite, the move is measured from its
    half-event correction (see `Evidence`), and kept as near to the limit as can be. If
    the target has no information on `term`, the rule pools. If it has an estimate but
    no standard error, nothing is borrowed.

    Parameters
    ----------
    term : str
        One coefficient, which must be shared. The sources need not be able to estimate
        it: external controls move a treatment effect through the intercept.
    worst : float
        The largest ratio of mean squared errors that you will accept: 1 or more.

    Examples
    --------
    >>> import wlnb
    >>> fit = wlnb.fit("low ~ smoke", wlnb.datasets.birthweight(), group="race",
    ...                target="other", family="binomial",
    ...                rule=wlnb.Guarded("smoke", worst=1.1))
    >>> fit.weights.round(2).to_dict()
    {'other': 1.0, 'black': 0.31, 'white': 0.31}
    >>> (fit.params - fit.target_params).round(2).to_dict()["smoke"]
    0.21
    """

    term: str
    worst: float = 1.1
    limited = True

    def __post_init__(self) -> None:
        if not isinstance(self.term, str):
            raise ValueError(
                "term must name the one coefficient to guard, as in "
                f"wlnb.Guarded('treated', worst=1.1); not {self.term!r}."
            )
        _checks.number(self.worst, "worst, a ratio such as 1.1 for a loss of 10%,", 1)

    @property
    def terms(self) -> tuple[str, ...]:
        """The term that is guarded."""
        return (self.term,)

    def __call__(self, evidence: Evidence) -> Array:
        """Return the sources' weights."""
        return self.weigh_within(evidence, np.inf)

    def weigh_within(self, evidence: Evidence, cap: float) -> Array:
        # The cap comes first. With several coefficients, a smaller weight can move the
        # term further, so a cap that came last could break the promise.
        pooling = shrunk(evidence.precision_ratio, evidence, cap)
        move = _Move(evidence, self._contrast(evidence.model), pooling)
        return pooling * move.share_within(self.worst - 1)[:, None]

    def _contrast(self, model: Model) -> Array:
        columns = model.columns(self.term)
        if len(columns) > 1:
            names = [model.names[j] for j in columns]
            raise ValueError(
                f"Guarded protects one coefficient, and {self.term!r} has "
                f"{len(names)}: {listing(names)}. Name one of them."
            )
        if columns[0] not in model.shared:
            raise ValueError(
                f"Guarded names {self.term!r}, which is not shared. Add it to borrow. "
                "That is harmless if no source can estimate it, as with external "
                "controls and a treatment effect."
            )
        return model.contrasts(columns)


class _Move:
    """How far a share of the `pooling` weights moves a contrast, in standard errors."""

    def __init__(self, evidence: Evidence, contrast: Array, pooling: Array) -> None:
        model, (rows, theta) = evidence.model, evidence.corrected(0)
        self.evidence, self.form = evidence, model.forms(contrast)[0]
        self.weights = np.insert(np.nan_to_num(pooling), 0, 1, axis=1)

        self.information = rows.information(theta)
        covariance = inverse(self.information)
        lever = self.form @ covariance
        self.variance = lever @ self.form  # By the family, at a dispersion of 1.
        scale = reference(evidence, 0, lever[:, None]).variance[:, 0]
        self.error = np.sqrt(self.variance * scale)

        # The lean is the mean of (error times standard error) over the variance. To
        # first order it is the estimate's bias, plus the rate at which the standard
        # error grows with it. Both come from the change in information along the lever.
        eta, family = rows.predictor(theta), rows.family
        bend = rows.product(lever) * family.bend(eta) * family.information(eta)
        change = rows.gram(np.nan_to_num(rows.multiplier * bend))
        both = covariance + lever[:, None] * (lever / self.variance[:, None])[..., None]
        self.lean = -(change * both).sum((1, 2)) * self.error / self.variance / 2

        own = np.broadcast_to(evidence.params(0, contrast)[:, 0], evidence.n_reps)
        self.finite = np.isfinite(own)
        self.origin = np.where(self.finite, own, theta @ self.form)

        # Blind, as opposed to separated: no responses at all could settle the term.
        gram = Curvature(rows.gram(rows.multiplier)[:, None], self.weights[:1, :1])
        self.blind = model.unknown(gram.null(), contrast)[:, 0]

    def __call__(self, at: Array, share: Array) -> Array:
        """Return the move in some replicates; NaN where the weighted fit fails."""
        evidence, model = self.evidence, self.evidence.model
        gamma = self.weights[at]
        gamma[:, 1:] *= share[:, None]
        groups, fits = evidence.groups, evidence.fits
        if len(at) < evidence.n_reps:
            groups = [rows.take(at) for rows in groups]
            fits = [fit.take(at) for fit in fits]
        fused = method.weighted_fit(groups, fits, gamma, model.n_own, model.unheld)
        move = (fused.estimate @ self.form - self.origin[at]) / self.error[at]
        return np.where(fused.converged, move, np.nan)

    def share_within(self, loss: float) -> Array:
        """Return the share (B,) of pooling that costs the MSE ratio at most `loss`."""
        n_reps, known = self.evidence.n_reps, np.isfinite(self.error)
        whole = self(np.arange(n_reps), np.ones(n_reps))
        # A move of c standard errors adds c**2 + 2 * c * lean. A lean against the move
        # is only an estimate, so it is not trusted to buy a longer one.
        lean = np.fmax(np.sign(whole) * self.lean, 0)
        limit = np.sqrt(loss + lean**2) - lean
        pool = (np.abs(whole) <= limit + _TOLERANCE) & known | self.blind
        shares = pool * 1.0
        # With a limit of 0, only an infinite estimate has anywhere to go.
        at = np.flatnonzero(~pool & known & ((loss > 0) | ~self.finite))
        if at.size:
            shares[at] = self._search(at, whole[at], limit[at])
        return shares

    def _search(self, at: Array, whole: Array, limit: Array) -> Array:
        """Solve for the log of the share, where pooling's move `whole` is too far."""
        # For one normal mean, this start is the answer.
        wanted = np.fmin(np.maximum(limit, _TOLERANCE) / np.abs(whole), 1)
        start = np.log(wanted / (1 + self._strength()[at] * (1 - wanted)))

        # The best share yet seen is kept, so a search that fails is still safe. That is
        # 0 to begin with, unless the target needs the sources for a finite estimate.
        finite = self.finite[at]
        best, least = ~finite * 1.0, np.where(finite, 0, np.abs(whole) - limit)

        def miss(which: Array, log_share: Array) -> Array:
            share = np.exp(log_share.clip(max=0))
            move = self(at[which], share)
            excess = (np.abs(move) - limit[which] - _TOLERANCE).clip(0)
            tied = (excess == least[which]) & (share > best[which])
            better = (excess < least[which]) | tied
            best[which[better]], least[which[better]] = share[better], excess[better]

            # Stop on pooling's side, so that the estimate is pooling's, clipped.
            side = np.sign(np.where(np.isnan(whole[which]), move, whole[which]))
            gap = np.arcsinh(side * move) - np.arcsinh(limit[which])
            hopeless = ~finite[which] & (share < _FAINT * np.exp(start[which]))
            return np.where(hopeless, 0, np.nan_to_num(gap, nan=np.inf))

        roots(miss, start, 1 / np.tanh(limit).clip(0.1), np.full(len(at), 2.0))
        return best

    def _strength(self) -> Array:
        """Return the information that pooling adds on the term, over the target's."""
        evidence, form = self.evidence, self.form
        hessian = evidence.stack([fit.hessian[:, 0] for fit in evidence.fits])
        hessian[:, 0] = self.information
        pooled = Curvature(hessian, self.weights, evidence.model.n_own).covariance
        return np.fmax(self.variance / (pooled @ form @ form) - 1, 0)
