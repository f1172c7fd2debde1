"""Apply a weight rule to the evidence, and keep what came of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wlnb import method
from wlnb._solver import Array
from wlnb._solver.problem import Problem, Solution
from wlnb.evidence import Evidence
from wlnb.rules.base import Rule


@dataclass(frozen=True)
class Fused:
    """The weighted fit of every replicate of a stack.

    Attributes
    ----------
    evidence : Evidence
    rule : Rule
    weights : (B, G) array
        The target's 1 and the sources' weights; NaN where the rule had none.
    solution : Solution
    """

    evidence: Evidence
    rule: Rule
    weights: Array
    solution: Solution

    @cached_property
    def failed(self) -> Array:
        """Mark the replicates that have no estimate at all."""
        model, own = self.evidence.model, self.evidence.fits[0]
        failed = ~(self.solution.converged & own.converged)
        if model.hold:
            failed |= model.unknown(own.null)[:, model.hold].any(1)
        return failed | np.isnan(self.weights).any(1)

    def estimates(self, contrasts: Array) -> Array:
        """Return the fused contrasts (B, c); NaN where they have no finite value."""
        model = self.evidence.model
        values = self.solution.estimate @ (contrasts @ model.basis).T
        lacking = model.unknown(self.solution.null, contrasts) | self.failed[:, None]
        return np.where(lacking, np.nan, values)

    @cached_property
    def params(self) -> Array:
        """The fused coefficients (B, p)."""
        return self.estimates(np.eye(len(self.evidence.model.names)))

    @property
    def problem(self) -> Problem:
        """The weighted likelihood, with no term held."""
        evidence = self.evidence
        return Problem(evidence.groups, self.weights, evidence.model.n_own)

    @cached_property
    def information(self) -> Array:
        """Each group's expected information at the fused estimate.

        Shaped (B, G, p, p), in working coordinates, unweighted and at unit dispersion.
        It is zero for a group of weight 0.
        """
        with np.errstate(all="ignore"):
            return self.problem.moments(self.solution.theta, expected=True)[1]


def fuse(evidence: Evidence, rule: Rule) -> Fused:
    """Weigh the sources by a rule, and make the weighted fit."""
    model = evidence.model
    weights = np.ones((evidence.n_reps, len(evidence.groups)), order="F")
    weights[:, 1:] = rule.weigh(evidence)
    gamma = np.nan_to_num(weights)
    if not (gamma[:, 1:].any() or model.hold):  # The target's own fit is the answer.
        return Fused(evidence, rule, weights, evidence.fits[0].among(*weights.shape))
    with np.errstate(all="ignore"):
        solution = method.weighted_fit(
            evidence.groups, evidence.fits, gamma, model.n_own, model.unheld
        )
    return Fused(evidence, rule, weights, solution)
