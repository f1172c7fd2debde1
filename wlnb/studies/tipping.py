"""How far the sources may have drifted before a conclusion is lost."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import special

from wlnb import _checks, intervals
from wlnb._solver import Array
from wlnb._solver.families import GAUSSIAN
from wlnb._solver.linalg import diagonal, times
from wlnb._solver.roots import roots
from wlnb._solver.rows import Rows
from wlnb.evidence import Evidence
from wlnb.fitting import evidence_under
from wlnb.fusion import fuse
from wlnb.result import Fit
from wlnb.rules import BoundedDrift, Capped, Rule
from wlnb.rules._normal import whiten
from wlnb.rules.base import as_rule
from wlnb.studies.drift import coefficient, seen_by_sources, stated_bounds

_GRID_RATIO = 1.5
# With more groups or rows than this, the grid is searched on a summary of the data.
_MANY_GROUPS, _MANY_ROWS = 20, 5000
_LARGE_TARGET = 1000  # With more rows than this, the target is summarised too.
# If the summary finds no bound, it is believed once the data fall this many standard
# errors short at each end of the grid, and where the summary came nearest.
_CLEAR = 0.2


def tipping_point(
    fit: Fit,
    term: str,
    *,
    alpha: float = 0.05,
    null: float = 0.0,
    drift_in: str | None = None,
) -> float:
    """Return the largest bound on the drift at which a conclusion survives.

    The conclusion is that a coefficient lies on the side of `null` where `fit`
    estimates it. It survives a bound if the interval under `BoundedDrift`, refitted
    with that bound, lies wholly on that side.

    Parameters
    ----------
    fit : Fit
        Its cap, held terms and any other bounds are kept. If its rule states no
        bounds, the sources share `drift_in` alone.
    term : str
        One coefficient.
    alpha : float
        The intervals have level ``1 - alpha``.
    null : float
        The value to exclude.
    drift_in : str, optional
        The term whose bound varies: by default `term`, or the fit's one bounded term.
        For survival times with sources that hold only controls, it is the baseline.

    Returns
    -------
    float
        In the units of the coefficient of `drift_in`. It is 0 if no bound gives the
        conclusion, and infinite if the conclusion needs none.

    Examples
    --------
    >>> import wlnb
    >>> fit = wlnb.fit("low ~ lwt", wlnb.datasets.birthweight(), group="race",
    ...                target="other", family="binomial")
    >>> round(wlnb.tipping_point(fit, "lwt"), 4)
    0.0255
    """
    j, model, design = coefficient(fit, term), fit.fused.evidence.model, fit.design
    alpha = _checks.alpha(alpha)
    null = _checks.number(null, "null", -np.inf)
    bounds = stated_bounds(fit)
    if drift_in is None and bounds and design.names[j] not in bounds:
        if len(model.terms) > 1:
            raise ValueError(
                f"The fit bounds several terms, but not {term!r}. Say whose bound is "
                f"to vary, such as drift_in={next(iter(model.terms))!r}."
            )
        (drift_in,) = model.terms
    elif drift_in is None and design.baseline and not seen_by_sources(fit)[j]:
        drift_in = "baseline"
    varied = [design.names[i] for i in design.columns(drift_in or term, "drift_in")]

    def rule(bound: float) -> Rule:
        return _with_bounds(fit.fused.rule, bounds | dict.fromkeys(varied, bound))

    evidence = evidence_under(fit, rule(0))
    side = np.sign(fit.params.iloc[j] - null)

    def doubt(evidence: Evidence, bound: float) -> float:
        """Return how far the conclusion falls short, in standard errors."""
        fused = fuse(evidence, rule(bound))
        pvalue = intervals.pvalues(fused, model.contrasts([j]), null, "bounded")[0, 0]
        agrees = side * (fused.params[0, j] - null) > 0
        pvalue = max(pvalue, 1e-300) if agrees and pvalue <= 1 else 1
        return special.ndtri(pvalue / 2) - special.ndtri(alpha / 2)

    where = [evidence.names.index(name) for name in varied]
    precision = diagonal(evidence.information[0])[:, where]
    if not precision[1:].any():
        if doubt(evidence, 0) < 0:
            return np.inf
        raise ValueError(
            f"No source can estimate {', '.join(varied)}, so no bound on it matters. "
            "Name a term that they can, such as drift_in='Intercept' for sources that "
            "hold only controls."
        )
    # Bounds matter from a fraction of the joint standard error to some of the target's.
    joint, own = precision.sum(0).max() ** -0.5, precision[0].min().clip(1e-300) ** -0.5
    top = min(8 * own, 1e3 * joint)
    steps = np.arange(np.log(10 * top / joint) / np.log(_GRID_RATIO))
    grid = np.r_[1e7 * joint, 30 * top, 5 * top, top / _GRID_RATIO**steps, 0]
    exact = cache(partial(doubt, evidence))
    n_rows = sum(rows.n for rows in evidence.groups)
    if len(evidence.groups) > _MANY_GROUPS or n_rows > _MANY_ROWS:
        rough = cache(partial(doubt, _summarised(evidence)))
        found = _first_to_hold(rough, grid)
        if 0 < found < np.inf:
            return _polish(exact, found, (rough(1.01 * found) - rough(found)) / 0.01)
        if found == 0 and min(map(exact, [grid[0], min(grid, key=rough), 0])) > _CLEAR:
            return 0.0
    return _first_to_hold(exact, grid)


def _first_to_hold(doubt: Callable[[float], float], grid: Array) -> float:
    """Come down a grid of bounds until the conclusion holds, and find where it began.

    Doubt need not grow steadily with the bound, so a plain search could go astray.
    """
    from scipy.optimize import brentq

    for i, bound in enumerate(grid):
        if doubt(bound) < 0:
            return (
                brentq(doubt, bound, grid[i - 1], xtol=1e-300, rtol=1e-9)
                if i
                else np.inf
            )
    return 0.0


def _polish(doubt: Callable[[float], float], rough: float, slope: float) -> float:
    """Find where the doubt is 0, from a rough bound and the slope in its logarithm."""

    def on_log_scale(which: Array, log_ratio: Array) -> Array:
        return np.array([doubt(rough * np.exp(log_ratio.clip(-20, 20).item()))])

    unit = 1 / np.clip([slope], 0.01, 100)
    with np.errstate(all="ignore"):
        found = roots(on_log_scale, np.zeros(1), unit, np.full(1, 0.2))
    return rough * np.exp(found).item()


def _summarised(evidence: Evidence) -> Evidence:
    """Replace the sources by their pooled estimate, and a large target by its own."""
    theta, _, information, _ = evidence.quadratics
    model = replace(evidence.model, labels=evidence.labels[:2])
    p, sizes, target = len(model.names), evidence.sizes[0], evidence.given[0]
    source = _published(theta[0, 1:], information[0, 1:], sizes[1:].sum(), p)
    if target.n > _LARGE_TARGET:
        rows, own = evidence.corrected(0)
        precision = rows.information(own) / evidence.scale
        target = _published(own, precision, sizes[0], p)
        model = replace(model, family=GAUSSIAN, scale=1.0, clustered=False)
    return Evidence(model, [target, source])


def _published(theta: Array, information: Array, size: float, p: int) -> Rows:
    """Pool some estimates (k, q) of the last q coefficients into one study."""
    white, root = whiten(information.sum(0))
    y = times(information, theta).sum(0) @ white
    x = np.vstack([np.zeros((p - len(y), len(y))), root])
    return Rows(
        GAUSSIAN,
        x[None],
        y[None],
        trials=np.ones((1, len(y))),
        row_sizes=np.full(len(y), size / len(y)),
        known_variance=True,
    )


def _with_bounds(rule: Rule, bounds: Mapping[str, float]) -> Rule:
    """Return the rule for some bounds, under the same cap as `rule`."""
    if isinstance(rule, Capped):
        return replace(rule, rule=_with_bounds(as_rule(rule.rule), bounds))
    return BoundedDrift(bounds)
