"""Ways to make new data for one group of a fit, as noisy as its own.

Each public function chooses the way that suits the group, and returns a function that
makes a stack of replicates from a generator and their number.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from wlnb._solver import Array
from wlnb._solver.families import GAUSSIAN
from wlnb._solver.problem import Solution
from wlnb._solver.rows import Rows
from wlnb.dispersion import LEAST_FREEDOM, pearson
from wlnb.evidence import Evidence
from wlnb.model import Model
from wlnb.variance import reference

Generator = np.random.Generator
Draw = Callable[[Generator, int], Rows]
DrawAbout = Callable[[Array, Generator, int], Rows]

# Fewer signs than this cannot give a p-value as small as 0.05.
_FEWEST_RESIDUALS = 6


def unchanged(evidence: Evidence, g: int) -> Draw:
    """Give every replicate a group's own data."""
    given = evidence.given[g]
    rows, same = _distinct(given)
    if rows.n < len(same):
        rows = _merged(rows, same[None], given.y, rows.y)
    return partial(_constant, rows)


def resampled(evidence: Evidence, g: int) -> Draw:
    """Resample a group's units or, if it is a table, redraw its counts."""
    rows = evidence.given[g]
    if not is_table(evidence.model, rows):
        return partial(_resample_units, *_distinct(rows, rows.y))
    return partial(_redraw_table, rows, rows.y, _dispersion(evidence, g))


def under_null(evidence: Evidence, null: Solution, tested: Array) -> Draw:
    """Draw the target about its fit under the null, for a test of some contrasts."""
    model, rows = evidence.model, evidence.given[0]
    scale, freedom = evidence.scale[0], np.inf
    if not _family_can_draw(evidence, 0):
        residuals = _residuals(evidence, 0, null.estimate, null.rank)
        if residuals is None and model.scale is None:
            raise ValueError(
                f"The target has {evidence.n_units[0, 0]:.0f} independent units, too "
                "few to resample their residuals. Use the p-values of fit.tidy()."
            )
        return partial(_perturb, rows, residuals, scale, _signs, null.estimate)

    if not model.one_scale:
        scale = pearson(rows, null)[0]
    elif model.scale is None:  # Counts get the dispersion that their interval has.
        with np.errstate(all="ignore"):
            levers = model.forms(tested) @ evidence.finite_fit(0).covariance
            found = reference(evidence, 0, levers)
        scale, freedom = found.scale.mean(), found.freedom.min()
    if rows.trials is not None or is_table(model, rows):
        mean = rows.family.mean(rows.predictor(null.estimate))
        draw = partial(_redraw_table, rows, mean)
    else:
        rows, same = _distinct(rows)
        mean = rows.family.mean(rows.predictor(null.estimate))
        draw = partial(_redraw_rows, rows, same, mean)
    return partial(_with_dispersion, draw, scale, freedom)


def about_truth(evidence: Evidence, g: int) -> DrawAbout:
    """Keep a group's design, and draw its responses about any coefficients."""
    rows = evidence.given[g]
    if _family_can_draw(evidence, g):
        return partial(_redraw_responses, rows, _dispersion(evidence, g))
    model, (theta, _, rank) = evidence.model, evidence.finite_fit(g)
    if model.baseline and not model.clustered:
        first_piece = np.linalg.inv(model.basis)[:, model.baseline[0]] @ rows.x[0] > 0.5
        return partial(_redraw_events, rows, theta, first_piece)
    residuals = _residuals(evidence, g, theta, rank)
    scale = evidence.scales[0, g]
    return partial(_perturb, rows, residuals, scale, Generator.standard_normal)


def is_table(model: Model, rows: Rows) -> bool:
    """Whether rows are cells, which cannot stand for a population of rows."""
    if rows.known_variance:
        return True
    if not rows.family.counts or rows.binary or rows.units is not None:
        return False
    if rows.trials is not None and model.scale == 1:
        return True
    spare = 1 if rows.offset is None and rows.trials is None else LEAST_FREEDOM
    return rows.n < len(model.names) + spare


def _family_can_draw(evidence: Evidence, g: int) -> bool:
    """Whether the family's own sampler can match what the intervals allow for."""
    model, rows = evidence.model, evidence.groups[g]
    if rows.known_variance:
        return True
    if rows.units is not None:
        return False
    if model.scale is not None:
        return not rows.binary or model.scale == 1
    if rows.weight is not None:
        return is_table(model, rows) or rows.binary
    return rows.family.counts or evidence.freedom[0, g] < LEAST_FREEDOM


def _dispersion(evidence: Evidence, g: int) -> float:
    """Return the dispersion with which to redraw a group."""
    rows = evidence.groups[g]
    if rows.known_variance:
        return 1.0
    if evidence.model.scale is None and rows.family.counts:
        return np.fmax(evidence.dispersion(g)[0], 1)
    return evidence.scales[0, g]


def _distinct(rows: Rows, *columns: Array) -> tuple[Rows, Array]:
    """Keep one of each set of rows that are alike in covariates and `columns`.

    Returns those rows, and which of them each unit is. A resample only counts how often
    each is drawn, so a trial with two arms costs the same however many patients it has.
    """
    if rows.units is not None or not rows.plain:
        return rows, np.arange(rows.unit_copies.size)
    offset = [] if rows.offset is None else [rows.offset]
    table = np.vstack([rows.x[0], *offset, *columns]).T
    # Each row's bytes are its label. Labels are numbered as they first appear.
    same = pd.factorize(np.array([row.tobytes() for row in table], object))[0]
    first = np.unique(same, return_index=True)[1]
    x, y = rows.x.take(first, -1), rows.y[:, first]
    return Rows(rows.family, x, y, offset[0][first] if offset else None), same


def _tally(picks: Array, n: int, *values: Array) -> list[Array]:
    """Count the picks of each of `n` rows in each replicate, and sum any values."""
    places = (picks + n * np.arange(len(picks))[:, None]).ravel()
    summed = (None, *map(np.ravel, values))
    totals = (np.bincount(places, each, len(picks) * n) for each in summed)
    return [each.reshape(-1, n).astype(float, copy=False) for each in totals]


def _merged(rows: Rows, picks: Array, responses: Array, centre: Array) -> Rows:
    """Give each row the `responses` (B, m) of its picks, which lie about `centre`.

    Their mean and their spread carry all that the fit needs, so every replicate can
    share one design matrix.
    """
    # The spread of responses of 0 and 1 follows from their mean.
    squares = [] if rows.binary else [(responses - centre[0, picks]) ** 2]
    copies, total, *squares = _tally(picks, rows.n, responses, *squares)
    absent = copies == 0
    y = (total + absent * centre) / (copies + absent)
    within = squares[0] - copies * (y - centre) ** 2 if squares else total * (1 - y)
    return replace(rows, y=y, copies=copies, within=within)


def _pick(same: Array, rng: Generator, size: int) -> Array:
    """Draw units with replacement, and say which distinct row each one is."""
    picks = rng.integers(len(same), size=(size, len(same)))
    return picks if same[-1] == len(same) - 1 else same.take(picks)


def _constant(rows: Rows, rng: Generator, size: int) -> Rows:
    return rows


def _resample_units(rows: Rows, same: Array, rng: Generator, size: int) -> Rows:
    (copies,) = _tally(_pick(same, rng, size), rows.unit_copies.size)
    return replace(rows, copies=rows.by_row(copies))


def _redraw_responses(
    rows: Rows, scale: float, theta: Array, rng: Generator, size: int
) -> Rows:
    mean = np.broadcast_to(rows.family.mean(rows.predictor(theta)), (size, rows.n))
    return replace(rows, y=rows.family.sample(rng, mean, scale, rows.trials))


def _redraw_events(
    rows: Rows, own: Array, first_piece: Array, theta: Array, rng: Generator, size: int
) -> Rows:
    """Draw survival data as Poisson counts, on the time at risk that `theta` leaves.

    Each moment at risk is weighted by the chance of surviving to it under `theta`,
    over that chance under the group's `own` estimate.
    """
    extra = (np.exp(rows.predictor(theta)) - np.exp(rows.predictor(own)))[0]
    before = extra.cumsum() - extra
    before -= before[first_piece][first_piece.cumsum() - 1]  # Restart at each patient.
    offset = rows.offset - before + np.log(special.exprel(-extra))
    return _redraw_responses(replace(rows, offset=offset), 1.0, theta, rng, size)


def _redraw_table(
    rows: Rows, mean: Array, scale: Array | float, rng: Generator, size: int
) -> Rows:
    """Deal any trials out among the rows afresh, and draw their outcomes."""
    trials = rows.trials
    if rows.family.of_trials and trials is not None:
        total = trials.sum()
        trials = rng.multinomial(round(total), trials[0] / total, size).astype(float)
    y = rows.family.sample(rng, np.broadcast_to(mean, (size, rows.n)), scale, trials)
    return replace(rows, y=y, trials=trials)


def _with_dispersion(
    draw: Callable[[Any, Generator, int], Rows],
    scale: float,
    freedom: float,
    rng: Generator,
    size: int,
) -> Rows:
    """Vary an estimated dispersion between replicates, which gives a t's tails."""
    if freedom == np.inf:
        return draw(scale, rng, size)
    chi_square = rng.chisquare(freedom, (size, 1)).clip(1e-6)
    return draw(scale * freedom / chi_square, rng, size)


def _redraw_rows(
    rows: Rows, same: Array, mean: Array, scale: Any, rng: Generator, size: int
) -> Rows:
    """Resample the rows. One that is picked twice gets two responses about `mean`."""
    picks = _pick(same, rng, size)
    drawn = rows.family.sample(rng, mean[0].take(picks), scale, None)
    return _merged(rows, picks, drawn, mean)


def _residuals(evidence: Evidence, g: int, theta: Array, rank: Array) -> Array | None:
    """Return a group's Pearson residuals, unless they are too few or not wanted."""
    rows, n = evidence.given[g], evidence.n_units[0, g]
    if evidence.model.scale is not None or n - rank[0] < _FEWEST_RESIDUALS:
        return None
    score, information = rows.family.fisher(rows.predictor(theta), rows.y)
    # Fitting leaves residuals smaller than the errors that they stand for.
    return score / np.sqrt(information) * np.sqrt(n / (n - rank[0]))


def _signs(rng: Generator, shape: tuple[int, int]) -> Array:
    return rng.choice([-1.0, 1.0], shape)


def _perturb(
    rows: Rows,
    residuals: Array | None,
    scale: float,
    multipliers: Callable[[Generator, tuple[int, int]], Array],
    theta: Array,
    rng: Generator,
    size: int,
) -> Rows:
    """Draw from the normal approximation to a group about `theta`.

    The result is the weighted regression that one step of Fisher scoring would solve.
    All of a unit's residuals get one multiplier, which keeps their correlation.
    """
    eta, trials = rows.predictor(theta), 1 if rows.trials is None else rows.trials
    information = np.broadcast_to(rows.family.information(eta), eta.shape).clip(1e-300)
    if residuals is None:
        noise = np.sqrt(scale / trials) * rng.standard_normal((size, rows.n))
    else:
        noise = residuals * rows.by_row(multipliers(rng, (size, rows.unit_copies.size)))
    return replace(
        rows,
        family=GAUSSIAN,
        y=eta + noise / np.sqrt(information),
        trials=trials * information,
        row_sizes=rows.multiplier[0] if rows.row_sizes is None else rows.row_sizes,
    )
