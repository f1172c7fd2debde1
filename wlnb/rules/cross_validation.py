"""Weights that best predict each of the target's observations from the rest."""

from dataclasses import dataclass

import numpy as np

from wlnb._solver import Array
from wlnb._solver.families import Family
from wlnb._solver.linalg import Curvature, times
from wlnb._solver.rows import Rows, pick
from wlnb.evidence import Evidence
from wlnb.rules._normal import tempered, whiten
from wlnb.rules._search import in_box
from wlnb.rules.base import Rule

_STARTS = np.linspace(0, 1, 9)
# Nearer than this to a leverage of 1, a row is fitted by itself alone.
_ALONE = 1e-10
# A weight of 0 is scored as its limit, in which a source still predicts such a row.
_FLOOR = 1e-7
# Replicates are scored in blocks of this many values, which bounds the memory.
_BLOCK = 2**17


@dataclass(frozen=True)
class CrossValidated(Rule):
    """Choose the weights that best predict the target's observations, left out in turn.

    The weights minimise, over all sources together, the deviance of each target
    observation under the fused fit without it. With ``trials``, one trial is left out
    at a time, and with ``cluster`` one whole unit. An observation that nothing else can
    predict, such as the only one of its level, is not scored.

    The idea is Wang and Zidek's (2005), but this rule does not claim to reproduce their
    estimates. It keeps each weight between 0 and 1, because unconstrained weights are
    unstable, and can do worse than the target alone even with a perfect source.

    No model is refitted for each row. For gaussian models the formula that replaces the
    refits is exact. For the others it is one step of Fisher scoring, and a separated
    group first gets the half-event correction (see `Evidence`). In targets of 30 rows
    its weights typically score within 0.02 of the least deviance that exact refits
    reach, as tests/benchmarks/cross_validation.py measures. It is least accurate with
    rows of high leverage, and with risks near 1 on the log link. The search descends
    from the best of nine starts, so among several valleys it can miss the lowest. With
    many sources and a small target the weights overfit.

    Examples
    --------
    >>> import wlnb
    >>> births = wlnb.datasets.birthweight()
    >>> fit = wlnb.fit("low ~ lwt", births, group="race", target="other",
    ...                family="binomial", rule=wlnb.CrossValidated())
    >>> fit.weights.round(2).to_dict()
    {'other': 1.0, 'black': 0.13, 'white': 0.85}
    """

    def __call__(self, evidence: Evidence) -> Array:
        """Return the sources' weights."""
        model, target = evidence.model, evidence.groups[0]
        if target.known_variance:
            raise ValueError(
                "CrossValidated leaves out the target's rows, and a published estimate "
                "has none. Use rule=wlnb.EmpiricalBayes()."
            )
        n = target.n if target.units is None else len(target.units)
        if n <= len(model.names) and not target.family.of_trials:
            raise ValueError(
                "CrossValidated leaves out one of the target's rows or units at a "
                f"time, so it needs more rows than the {len(model.names)} "
                f"coefficient(s), and {evidence.labels[0]!r} has {n}. Give the data "
                "unsummed, or use rule=wlnb.EmpiricalBayes()."
            )
        return tempered(evidence, _LeaveOneOut(evidence).minimise())


class _LeaveOneOut:
    """The leave-one-out loss, with each group's likelihood expanded about its peak."""

    def __init__(self, evidence: Evidence) -> None:
        model, (target, peak) = evidence.model, evidence.corrected(0)
        family, k, p = target.family, model.n_own, len(model.names)
        self.family, self.free = family, model.unheld
        # A source acts only through its curvature and its pull on the shared terms.
        theta, shared, *_ = evidence.quadratics
        self.hessian = np.zeros((*theta.shape[:2], p, p))
        self.hessian[..., k:, k:] = shared
        self.hessian[:, 0] = target.information(peak)
        self.pull = times(self.hessian[:, 1:, :, k:], theta[:, 1:] - theta[:, :1])

        self.rows = rows = single_observations(target)
        self.eta = rows.predictor(np.broadcast_to(peak, (len(theta), p)))
        if family.edge:  # Rows that a resample leaves out may have no valid mean.
            self.eta = np.where(rows.multiplier > 0, self.eta, family.edge.sign)
        # What goes when one copy of a row is left out.
        each = rows.multiplier / np.where(rows.present, rows.present, 1)
        score, curvature = family.fisher(self.eta, rows.y)
        self.score = each * score
        self.curvature = np.broadcast_to(each * curvature, self.eta.shape)

        own = _covariance(self.hessian[:, 0])
        widest = self.hessian[:, 0] if model.hold else self.hessian.sum(1)
        scored = self._predictable(widest)
        self.counts = rows.multiplier * scored
        if model.hold:  # Held terms follow the target's own fit, less the unit.
            every = np.arange(len(theta))
            lever = self._levers(self.hessian[:, 0], None, every)
            self.own_move = -self._by_unit(lever * self.score[:, None])

        # Below `unit`, a weight hardly moves the fit. Above it, its log matters.
        shift = np.sqrt(np.vecdot(self.pull @ own, self.pull).clip(0))
        strength = np.einsum("bij,bgij->bg", own, self.hessian[:, 1:])
        strength += shift / np.sqrt(evidence.scale[:, None])
        self.unit = 1 / (1 + strength * np.sqrt(strength.shape[1]))

    def minimise(self) -> Array:
        """Return the best weights, searching in log(1 + weight / unit)."""

        def objective(x: Array, at: Array) -> tuple[Array, Array]:
            unit = self.unit[at]
            weights = unit * (np.expm1(x) + _FLOOR)
            size = max(1, _BLOCK // self.rows.x[0].size)
            blocks = [slice(b, b + size) for b in range(0, len(at), size)]
            parts = [self(weights[block], at[block]) for block in blocks]
            value, gradient = map(np.concatenate, zip(*parts, strict=True))
            return value, gradient * unit * np.exp(x)

        high, every = np.log1p(1 / self.unit), np.arange(len(self.unit))
        values = np.array([objective(t * high, every)[0] for t in _STARTS])
        x = in_box(objective, _STARTS[values.argmin(0), None] * high, high)
        return np.where(x > high - 1e-12, 1, self.unit * np.expm1(x).clip(0))

    def __call__(self, weights: Array, at: Array) -> tuple[Array, Array]:
        """Return the loss of some replicates, and its gradient in their weights."""
        x, y = pick(self.rows.x, at), pick(self.rows.y, at)
        hessian, pull, counts = self.hessian[at], self.pull[at], self.counts[at]
        score, curvature = self.score[at], self.curvature[at]
        total = hessian[:, 0] + np.einsum("bg,bgij->bij", weights, hessian[:, 1:])
        covariance = _covariance(total, self.free)
        force = np.einsum("bg,bgi->bi", weights, pull)
        move = covariance @ force[..., None]
        if self.free is not None:
            held = self.own_move[at]
            move = move + held - covariance @ total @ held
        # One Newton step takes each unit out of the fit.
        lever = self._levers(total, self.free, at)
        lost = score - curvature * (move * x).sum(1)
        move = move - self._by_unit(lever * lost[:, None])

        loss, slope = _loss(self.family, self.eta[at], (move * x).sum(1), y)
        lever *= (counts * slope)[:, None]
        gradient = times(pull, lever.sum(-1))
        gradient -= np.einsum("bgij,bij->bg", hessian[:, 1:], lever @ move.mT)
        return np.vecdot(counts, loss), gradient

    def _by_unit(self, values: Array) -> Array:
        """Give each row the sum over its unit."""
        return self.rows.by_row(self.rows.by_unit(values))

    def _without_each_unit(self, hessian: Array, at: Array) -> Array:
        """Return a Hessian less each unit's part of it, shaped (B, U, p, p)."""
        x = pick(self.rows.x, at)
        outer = x[:, :, None] * (x * self.curvature[at, None])[:, None]
        return hessian[:, None] - np.moveaxis(self.rows.by_unit(outer), -1, 1)

    def _levers(self, hessian: Array, free: Array | None, at: Array) -> Array:
        """Return each row's x, times the covariance of the fit without its unit."""
        x, counts = pick(self.rows.x, at), self.counts[at]
        if self.rows.units is None:  # Sherman and Morrison's formula.
            lever = _covariance(hessian, free) @ x
            rest = 1 - self.curvature[at] * (lever * x).sum(1)
            return lever / np.where(counts, rest, np.inf)[:, None]
        rest = self._without_each_unit(hessian, at)
        each = _covariance(rest.reshape(-1, *hessian.shape[1:]), free)
        each = self.rows.by_row(np.moveaxis(each.reshape(rest.shape), 1, -1))
        return (each * x[:, None]).sum(2) * (counts > 0)[:, None]

    def _predictable(self, hessian: Array) -> Array:
        """Mark the rows whose unit is not the only one to fix some direction."""
        rows, covariance = self.rows, _covariance(hessian)
        if rows.units is None:
            return 1 - self.curvature * rows.spread(covariance) > _ALONE
        rest = self._without_each_unit(hessian, np.arange(len(hessian)))
        root = whiten(hessian)[0][:, None]
        kept = (np.linalg.eigvalsh(np.nan_to_num(root.mT @ rest @ root)) > _ALONE).sum(
            -1
        )
        return rows.by_row(kept == root.any(-2).sum(-1))


def _covariance(hessian: Array, free: Array | None = None) -> Array:
    ones = np.ones((len(hessian), 1))
    return np.ascontiguousarray(Curvature(hessian[:, None], ones, free=free).covariance)


def _loss(family: Family, eta: Array, move: Array, y: Array) -> tuple[Array, Array]:
    """Return the loss at ``eta + move`` and its slope, as a parabola near an edge."""
    if not family.edge:
        return family.loss(eta + move, y), -family.derivatives(eta + move, y)[0]
    beyond = eta * np.minimum(move / eta + 0.9, 0)
    safe = eta + move - beyond
    score, curvature = family.derivatives(safe, y)
    bend = curvature * beyond
    return family.loss(safe, y) + (bend / 2 - score) * beyond, bend - score


def single_observations(rows: Rows) -> Rows:
    """Split each row that stands for unequal responses into its low and high ones."""
    if rows.units is not None:
        return rows
    counts = rows.multiplier if rows.weight is None else rows.multiplier / rows.weight
    counts, y = np.broadcast_arrays(counts, rows.y)
    if rows.family.of_trials and (rows.trials is not None or (y % 1).any()):
        zeros = np.zeros((1, rows.n))
        responses, parts = [zeros, zeros + 1], [counts * (1 - y), counts * y]
    elif rows.within is not None:
        # Any responses with the right mean and spread give a gaussian the same loss.
        gap = np.sqrt(rows.within.clip(0) / (counts * (counts - 1)).clip(1))
        low = y - gap if rows.family.quadratic else np.maximum(y - gap, 1e-12 * y)
        responses = [low, y + gap * (counts - 1).clip(0)]
        parts = [(counts - 1).clip(0), counts.clip(0, 1)]
    else:
        return rows
    offset, weight = (
        None if each is None else np.tile(each, 2)
        for each in (rows.offset, rows.weight)
    )
    x, y, copies = np.tile(rows.x, 2), np.hstack(responses), np.hstack(parts)
    return Rows(rows.family, x, y, offset, weight=weight, copies=copies)
