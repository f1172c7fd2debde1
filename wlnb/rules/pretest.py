"""Test, then pool."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from wlnb import _checks
from wlnb._solver import Array
from wlnb._solver.newton import solve
from wlnb.dispersion import satterthwaite
from wlnb.evidence import Evidence
from wlnb.rules._normal import contrasts
from wlnb.rules.base import Rule


@dataclass(frozen=True)
class Pretest(Rule):
    """Pool with each source unless a test says that it differs from the target.

    The test is the likelihood-ratio test that the two groups have the same shared
    coefficients, which stays valid for a separated group. Where dispersions are
    estimated it is an F test, and for one coefficient Welch's t test. A source that
    passes gets weight 1, times the target's dispersion over its own.

    Not being shown to differ is not being equal: a small target passes sources that
    are far off, and this rule then takes them in whole.

    Parameters
    ----------
    alpha : float
        The level of each test. The higher it is, the less is borrowed.

    Examples
    --------
    >>> import wlnb
    >>> births = wlnb.datasets.birthweight()
    >>> fit = wlnb.fit("low ~ lwt", births, group="race", target="other",
    ...                family="binomial", rule=wlnb.Pretest(0.3))
    >>> fit.weights.to_dict()
    {'other': 1.0, 'black': 0.0, 'white': 1.0}
    """

    alpha: float = 0.05

    def __post_init__(self) -> None:
        _checks.number(self.alpha, "alpha", 0, 1, strict=True)

    def __call__(self, evidence: Evidence) -> Array:
        """Return the sources' weights."""
        if Pretest not in evidence.cache:
            evidence.cache[Pretest] = _pvalues(evidence)
        passed = np.heaviside(evidence.cache[Pretest] - self.alpha, 1)
        return passed * evidence.precision_ratio


def _pvalues(evidence: Evidence) -> Array:
    model, ratio = evidence.model, evidence.precision_ratio
    _, v1, v2, compared = contrasts(evidence)
    rank = compared.sum(-1).clip(1)
    excess = evidence.of_each(_excess, np.insert(ratio, 0, 1, axis=1))[:, 1:]
    statistic = 2 * excess.clip(0) / evidence.scale[:, None]
    if model.known_scale is not None:
        return special.chdtrc(rank, statistic)
    # The target's share of the variance: all of it, if its dispersion serves both.
    share = np.vecdot(v1 / (v1 + v2), compared) / rank
    known = evidence.published[1:]
    share = np.where((ratio == 1) & ~known | ~compared.any(-1), 1, share)
    theirs = np.where(known, np.inf, evidence.freedom[:, 1:])
    each = np.broadcast_arrays(evidence.scale_freedom[:, None], theirs)
    freedom = satterthwaite(np.array([share, 1 - share]), np.clip(each, 1, None), 0)
    return special.fdtrc(rank, freedom, statistic / rank)


def _excess(evidence: Evidence, g: int, weight: Array) -> Array:
    """Return the loss that the target and source `g` incur by sharing coefficients."""
    if g == 0:
        return np.zeros(len(weight))
    groups = [evidence.groups[0], evidence.groups[g]]
    weights = np.stack([np.ones_like(weight), np.nan_to_num(weight)], 1)
    joint = solve(
        groups,
        evidence.corrected(0)[1],
        weights=weights,
        n_own=evidence.model.n_own,
    )
    excess = np.zeros(len(weights))
    for j, own in enumerate([evidence.fits[0], evidence.fits[g]]):
        rise = groups[j].loss(joint.theta[:, j]) - groups[j].loss(own.estimate)
        excess += np.where(
            joint.converged & own.converged, weights[:, j] * rise, np.nan
        )
    return excess
