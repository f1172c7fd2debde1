"""What would happen to a fit if its sources had drifted."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wlnb import _checks, intervals
from wlnb._diagnostics import unidentified
from wlnb._errors import listing, warn
from wlnb._solver import Array, edges
from wlnb._solver.linalg import inverse
from wlnb._solver.newton import solve
from wlnb._solver.rows import Rows
from wlnb.evidence import Evidence
from wlnb.model import Model
from wlnb.result import Fit, evidence_of
from wlnb.rules import Fixed, Rule
from wlnb.rules.bounded import by_coefficient
from wlnb.studies import batches, draws, simulation
from wlnb.variance import reference

_STEPS = np.array([0.5, 1, 1.5, 2, 2.5, 3, 4, 6])
_MEASURES = ("mse_ratio", "coverage", "power", "mean_weight")


def drift_curves(
    fit: Fit,
    term: str,
    drifts: Iterable[float] | None = None,
    *,
    drift_in: str | None = None,
    truth: float | None = None,
    n_reps: int = 2000,
    alpha: float = 0.05,
    method: str | None = None,
    rng: batches.Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Simulate a fit's own design and options, with the sources drifting in one term.

    The target's true coefficients are the fused estimates, and every group keeps its
    covariates, trials, exposure and dispersion. All sources drift together. Their other
    coefficients follow so as to hide the drift from the target as well as they can (a
    line pivots about the centre of the data), within any bounds that the rule states.

    Where the family cannot draw the data (clusters, weighted rows, or responses whose
    spread need not be equal), each unit's own residuals are multiplied by a normal
    draw. Outside gaussian models that is a normal approximation. Survival times are
    approximated by Poisson counts, on the time at risk that the drift would leave.

    Parameters
    ----------
    fit : Fit
    term : str
        The coefficient to report on.
    drifts : sequence of float, optional
        The sources' coefficient of `drift_in` less the target's, in its own units. By
        default, 17 values from -6 to 6 of the target's standard errors, or out to twice
        any bound on it if that is further.
    drift_in : str, optional
        The coefficient that drifts. By default it is `term` if the sources share it
        and can estimate it, and otherwise the first that they can: for external
        controls, the intercept. In `fit_survival` that is "baseline", whose log hazard
        moves by the same amount at every time, with nothing else following.
    truth : float, optional
        The coefficient's true value, in place of its estimate: the effect that you
        want power for. At 0, power is the type I error.
    n_reps : int
        Replicates at each drift.
    alpha, method
        As for `Fit.conf_int`.
    rng, n_jobs
        As for `bootstrap_test`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``drift`` in ``drift_in``, also given in standard errors as
        ``h``. It holds the ``mse_ratio``, ``coverage``, ``power`` and ``mean_weight``
        as in `simulate`, each with its Monte Carlo error; the target's power alone;
        and ``n_failed``.

    Examples
    --------
    >>> import wlnb
    >>> fit = wlnb.fit("low ~ lwt", wlnb.datasets.birthweight(), group="race",
    ...                target="other", family="binomial")
    >>> curves = wlnb.drift_curves(fit, "lwt", [0, 0.03], rng=1)
    >>> (curves["mse_ratio"] < 0.9).tolist()
    [True, False]
    """
    j, evidence = coefficient(fit, term), fit.fused.evidence
    model, method = evidence.model, intervals.choose(method, fit.fused.rule)
    drifting = _drifting(fit, j, drift_in)
    params = _no_drift(fit)
    if truth is not None:
        truth = _checks.number(truth, "truth", -np.inf)
        params += (truth - params[0, j]) * _direction(fit, j)[0]
    if drifting == list(model.baseline):
        name, (along, error) = "baseline", _baseline_shift(fit)
    else:
        name, (along, error) = model.names[drifting[0]], _direction(fit, *drifting)
    most = np.array([stated_bounds(fit).get(each, np.inf) for each in model.names])
    if drifts is None:
        bound = np.nan_to_num(most[drifting], posinf=0).max()
        drifts = max(error, 2 * bound / _STEPS[-1]) * np.r_[-_STEPS[::-1], 0, _STEPS]
    drifts = [
        _checks.number(drift, "Each of drifts", -np.inf)
        for drift in (drifts if np.iterable(drifts) else [drifts])
    ]
    if not drifts:
        raise ValueError("drifts is empty. Give some, or leave it out.")
    most[drifting] = np.inf

    rules: dict[Hashable, Rule] = {"fit": fit.fused.rule, "own": Fixed(0)}
    about = [draws.about_truth(evidence, g) for g in range(len(params))]
    size = batches.chunk_size([rows.n for rows in evidence.groups], len(along))
    studies: dict[Hashable, simulation.Study] = {}
    for drift in drifts:
        moved = params + (drift * along).clip(-most, most)
        moved[0] = params[0]
        world = _World(model, model.working(moved), about)
        if _has_valid_means(evidence, world.truth):
            reported = {model.names[j]: params[0, j]}
            studies[drift] = simulation.Study([(world, rules)], reported, size)
    invalid = f"the {model.family.link} link gives some rows no valid mean"
    if not studies:
        raise ValueError(f"At each of drifts, {invalid}. Give smaller ones.")
    if len(studies) < len(set(drifts)):
        warn(f"Some drifts are left out, because at them {invalid}.")

    measures, method = ("coverage", "power"), None if method == "bounded" else method
    table = simulation.run(
        studies, list(rules), n_reps, measures, alpha, method, rng, n_jobs
    ).summary()
    fused, own = (table[table["rule"] == key].reset_index() for key in rules)
    errors = [f"{measure}_mcse" for measure in _MEASURES]
    curves = fused.assign(
        drift_in=name,
        drift=fused["scenario"],
        h=fused["scenario"] / error,
        target_power=own["power"],
        level=1 - alpha,
    )
    first = ["term", "drift_in", "drift", "h", *_MEASURES, "target_power"]
    return curves[[*first, *errors, "n_failed", "level"]]


@dataclass
class _World:
    """A fit's own groups, with new responses about other coefficients."""

    model: Model
    truth: Array
    about: list[draws.DrawAbout]

    def __call__(self, rng: np.random.Generator, size: int) -> list[Rows]:
        pairs = zip(self.about, self.truth[:, None], strict=True)
        return [draw(theta, rng, size) for draw, theta in pairs]


def coefficient(fit: Fit, term: str) -> int:
    """Return the position of one coefficient of a fit that has sources."""
    if len(evidence_of(fit).labels) == 1:
        raise ValueError("The fit has no source that could drift. Add other groups.")
    return fit.design.coefficient(term)


def stated_bounds(fit: Fit) -> dict[str, float]:
    """Return the bounds that the fit's rule states, by coefficient."""
    evidence, stated = fit.fused.evidence, fit.fused.rule.bounds
    if stated is None:
        return {}
    return dict(zip(evidence.names, by_coefficient(evidence.model, stated)))


def seen_by_sources(fit: Fit) -> Array:
    """Mark the coefficients that some source can estimate."""
    evidence = fit.fused.evidence
    seen = [~unidentified(evidence, g) for g in range(1, len(evidence.labels))]
    return np.any(seen, 0)


def _drifting(fit: Fit, j: int, drift_in: str | None) -> list[int]:
    """Choose the coefficient or baseline that drifts: one that the sources bear on."""
    names, baseline = fit.design.names, list(fit.design.baseline)
    seen = seen_by_sources(fit)
    informed = [i for i in fit.fused.evidence.model.shared if seen[i]]
    if drift_in is None and (j in informed or not informed):
        return [j]
    if drift_in in (None, "baseline") and set(baseline) & set(informed):
        return baseline
    if drift_in is None:
        return informed[:1]
    chosen = fit.design.columns(drift_in, "drift_in")
    if not set(chosen) & set(informed):
        raise ValueError(
            f"No source both shares and can estimate {drift_in}, so its drift "
            "would change nothing. Choose drift_in from "
            f"{listing(names[i] for i in informed)}."
        )
    return [fit.design.coefficient(drift_in)]


def _baseline_shift(fit: Fit) -> tuple[Array, float]:
    """Return the move of 1 in every piece of the baseline, and the target's s.e. of it.

    That is the error of the target's log hazard for patients like the sources'.
    """
    model, information = fit.fused.evidence.model, fit.fused.information[0]
    along = model.contrasts(model.baseline).sum(0)
    shift, theta = model.working(along), fit.fused.solution.estimate
    sources = sum(rows.information(theta)[0] for rows in fit.fused.evidence.groups[1:])
    typical = sources @ shift / (shift @ sources @ shift)
    return along, np.sqrt(typical @ inverse(information[0]) @ typical)


def _direction(fit: Fit, j: int) -> tuple[Array, float]:
    """Return the move of 1 in a coefficient that the target sees least, and its s.e."""
    evidence = fit.fused.evidence
    model, name = evidence.model, fit.design.names[j]
    if unidentified(evidence)[j]:
        raise ValueError(
            f"The target {model.labels[0]!r} has no information on {name}, so there "
            "is no target-only estimate to compare with. Choose another term."
        )
    lever = model.basis[j] @ inverse(fit.fused.information[0, 0])
    covariance = model.basis @ lever
    with np.errstate(all="ignore"):
        scale = reference(evidence, 0, lever[None, None]).variance.item()
    scale = scale if 0 < scale < np.inf else fit.scale
    return covariance / covariance[j], np.sqrt(covariance[j] * scale)


def _has_valid_means(evidence: Evidence, truth: Array) -> bool:
    for rows, theta in zip(evidence.groups, truth[:, None], strict=True):
        too_large = rows.predictor(theta).max() > rows.family.most_eta
        if too_large or edges.invalid(rows, theta).any():
            return False
    return True


def _no_drift(fit: Fit) -> Array:
    """Give every group the fused shared coefficients, and fit a source's own to it."""
    evidence = fit.fused.evidence
    model, theta = evidence.model, fit.fused.solution.estimate
    thetas = np.tile(theta, (len(evidence.groups), 1))
    if model.n_own:
        own = np.eye(len(model.names))[None, :, : model.n_own]
        for g in range(1, len(thetas)):
            rows = evidence.corrected(g)[0]
            thetas[g] = solve([rows], theta, free=own).theta[0, 0]
    return thetas @ model.basis.T
