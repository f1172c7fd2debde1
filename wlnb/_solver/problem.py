"""What the solver is asked, and what it answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wlnb._solver import Array
from wlnb._solver.linalg import Curvature
from wlnb._solver.padding import as_replicates
from wlnb._solver.rows import Rows, pick

# Stacking groups pays once they outnumber the replicates by this factor.
_MANY = 8


@dataclass(frozen=True)
class Problem:
    """A weighted sum of the groups' log-likelihoods, in every replicate.

    Attributes
    ----------
    groups : sequence of Rows
    weights : (B, G) array
        The first column is 1.
    n_own : int
        Each group has its own copy of this many leading coefficients.
    free : (1 or B, p, q) array, optional
        The only directions in which the first group's coefficients may move.
    """

    groups: Sequence[Rows]
    weights: Array
    n_own: int = 0
    free: Array | None = None

    @cached_property
    def has_edge(self) -> bool:
        """Whether some coefficients would give some rows no valid mean."""
        return any(rows.family.edge for rows in self.groups)

    def take(self, replicates: Array) -> "Problem":
        """Return the same problem for some of the replicates."""
        taken = Problem(
            [rows.take(replicates) for rows in self.groups],
            self.weights[replicates],
            self.n_own,
            None if self.free is None else pick(self.free, replicates),
        )
        if self._small_groups[0]:  # They are the same in every replicate.
            vars(taken)["_small_groups"] = self._small_groups
        return taken

    def unweighted(self) -> "Problem":
        """Return the same problem with every positive weight raised to 1."""
        return replace(self, weights=(self.weights > 0).astype(float))

    @cached_property
    def _small_groups(self) -> tuple[list[int], Rows | None]:
        """Many small groups of one family, as the replicates of one stack."""
        family = self.groups[-1].family
        fixed = ((g, rows) for g, rows in enumerate(self.groups) if rows.n_reps == 1)
        small = [g for g, rows in fixed if rows.small and rows.family is family]
        if len(small) < _MANY * len(self.weights):
            return [], None
        return small, as_replicates([self.groups[g] for g in small])

    def stacks(self) -> Iterator[tuple[Any, Rows]]:
        """Yield stacks that cover a (B, G) array, each with its place in that array."""
        small, stacked = self._small_groups
        if stacked is not None:
            yield from (((b, small), stacked) for b in range(len(self.weights)))
        counts = np.array(self.weights.any(0))
        counts[small] = False
        for g in np.flatnonzero(counts).tolist():
            yield (slice(None), g), self.groups[g]

    def loss(self, theta: Array) -> Array:
        """Return the weighted sum of the groups' losses."""
        losses = np.zeros(self.weights.shape)
        for place, rows in self.stacks():
            losses[place] = rows.loss(theta[place])
        return np.vecdot(self.weights, np.where(self.weights > 0, losses, 0))

    def moments(self, theta: Array, expected: bool = False) -> tuple[Array, Array]:
        """Return each group's unweighted score and curvature; zero at a weight of 0."""
        gradient = np.empty(theta.shape, order="F")
        hessian = np.empty((*theta.shape, theta.shape[-1]), order="F")
        for place, rows in self.stacks():
            gradient[place], hessian[place] = rows.moments(theta[place], expected)
        if not self.weights.all():
            gradient[self.weights == 0], hessian[self.weights == 0] = 0, 0
        return gradient, hessian

    def curvature(self, hessian: Array) -> Curvature:
        """Combine the groups' curvatures (B, G, p, p)."""
        return Curvature(hessian, self.weights, self.n_own, self.free)

    def newton_step(self, theta: Array) -> Array:
        """Return the end of one full step, which is the maximum for a parabola."""
        gradient, hessian = self.moments(theta)
        return theta + self.curvature(hessian).step(gradient)

    def slope(self, gradient: Array, step: Array) -> Array:
        """Return the rise in weighted log-likelihood that a step seems to promise."""
        return np.einsum("bg,bgp,bgp->b", self.weights, gradient, step)

    def largest(self, by_group: ArrayLike) -> Array:
        """Return the largest of each replicate's values, over groups that count."""
        return np.where(self.weights.T > 0, by_group, 0).max(0)


@dataclass(frozen=True)
class Solution:
    """The outcome for each replicate.

    Attributes
    ----------
    theta : (B, G, p) array
        Each group's coefficients, equal across groups where they are shared.
    hessian : (B, G, p, p) array
        Unweighted curvatures just before the last step: good enough for a start.
    converged : (B,) array of bool
    separated : (B,) array of bool
        The supremum is reached only at infinity; `theta` is far along the way.
    null : (B, p, q) array
        Directions in which the data fix no finite value, padded with zeros.
    negligible : (B,) array
        A loss too small for the solver to resolve. A row with less is fitted exactly.
    """

    theta: Array
    hessian: Array
    converged: Array
    separated: Array
    null: Array
    negligible: Array

    @classmethod
    def unfinished(cls, theta: Array, n_free: int) -> "Solution":
        """Return a solution at `theta`, for the solver to fill in."""
        n_reps, _, p = theta.shape
        return cls(
            theta.copy("F"),
            np.zeros((*theta.shape, p), order="F"),
            np.zeros(n_reps, bool),
            np.zeros(n_reps, bool),
            np.zeros((n_reps, p, n_free), order="F"),
            np.zeros(n_reps),
        )

    @classmethod
    def joined(cls, parts: Sequence["Solution"]) -> "Solution":
        """Return several solutions as the replicates of one."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))

    @property
    def estimate(self) -> Array:
        """The first group's coefficients (B, p): the ones that were wanted."""
        return self.theta[:, 0]

    @property
    def rank(self) -> Array:
        """How many of the free directions have a finite estimate."""
        return (~self.null.any(1)).sum(-1)

    def among(self, n_reps: int, n_groups: int) -> "Solution":
        """Return one group's fit as the weighted fit in which no other counts."""
        own = (np.resize(a, (n_reps, *a.shape[1:])) for a in vars(self).values())
        theta, hessian, *rest = own
        first = np.arange(n_groups)[:, None, None] == 0
        return Solution(theta.repeat(n_groups, 1), hessian * first, *rest)

    def take(self, replicates: Any) -> "Solution":
        """Return some replicates, unless one stands for them all."""
        return Solution(*(pick(values, replicates) for values in vars(self).values()))

    def put(self, replicates: Array, other: "Solution") -> None:
        """Replace some replicates by a second attempt at them."""
        for name, values in vars(self).items():
            values[replicates] = getattr(other, name)
