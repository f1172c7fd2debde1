"""What a fit assumes: everything about it that is the same in every replicate."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wlnb._solver import Array
from wlnb._solver.coordinates import convert, orthogonalise, own_first
from wlnb._solver.families import GAUSSIAN, Family
from wlnb._solver.linalg import complement, diagonal, sweep
from wlnb._solver.rows import Rows

Scale = float | str | None

# A contrast that moves less than this along a direction does not depend on it.
_INVOLVED = 1e-9
# Every group has a curvature matrix, and a fit keeps several sets of them.
_MOST_CURVATURES = 50_000_000


@dataclass(frozen=True)
class Model:
    """A family, named coefficients and groups, and what the groups share.

    A *contrast* is a weighted sum of the user's coefficients, given as one row of a
    (c, p) matrix. Where none is given, the coefficients themselves are meant.

    Attributes
    ----------
    family : Family
    names, labels : tuple
        Of the coefficients, and of the groups with the target first.
    basis : (p, p) array
        The user's coefficients are ``basis @ theta``. The first `n_own` working
        coordinates span the terms that are not shared, and the shared coefficients
        depend on the others alone.
    shared, hold : tuple of int
        The user's coefficients that groups share, and that stay at the target's own.
    scale : float, "pearson" or "pooled", optional
        The dispersion, if the user asserts the family's variance function.
    clustered : bool
        Whether the rows of one unit may be correlated.
    terms : mapping, optional
        The coefficients of each term that a rule names, where that is not their name.
    baseline : tuple of int
        The coefficients that are the pieces of a baseline hazard.
    """

    family: Family
    names: tuple[str, ...]
    labels: tuple[Hashable, ...]
    basis: Array
    shared: tuple[int, ...]
    hold: tuple[int, ...] = ()
    scale: Scale = None
    clustered: bool = False
    terms: Mapping[str, Sequence[int]] = field(default_factory=dict)
    baseline: tuple[int, ...] = ()

    @classmethod
    def assemble(
        cls,
        family: Family,
        names: Sequence[str],
        labels: Sequence[Hashable],
        shared: tuple[int, ...],
        designs: Sequence[Array] = (),
        **options: Any,
    ) -> "Model":
        """Make a model, with coordinates that suit the target's and sources' `designs`.

        With no designs, the covariates are taken to be standardised already.
        """
        if len(labels) * len(names) ** 2 > _MOST_CURVATURES:
            raise ValueError(
                f"{len(labels):,} groups with {len(names)} columns is past the limit: "
                f"groups times columns squared may be at most {_MOST_CURVATURES:,}. "
                "Merge small sources, or use fewer terms."
            )
        if len(designs):
            basis = orthogonalise(designs, names, shared)
        else:
            basis = np.eye(len(names))[:, own_first(len(names), shared)]
        return cls(family, tuple(names), tuple(labels), basis, shared, **options)

    def rows(
        self,
        x: Array,
        y: Array,
        offset: Array | None = None,
        trials: Array | None = None,
        weight: Array | None = None,
        unit: Array | None = None,
    ) -> Rows:
        """Make a group from its (n, p) design and what is known of each row.

        `unit` labels the rows' units, each of which must be in one piece.
        """
        units = row_sizes = None
        sizes = np.ones(len(x)) if trials is None else trials
        if unit is not None:
            units = np.flatnonzero(np.diff(unit, prepend=np.nan))
            lengths = np.diff(units, append=len(x))
            sizes = np.repeat(1 / lengths, lengths)
        if weight is not None:
            # Kish's effective size: that of an unweighted sample with as good a mean.
            weight = weight / weight.max()
            weight = weight * (sizes @ weight) / (sizes @ weight**2)
        if unit is not None:
            row_sizes = sizes if weight is None else sizes * weight
        trials, weight = (
            None if each is None or np.allclose(each, 1, 0, 1e-12) else each[None]
            for each in (trials, weight)
        )
        z, y = convert(x, self.basis)[None], np.atleast_2d(y)
        return Rows(
            self.family, z, y, offset, trials, weight, units=units, row_sizes=row_sizes
        )

    def published(self, x: Array, estimate: Array, se: Array, size: float) -> Rows:
        """Make a group from estimates of `x` times the coefficients.

        Near its peak a log-likelihood is a parabola, which is that of one normal row.
        """
        return Rows(
            GAUSSIAN,
            convert(x, self.basis)[None],
            estimate[None],
            trials=se[None] ** -2,
            row_sizes=np.full(len(x), size / len(x)),
            known_variance=True,
        )

    @property
    def n_own(self) -> int:
        """How many coefficients each source has its own copy of."""
        return len(self.names) - len(self.shared)

    @property
    def known_scale(self) -> float | None:
        """The dispersion that the weights use, unless it has to be estimated."""
        if self.scale is None and self.family.counts and not self.clustered:
            return 1.0
        return None if isinstance(self.scale, str) else self.scale

    @property
    def one_scale(self) -> bool:
        """Whether one dispersion, known or pooled, serves every group."""
        return self.known_scale is not None or self.scale == "pooled"

    def columns(self, term: str) -> list[int]:
        """Return the positions of the coefficients of a term that a rule names."""
        return list(self.terms.get(term) or [self.names.index(term)])

    def contrasts(self, columns: Sequence[int]) -> Array:
        """Return the contrasts that pick out some coefficients."""
        return np.eye(len(self.names))[list(columns)]

    def forms(self, contrasts: Array | None = None) -> Array:
        """Return contrasts in working coordinates, with their zeros made exact.

        Rounding error would tie a contrast to a direction that the target is blind
        to, along which steps and variances can be enormous.
        """
        forms = self.basis if contrasts is None else contrasts @ self.basis
        lengths = np.linalg.norm(forms, axis=1, keepdims=True)
        return forms * (np.abs(forms) > _INVOLVED * lengths)

    def free(self, contrasts: Array) -> Array | None:
        """Return the directions (1, p, p - c) that leave some contrasts alone."""
        return complement(self.forms(contrasts)[None]) if len(contrasts) else None

    def free_of_each(self, contrasts: Array) -> Array:
        """Return the directions (c, p, p - 1) that leave each contrast alone."""
        return complement(self.forms(contrasts)[:, None])

    @property
    def unheld(self) -> Array | None:
        """The directions in which the fused estimate may leave the target's own."""
        return self.free(self.contrasts(self.hold))

    def working(self, params: Array) -> Array:
        """Convert the user's coefficients (..., p) to working coordinates."""
        return params @ np.linalg.inv(self.basis).T

    @property
    def shared_basis(self) -> Array:
        """The matrix (q, q) from the last working coordinates to the shared terms."""
        return self.basis[list(self.shared), self.n_own :]

    def variances(self, covariance: Array, contrasts: Array | None = None) -> Array:
        """Return the variances (B, c) of contrasts, given a working covariance."""
        forms = self.forms(contrasts)
        return np.vecdot(forms @ covariance, forms)

    def unknown(self, null: Array, contrasts: Array | None = None) -> Array:
        """Mark the contrasts (B, c) that move along null directions."""
        forms = self.basis if contrasts is None else contrasts @ self.basis
        unit = forms / np.linalg.norm(forms, axis=1, keepdims=True)
        unknown, some = np.zeros((len(null), len(forms)), bool), null.any((1, 2))
        unknown[some] = (np.abs(unit @ null[some]) > _INVOLVED).any(-1)
        return unknown

    def on_shared(self, information: Array) -> tuple[Array, Array]:
        """Profile each group's own terms out of its information (..., p, p).

        Returns what is left (..., q, q) and its rank. Rounding error is cleared from
        what a group cannot estimate, where it would pass for information.
        """
        k = self.n_own
        with np.errstate(all="ignore"):
            left = sweep(information, k)[0][..., k:, k:]
            swept, kept = sweep(information, len(self.names))
            short = ~kept[..., k:].all(-1)
            part = left[short]
            real = diagonal(part) > 1e-13 * diagonal(information)[short][:, k:]
            part = part * real[:, None] * real[..., None]
            left[short] = -part @ swept[short][:, k:, k:] @ part
        return left, kept[..., k:].sum(-1)
