"""Linear algebra on stacks of small matrices, any of which may be singular."""

from collections.abc import Sequence

import numpy as np

from wlnb._solver import Array

# A pivot this small, against the terms that cancelled to give it, is rounding error.
_ROUNDING = 1e-13
# From this many variables, LAPACK beats a sweep along the stack.
_WIDE = 12


def stack(by_group: Sequence[Array], n_reps: int) -> Array:
    """Join one (1 or B, ...) array a group into a (B, G, ...) array."""
    shape = by_group[0].shape[1:] if by_group else ()
    out = np.empty((n_reps, len(by_group), *shape), order="F")
    for g, values in enumerate(by_group):
        out[:, g] = values
    return out


def diagonal(matrix: Array) -> Array:
    """Return the diagonals of a stack of matrices."""
    return matrix.diagonal(0, -2, -1)


def times(matrix: Array, vector: Array) -> Array:
    """Multiply a stack of matrices by a stack of vectors."""
    return np.einsum("...ij,...j->...i", matrix, vector)


def sweep(matrix: Array, k: int, size: Array | None = None) -> tuple[Array, Array]:
    """Eliminate the first `k` variables of symmetric matrices [[A, B], [B', D]].

    Returns [[-inv(A), inv(A) B], [B' inv(A), D - B' inv(A) B]], and which of the `k`
    pivots were kept. A variable that depends on earlier ones is left out, so inv(A)
    is a generalised inverse, and one singular matrix does not stop the others.
    `size` is the diagonal before any earlier cancellation.
    """
    floor = _ROUNDING * (diagonal(matrix) if size is None else size)
    if _WIDE <= k == matrix.shape[-1] and (found := _invert(matrix, floor)) is not None:
        return -found, np.ones(floor.shape, bool)
    # Transposed, so that each operation runs along the stack.
    a, floor = np.array(matrix.T, order="C"), floor.T
    kept = np.empty((k, *a.shape[2:]), bool)
    for j in range(k):
        column = a[j].copy()
        noise = floor[j] + (column[:j] ** 2 * floor[:j]).sum(0) if j else floor[0]
        kept[j] = column[j] > noise + 1e-300
        inverse = 1 / np.where(kept[j], column[j], np.inf)
        scaled = column * inverse
        if kept[j].any():
            a -= scaled[:, None] * column
        a[j] = a[:, j] = scaled
        a[j, j] = -inverse
    return a.T, kept.T


def _invert(matrix: Array, floor: Array) -> Array | None:
    """Return the inverses, unless `sweep` might leave out a variable of some matrix."""
    try:
        lower = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None
    # An upper triangle needs no exchange of rows, which would cost a faint row digits.
    root = np.linalg.inv(lower.mT).mT
    return root.mT @ root if (times(root**2, floor) < 1).all() else None


def inverse(matrix: Array) -> Array:
    """Return generalised inverses of a stack of symmetric matrices."""
    return -sweep(matrix, matrix.shape[-1])[0]


def complement(constraints: Array) -> Array:
    """Return bases (B, p, p - c) of the moves that keep linear forms (B, c, p) fixed.

    Each form is reflected onto its largest coordinate, which is then dropped. Those
    that no form involves stay unmixed, since theirs may be a minute scale.
    """
    n_reps, _, p = constraints.shape
    basis = np.broadcast_to(np.eye(p), (n_reps, p, p))
    for form in constraints.swapaxes(0, 1):
        mirror = times(basis.mT, form)
        largest = np.arange(mirror.shape[1]) == np.abs(mirror).argmax(1, keepdims=True)
        length = np.linalg.norm(mirror, axis=1, keepdims=True)
        mirror += np.copysign(length, mirror) * largest
        mirror /= np.linalg.norm(mirror, axis=1, keepdims=True)
        turned = basis.mT - 2 * mirror[..., None] * times(basis, mirror)[:, None]
        basis = turned[~largest].reshape(n_reps, -1, p).mT
    return basis


class Curvature:
    """The Hessian of a weighted sum of log-likelihoods, ready to solve with.

    Groups after the first have their own copy of the first `n_own` coefficients.
    These are eliminated group by group, so the work is linear in the groups.

    Parameters
    ----------
    hessian : (B, G, p, p) array
        Each group's curvature, unweighted.
    weights : (B, G) array
        The first group's weight is taken to be 1.
    n_own : int
        How many leading coefficients are not shared.
    free : (1 or B, p, q) array, optional
        The directions in which the first group's coefficients may move.

    Attributes
    ----------
    kept : (B, q) array of bool
        False for each direction that the Hessian says nothing about.
    """

    def __init__(
        self, hessian: Array, weights: Array, n_own: int = 0, free: Array | None = None
    ) -> None:
        k = n_own
        self.weights, self.n_own, self.free = weights[:, 1:], k, free
        total, size = hessian[:, 0], diagonal(hessian[:, 0])
        if hessian.shape[1] > 1:
            others = hessian[:, 1:]
            self.swept = sweep(others, k)[0] if k else others
            total, size = total.copy("K"), size.copy("K")
            total[:, k:, k:] += self._sum(self.swept[..., k:, k:])
            size[:, k:] += self._sum(diagonal(others)[..., k:])
        if free is not None:
            total = _transform(free.mT, total)
            size = times(free.mT**2, size)
            # A column of zeros is padding, which must not make the matrix singular.
            total += np.eye(total.shape[-1]) * ~free.any(1, keepdims=True)
        swept, self.kept = sweep(total, total.shape[-1], size)
        self._total, self._inverse = total, -swept

    @property
    def covariance(self) -> Array:
        """The inverse Hessian (B, p, p) of the first group's coefficients."""
        free = self.free
        return self._inverse if free is None else _transform(free, self._inverse)

    def _solve(self, gradient: Array) -> Array:
        if self.free is None:
            return times(self._inverse, gradient)
        # Not through `covariance`: near separation its rounding moves what is held.
        return times(self.free, times(self._inverse, times(self.free.mT, gradient)))

    def _sum(self, values: Array) -> Array:
        return np.einsum("bg,bg...->b...", self.weights, values)

    def step(
        self, gradient: Array, extent: Array | None = None, last: Array | None = None
    ) -> Array:
        """Return the Newton step (B, G, p) for each group's unweighted gradient.

        A line search cannot see a group of minute weight. Given the groups' covariate
        `extent`, and any `last` step, steps in their own coefficients are cut to a
        length that is safe.
        """
        k = self.n_own
        if gradient.shape[1] == 1:
            return self._solve(gradient[:, 0])[:, None]
        own, shared = gradient[:, 1:, :k], gradient[:, 1:, k:]
        if k:
            shared = shared - times(self.swept[..., k:, :k], own)
        total = gradient[:, 0].copy("K")
        total[:, k:] += self._sum(shared)
        step = np.empty_like(gradient)
        step[:] = self._solve(total)[:, None]
        if k:
            alone = -times(self.swept[..., :k, :k], own)
            if extent is not None:
                before = np.zeros(k) if last is None else last[:, 1:, :k]
                alone *= _safe_share(alone, before, own, extent[:, 1:, :k])[..., None]
            step[:, 1:, :k] = alone - times(self.swept[..., :k, k:], step[:, 1:, k:])
        return step

    def levers(self, first: Array) -> Array:
        """Say how each group's score moves some estimates, given how the first's does.

        `first` is (B, c, p). The result is (B, G, c, p), with the weights applied.
        """
        k, sources = self.n_own, first[:, None] * self.weights[..., None, None]
        if k and sources.size:  # A source's own terms absorb part of its score.
            sources[..., :k] = -sources[..., k:] @ self.swept[..., k:, :k]
        return np.concatenate([first[:, None], sources], 1)

    def null(self) -> Array:
        """Return the directions with no curvature, as columns padded with zeros."""
        null = np.eye(self.kept.shape[1]) - self._inverse @ self._total
        null = null * ~self.kept[:, None]
        if self.free is not None:
            null = self.free @ null
        largest = np.abs(null).max(1, keepdims=True)
        return np.where(np.abs(null) > 1e-10 * largest, null / largest, 0.0)


def _safe_share(move: Array, last: Array, gradient: Array, extent: Array) -> Array:
    """Return the share of a move that is safe to take with no line search.

    From a flat tail, Newton's step is about the exponential of the distance to go. But
    while the likelihood still rises along the `last` move, the next may be twice that.
    """
    length, before = (np.vecdot(np.abs(each), extent) for each in (move, last))
    rising = np.vecdot(gradient, last) > 0
    return np.fmin(1, np.fmax(1.25 * np.log1p(length), 2 * before * rising) / length)


def quadratic_maximum(
    theta: Array, hessian: Array, weights: Array, n_own: int, free: Array | None = None
) -> Array:
    """Return where a weighted sum of parabolas peaks (B, G, p).

    Each group's parabola has its peak at its `theta`, and the curvature `hessian`.
    """
    pull = times(hessian, theta - theta[:, :1])
    step = Curvature(hessian, weights, n_own, free).step(pull)
    return theta[:, :1] + np.nan_to_num(step)


def _transform(outer: Array, matrix: Array) -> Array:
    """Return outer @ matrix @ outer' for a stack of symmetric matrices."""
    if len(outer) > 1:
        return outer @ matrix @ outer.mT
    # One shared factor makes this two large products in place of many tiny ones.
    half = np.tensordot(outer[0], matrix.T, 1)
    return (outer[0] @ half).T
