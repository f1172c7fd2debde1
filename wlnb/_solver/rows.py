"""The rows of one group across a stack of replicates, and sums over them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from wlnb._solver import Array
from wlnb._solver.families import IMPOSSIBLE, Family

ALL = slice(None)
# Sums run over tiles of this many bytes, so that their temporaries stay in cache.
_TILE = 400_000
_TALLEST_TILE = 40
# Up to this many rows, the time for one replicate is nearly all Python's overhead.
_SMALL = 256
_SMALL_STACK = 40_000  # The same for rows times replicates.
_MOST_PRODUCTS = 2**24


def pick(array: Array, replicates: Any) -> Array:
    """Index the replicates of an array, unless one entry stands for them all."""
    return array if len(array) == 1 else array[replicates]


@cache
def _pairs(p: int) -> tuple[Array, Array, Array]:
    """Return the pairs i <= j, and each matrix entry's place among them."""
    i, j = np.triu_indices(p)
    place = np.empty((p, p), int)
    place[i, j] = place[j, i] = np.arange(len(i))
    return i, j, place


def _gram(x: Array, weights: Array) -> Array:
    """Return the upper triangle of x diag(weights) x', for a stack of x."""
    p = x.shape[1]
    if len(x) == 1 or p > 8:
        return ((x * weights[:, None]) @ x.mT)[:, *_pairs(p)[:2]]
    # Many thin matrices: dot products beat a matrix product's set-up cost.
    parts = [np.vecdot(x[:, i:], (x[:, i] * weights)[:, None]) for i in range(p)]
    return np.concatenate(parts, 1)


@dataclass(frozen=True)
class Rows:
    """One group's data. A leading axis of length 1 is shared by all replicates.

    A group brings its own family, so it need not be of the same kind as the others. A
    published estimate is one gaussian row, whose `trials` are its precision.

    Attributes
    ----------
    family : Family
    x : (1 or B, p, n) array
        Covariates in working coordinates.
    y : (1 or B, n) array
        Responses; the mean response where a row stands for several.
    offset : (n,) or (B, n) array, optional
        Added to the linear predictor.
    trials : (1 or B, n) array, optional
        How many observations each response is the mean of.
    weight : (1 or B, n) array, optional
        A factor on each row's log-likelihood, which says nothing of its variance.
    copies : (1 or B, n) array, optional
        How many times each row is in a resample.
    within : (B, n) array, optional
        The sum of squares about `y`, where the copies have responses of their own.
    units : (U,) array of int, optional
        The first row of each independent unit. By default every row is a unit.
    row_sizes : (n,) array, optional
        What each row adds to the group's size; by default, its trials times its weight.
    known_variance : bool
        Whether the variance of `y` is known to be one over `trials`.
    """

    family: Family
    x: Array
    y: Array
    offset: Array | None = None
    trials: Array | None = None
    weight: Array | None = None
    copies: Array | None = None
    within: Array | None = None
    units: Array | None = None
    row_sizes: Array | None = None
    known_variance: bool = False
    # What depends on x alone, shared with every copy that keeps the same x.
    _of_x: dict[str, Array] = field(default_factory=dict, repr=False)

    @property
    def n(self) -> int:
        """The number of rows."""
        return self.x.shape[-1]

    @cached_property
    def n_reps(self) -> int:
        """The number of replicates, or 1 if they all share these data."""
        return max(len(self.x), len(self.y), len(self.multiplier))

    @property
    def small(self) -> bool:
        """Whether the group is quicker to handle as some replicates of a stack."""
        return self.n <= _SMALL and self.n_reps * self.n <= _SMALL_STACK

    @property
    def plain(self) -> bool:
        """Whether each row is one observation, counted once."""
        return self.trials is None and self.weight is None and self.copies is None

    @property
    def binary(self) -> bool:
        """Whether each row is a single event or non-event."""
        return self.family.of_trials and self.trials is None

    @property
    def bernoulli(self) -> bool:
        """Whether they are independent and unweighted too, which fixes the variance."""
        return self.binary and self.weight is None and self.units is None

    @cached_property
    def multiplier(self) -> Array:
        """What multiplies each row's loss: its trials, weight and copies together."""
        factors = [f for f in (self.trials, self.weight, self.copies) if f is not None]
        return reduce(np.multiply, factors) if factors else np.ones((1, self.n))

    @property
    def size(self) -> Array:
        """The number of observations or, where rows make up units, of units."""
        if self.row_sizes is None:
            return self.multiplier.sum(1)
        return (self.present * self.row_sizes).sum(1)

    @property
    def present(self) -> Array:
        """How many times each row is among the data (1 or B, n)."""
        return (self.multiplier > 0) * 1.0 if self.copies is None else self.copies

    @property
    def unit_copies(self) -> Array:
        """How many times each independent unit is among the data (1 or B, U)."""
        return self.present if self.units is None else self.present[:, self.units]

    def by_unit(self, values: Array) -> Array:
        """Sum values (..., n) within units."""
        return values if self.units is None else np.add.reduceat(values, self.units, -1)

    def by_row(self, values: Array) -> Array:
        """Give each row the value (..., U) of its unit."""
        if self.units is None:
            return values
        return values.repeat(np.diff(self.units, append=self.n), -1)

    @property
    def extent(self) -> Array:
        """The largest size of each covariate, shaped (1 or B, p)."""
        if "extent" not in self._of_x:
            self._of_x["extent"] = np.maximum(self.x.max(-1), -self.x.min(-1))
        return self._of_x["extent"]

    def take(self, replicates: Any) -> "Rows":
        """Return the same rows for some of the replicates."""
        if self.n_reps == 1 or replicates is ALL:
            return self
        taken: dict[str, Any] = {
            name: values[replicates]
            for name in ("y", "offset", "trials", "weight", "copies", "within")
            if np.ndim(values := getattr(self, name)) == 2 and len(values) > 1
        }
        if len(self.x) > 1:  # Each covariate stays in one piece, as it was drawn.
            taken["x"] = self.x.swapaxes(0, 1).take(replicates, 1).swapaxes(0, 1)
            taken["_of_x"] = {"extent": self.extent[replicates]}
        return replace(self, **taken)

    def weighted(self, multiplier: Array) -> "Rows":
        """Return the same rows with another `multiplier`."""
        weight = np.asarray(multiplier, float)
        return replace(self, trials=None, weight=weight, copies=None)

    @cached_property
    def rough(self) -> "Rows":
        """The same rows in single precision, for steps that need few digits."""
        x, y = self.x.astype(np.float32), self.y.astype(np.float32)
        offset = None if self.offset is None else self.offset.astype(np.float32)
        weight = None if self.plain else self.multiplier.astype(np.float32)
        return Rows(self.family, x, y, offset, weight=weight)

    def product(self, theta: Array, reps: slice = ALL, rows: slice = ALL) -> Array:
        """Return x times `theta`, shaped (B, n)."""
        theta = np.ascontiguousarray(pick(theta, reps), self.x.dtype)
        if len(self.x) == 1:
            return np.dot(theta, self.x[0, :, rows])
        return (theta[:, None] @ self.x[reps, :, rows])[:, 0]

    def sums(self, values: Array, reps: slice = ALL, rows: slice = ALL) -> Array:
        """Return the sum of x times `values` over the rows, shaped (B, p)."""
        if len(self.x) == 1:
            return np.dot(values, self.x[0, :, rows].T)
        return np.vecdot(self.x[reps, :, rows], values[:, None])

    def predictor(self, theta: Array, reps: slice = ALL, rows: slice = ALL) -> Array:
        """Return the linear predictor, shaped (B, n)."""
        eta = self.product(theta, reps, rows)
        if self.offset is not None:
            eta += pick(np.atleast_2d(self.offset), reps)[:, rows]
        return eta

    def tiles(self, n_reps: int) -> Iterator[tuple[slice, slice]]:
        """Yield slices of replicates and of rows that cover the stack."""
        # Replicates that share x gain from a tall tile, which reads it once for many.
        sharing = min(n_reps, _TALLEST_TILE) if len(self.x) == 1 else 1
        size = _TILE // self.x.itemsize
        width = math.ceil(self.n / math.ceil(self.n * sharing / size))
        height = size // width
        for row in range(0, self.n, width):
            for rep in range(0, n_reps, height):
                yield slice(rep, rep + height), slice(row, row + width)

    def total(self, term: Callable[[Array, Array], Array], theta: Array) -> Array:
        """Sum ``term(eta, y)``, times the multiplier, over each replicate's rows."""
        total = np.zeros(max(len(theta), self.n_reps))
        for reps, rows in self.tiles(len(total)):
            eta = self.predictor(theta, reps, rows)
            values = term(eta, pick(self.y, reps)[:, rows])
            total[reps] += np.vecdot(values, pick(self.multiplier, reps)[:, rows])
        return total

    def loss(self, theta: Array) -> Array:
        """Return half the deviance; infinite where some row has no valid mean."""
        loss = self.total(self.family.loss, theta)
        return np.where(loss > math.sqrt(IMPOSSIBLE), np.inf, loss)

    def moments(self, theta: Array, expected: bool = False) -> tuple[Array, Array]:
        """Return the score (B, p), and the observed or expected curvature (B, p, p)."""
        n_reps, p = max(len(theta), self.n_reps), self.x.shape[1]
        if n_reps > 1 and (theta == theta[0]).all():  # As at a bootstrap's start.
            theta = theta[:1]
        kernel = self.family.fisher if expected else self.family.derivatives
        gradient, packed = np.zeros((n_reps, p)), np.zeros((n_reps, p * (p + 1) // 2))
        for reps, rows in self.tiles(n_reps):
            eta = self.predictor(theta, reps, rows)
            score, curvature = kernel(eta, pick(self.y, reps)[:, rows])
            if not self.plain:
                multiplier = pick(self.multiplier, reps)[:, rows]
                score, curvature = score * multiplier, curvature * multiplier
            elif isinstance(curvature, float):
                curvature = np.full((1, eta.shape[1]), curvature)
            gradient[reps] += self.sums(score, reps, rows)
            packed[reps] += self._outer(curvature, reps, rows, n_reps)
        return gradient, packed.T[_pairs(p)[2]].T

    def fisher(self, theta: Array) -> tuple[Array, Array, Array]:
        """Return each row's predictor, score and expected curvature (B, n)."""
        eta = self.predictor(theta)
        score, curvature = self.family.fisher(eta, self.y)
        if self.plain and np.ndim(curvature):
            return eta, score, curvature
        return eta, score * self.multiplier, curvature * self.multiplier

    def x_by_unit(self, values: Array) -> Array:
        """Sum x times `values` (B, n) within units, to give (B, p, U)."""
        return np.stack([self.by_unit(x * values) for x in self.x.swapaxes(0, 1)], 1)

    def information(self, theta: Array) -> Array:
        """Return the expected curvature (B, p, p)."""
        return self.moments(theta, expected=True)[1]

    def gram(self, weights: Array) -> Array:
        """Return the sum of each row's outer product times its weight (B, p, p)."""
        n_reps, p = max(len(weights), len(self.x)), self.x.shape[1]
        packed = np.zeros((n_reps, p * (p + 1) // 2))
        for reps, rows in self.tiles(n_reps):
            part = pick(weights, reps)[:, rows].astype(float, copy=False)
            packed[reps] += self._outer(part, reps, rows, n_reps)
        return packed.T[_pairs(p)[2]].T

    def spread(self, covariance: Array) -> Array:
        """Return x' covariance x for each row: the variance of its predictor."""
        if (products := self._products(len(covariance))) is not None:
            i, j, _ = _pairs(self.x.shape[1])
            return covariance[:, i, j] * np.where(i == j, 1, 2) @ products.T
        out = np.empty((len(covariance), self.n))
        for reps, rows in self.tiles(len(out)):
            x = pick(self.x, reps)[..., rows]
            out[reps, rows] = np.einsum("bpn,bpn->bn", covariance[reps] @ x, x)
        return out

    def _outer(self, weights: Array, reps: slice, rows: slice, n_reps: int) -> Array:
        """Return the upper triangle of a weighted sum of one tile's outer products."""
        if (products := self._products(n_reps)) is None:
            return _gram(pick(self.x, reps)[:, :, rows], weights)
        return np.dot(weights, products[rows])

    def _products(self, n_reps: int) -> Array | None:
        """Return the upper triangle of each row's outer product, if it pays to keep.

        With it, the sums of all the replicates that share x are one matrix product.
        """
        i, j, _ = _pairs(self.x.shape[1])
        if n_reps == 1 or len(self.x) > 1 or len(i) * self.n > _MOST_PRODUCTS:
            return None
        if "products" not in self._of_x:
            self._of_x["products"] = (self.x[0, i] * self.x[0, j]).T.copy()
        return self._of_x["products"]
