"""Make every group the target in turn.

The data are read once, and each group is fitted on its own once. Under most rules the
targets are then solved together, as the replicates of one stack.
"""

import statistics
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wlnb import _checks, _diagnostics, contrasts, intervals
from wlnb._data import Design, build, columns, labels
from wlnb._data.published import with_published
from wlnb._errors import EmptyTarget, FitWarning, listing, warn
from wlnb._solver import Array
from wlnb._solver.families import get_family
from wlnb._solver.padding import as_replicates
from wlnb._solver.problem import Solution
from wlnb.evidence import Evidence
from wlnb.fitting import checked_evidence, fit
from wlnb.fusion import Fused, fuse
from wlnb.model import Scale
from wlnb.result import Fit
from wlnb.rules import (
    Capped,
    EmpiricalBayes,
    Fixed,
    Hierarchical,
    LikelihoodRatio,
    Pretest,
    Rule,
)
from wlnb.rules._normal import tempered
from wlnb.rules.base import Function, RuleLike, Terms, as_rule
from wlnb.rules.capped import with_cap
from wlnb.rules.hierarchical import shrinkage_weights

# These rules judge a source against the target alone, whatever other sources there are.
_PAIRWISE = (LikelihoodRatio, EmpiricalBayes, Pretest, Fixed)
# What the evidence knows of each group, whichever of them is the target.
_BY_GROUP = ("sizes", "n_units", "freedom", "dispersions", "separated")
# A stack's largest array holds about this many values.
_STACK = 2**21
# Outside the target's own coordinates, rounding can hide a weight smaller than this.
_FAINT = 1e-6


def fit_each(
    formula: str,
    data: pd.DataFrame,
    *,
    group: str,
    family: Any = "gaussian",
    link: str | None = None,
    rule: RuleLike = LikelihoodRatio(),  # noqa: B008 (frozen)
    borrow: Terms = None,
    hold: Terms = None,
    max_borrowed: float | None = None,
    trials: str | None = None,
    exposure: str | None = None,
    scale: Scale = None,
    cluster: str | None = None,
    row_weights: str | None = None,
    published: pd.DataFrame | None = None,
    alpha: float = 0.05,
    method: str | None = None,
) -> pd.DataFrame:
    """Fit every group in turn as the target, with all the others as its sources.

    The result is that of a loop over `fit` and `Fit.tidy`. For many small groups, use
    `Hierarchical` and, unless the responses are counts, ``scale="pooled"``: a group of
    one or two rows cannot estimate a variance of its own.

    The targets are solved together, which is many times quicker than the loop, under
    `LikelihoodRatio`, `EmpiricalBayes`, `Pretest`, one `Fixed` weight, and
    `Hierarchical` with a known or pooled dispersion. Other rules, other kinds of
    interval, ``cluster`` and ``published`` take one target at a time. Each target has
    a weight for every other group, so from about a thousand groups the time tends to
    grow with the square of their number, as ``make bench`` measures.

    Parameters
    ----------
    formula, data, group, family, link, rule, borrow, hold, max_borrowed
        As for `fit`.
    trials, exposure, scale, cluster, row_weights
        As for `fit`.
    published : pandas.DataFrame, optional
        As for `fit`. The studies are sources for every group, and are not targets.
    alpha, method
        As for `Fit.conf_int`. By default an interval is the group's own, which
        borrowing does not shorten.

    Returns
    -------
    pandas.DataFrame
        A row for each ``target`` and coefficient, with the columns of `Fit.tidy`, the
        target's ``size``, the total ``borrowed``, and a ``note`` that holds what `fit`
        would warn of. A group that cannot be fitted has NaN, and a note that says why.

    Raises
    ------
    ValueError
        For bad input, or if no group can be fitted.

    Warns
    -----
    FitWarning
        Once, if any group has a note.

    Examples
    --------
    >>> import wlnb
    >>> each = wlnb.fit_each("log_radon ~ 1", wlnb.datasets.radon(), group="county",
    ...                      rule=wlnb.Hierarchical(), scale="pooled")
    >>> each[["target", "size", "target_only", "estimate", "borrowed"]].round(2).head(2)
       target  size  target_only  estimate  borrowed
    0  Aitkin     4         0.66      1.07      6.50
    1   Anoka    52         0.83      0.89      6.49
    """
    reading: dict[str, Any] = {"group": group, "trials": trials, "exposure": exposure}
    reading |= {"cluster": cluster, "row_weights": row_weights}
    sharing: dict[str, Any] = {"borrow": borrow, "hold": hold, "scale": scale}
    record, rule = get_family(family, link), with_cap(rule, max_borrowed)
    alpha, method = _checks.alpha(alpha), intervals.choose(method, rule)

    data = columns.as_frame(data)
    targets, design = _read(formula, data, family=record.name, **reading)
    if published is not None:
        design = with_published(design, published)
    whole = checked_evidence(design, record, rule, **sharing)
    # Put the first group back in its place, so that sources come in `fit`'s order.
    earlier = targets[: targets.index(whole.labels[0])]
    whole = _moved(whole, 0, len(set(earlier) & set(whole.labels)))

    def alone(target: Hashable) -> Fit:
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            model = {"family": family, "link": link, "rule": rule, "target": target}
            return fit(
                formula, data, published=published, **model, **reading, **sharing
            )

    job = _Job(whole, rule, alpha, method, tuple(_diagnostics.odd_columns(design)))
    found = dict(job.together())
    for target in targets:
        if target not in found:
            found[target] = job.singly(target, alone)
    return _table(whole, {target: found[target] for target in targets})


def _read(formula: str, data: pd.DataFrame, **options: Any) -> tuple[list[Any], Design]:
    """Return every label, and a design whose first group is as large as can be."""
    columns.check_rows(data)
    codes, found = labels.in_order(columns.column(data, options["group"], "group"))
    *most, last = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")
    for g in most:
        with suppress(EmptyTarget):
            return found, build(formula, data, target=found[g], **options)
    return found, build(formula, data, target=found[last], **options)


class _Outcome(NamedTuple):
    """One target's columns of numbers (5, p), what it borrowed, and its notes."""

    numbers: Array | None
    borrowed: float
    notes: tuple[str, ...]


class _Job(NamedTuple):
    """What all targets have in common. `odd` holds the notes on the columns."""

    whole: Evidence
    rule: Rule
    alpha: float
    method: str
    odd: tuple[str, ...]

    def singly(self, target: Hashable, alone: Callable[[Hashable], Fit]) -> _Outcome:
        """Fit one target. `alone` does so from the start, where that is needed."""
        try:
            fused = None
            if target in self.whole.labels:
                evidence = _moved(self.whole, self.whole.labels.index(target))
                _diagnostics.check_target(evidence)
                fused = fuse(evidence, self.rule)
            if fused is None or _fragile(fused):
                fused = alone(target).fused
            return self._outcome(fused, self._numbers(fused)[0])
        except ValueError as error:
            return _Outcome(None, np.nan, (*self.odd, str(error)))

    def together(self) -> Iterator[tuple[Hashable, _Outcome]]:
        """Fit targets in stacks, leaving out any that must be fitted singly."""
        whole = self.whole
        if self.method != "target" or not _can_stack(self.rule, whole):
            return
        for targets in _blocks(whole):
            stack = fuse(_stack(whole, targets), _in_stack(self.rule, whole, targets))
            numbers = self._numbers(stack)
            for b, t in enumerate(targets):
                fused = _unstack(stack, b, _moved(whole, t), t, self.rule)
                with suppress(ValueError):
                    _diagnostics.check_target(fused.evidence)
                    if not _fragile(fused):
                        yield whole.labels[t], self._outcome(fused, numbers[b])

    def _numbers(self, fused: Fused) -> Array:
        every = np.eye(len(fused.evidence.model.names))
        return contrasts.numbers(fused, every, 0, self.alpha, self.method)

    def _outcome(self, fused: Fused, numbers: Array) -> _Outcome:
        _diagnostics.check_fused(fused)
        borrowed = float(fused.weights[0, 1:] @ fused.evidence.sizes[0, 1:])
        return _Outcome(numbers, borrowed, (*self.odd, *_diagnostics.doubts(fused)))


def _fragile(fused: Fused) -> bool:
    """Whether a fit failed or rests on faint sources, and must be made afresh."""
    own, weights = fused.evidence.fits[0], fused.weights[0]
    faint = ((weights > 0) & (weights < _FAINT)).any()
    return bool(not fused.solution.converged[0] or own.null.any() and faint)


def _moved(whole: Evidence, old: int, new: int = 0) -> Evidence:
    """Return the evidence with one group in a new place; by default, as the target."""

    def moved(items: Sequence[Any]) -> list[Any]:
        items = list(items)
        items.insert(new, items.pop(old))
        return items

    model = replace(whole.model, labels=tuple(moved(whole.labels)))
    evidence = Evidence(model, moved(whole.given), fits=moved(whole.fits))
    order = np.insert(np.delete(np.arange(len(model.labels)), old), new, old)
    for name in _BY_GROUP:
        setattr(evidence, name, getattr(whole, name)[:, order])
    return evidence


def _can_stack(rule: Rule, whole: Evidence) -> bool:
    model = whole.model
    if type(rule) is Capped:
        return _can_stack(as_rule(rule.rule), whole)
    if model.clustered or whole.published.any():
        return False
    if type(rule) is Hierarchical:  # Otherwise tau^2 depends on the target's variance.
        return model.one_scale
    by_label = isinstance(rule, Fixed) and isinstance(rule.weight, Mapping)
    return type(rule) in _PAIRWISE and not by_label


def _blocks(whole: Evidence) -> Iterator[list[int]]:
    """Split the groups into stacks of bounded size, each with one kind of row."""
    kinds: dict[tuple[bool, bool], list[int]] = {}
    for g, rows in enumerate(whole.groups):
        kinds.setdefault((rows.trials is None, rows.weight is None), []).append(g)
    p, longest = len(whole.model.names), max(rows.n for rows in whole.groups)
    size = 1 + _STACK // (p * max(longest, p * len(whole.groups)))
    for members in kinds.values():
        yield from (members[i : i + size] for i in range(0, len(members), size))


def _stack(whole: Evidence, targets: list[int]) -> Evidence:
    """Return a replicate for each target, in which every group is a source.

    So each target is among its own sources, where it must be given no weight.
    """
    rows = as_replicates([whole.groups[t] for t in targets])
    own = Solution.joined([whole.fits[t] for t in targets])
    model = replace(whole.model, labels=(None, *whole.labels))
    stack = Evidence(model, [rows, *whole.groups], fits=[own, *whole.fits])
    for name in _BY_GROUP:
        (values,) = getattr(whole, name)
        setattr(stack, name, np.c_[values[targets], np.tile(values, (len(targets), 1))])
    # There it adds nothing to a pooled variance, and has no information.
    itself = np.arange(len(targets)), np.add(targets, 1)
    stack.freedom[itself] = 0
    stack.scales[itself] = np.inf
    return stack


def _in_stack(rule: Rule, whole: Evidence, targets: list[int]) -> Rule:
    """Return the rule as it applies to a `_stack`."""
    if isinstance(rule, Capped):
        return replace(rule, rule=_in_stack(as_rule(rule.rule), whole, targets))
    return Function(partial(_weigh_stack, rule, whole, targets))


def _weigh_stack(
    rule: Rule, whole: Evidence, targets: list[int], stack: Evidence
) -> Array:
    if isinstance(rule, Hierarchical):
        return tempered(stack, shrinkage_weights(whole, targets)[0])
    return np.where(
        np.eye(len(whole.labels), dtype=bool)[targets], 0, rule.weigh(stack)
    )


def _unstack(stack: Fused, b: int, evidence: Evidence, t: int, rule: Rule) -> Fused:
    """Return replicate `b` of a stack, whose target is group `t`, as a single fit."""

    def own(values: Array) -> Array:
        return np.delete(values[b : b + 1], 1 + t, axis=1)

    solution = stack.solution.take([b])
    solution = replace(
        solution, theta=own(stack.solution.theta), hessian=own(stack.solution.hessian)
    )
    fused = Fused(evidence, rule, own(stack.weights), solution)
    vars(fused)["information"] = own(stack.information)
    return fused


def _table(whole: Evidence, found: Mapping[Hashable, _Outcome]) -> pd.DataFrame:
    """Lay the outcomes out, with a row for each target and coefficient."""
    names, outcomes = whole.model.names, list(found.values())
    failed = [label for label, each in found.items() if each.numbers is None]
    notes = [" ".join(each.notes) for each in outcomes]
    if len(failed) == len(found):  # The fault is likelier to lie in the options.
        raise ValueError(f"No group could be fitted. {statistics.mode(notes)}")
    noted = [label for label, each in found.items() if each.notes]
    if noted:
        lost = f"{len(failed):,} could not be fitted: {listing(failed, 5)}. "
        warn(
            f"{len(noted):,} of the {len(found):,} groups have a note. "
            f"{lost if failed else ''}Read the column 'note'."
        )

    sizes = dict(zip(whole.labels, whole.sizes[0]))
    term, *numeric = contrasts.COLUMNS
    blank = np.full((len(numeric), len(names)), np.nan)
    numbers = np.hstack([blank if o.numbers is None else o.numbers for o in outcomes])
    by_target = {
        "target": list(found),
        "size": [round(sizes.get(label, 0)) for label in found],
        "borrowed": [each.borrowed for each in outcomes],
        "note": notes,
    }
    table = pd.DataFrame(by_target).loc[np.arange(len(found)).repeat(len(names))]
    table = table.assign(**{term: names * len(found)}, **dict(zip(numeric, numbers)))
    order = ["target", *contrasts.COLUMNS, "size", "borrowed", "note"]
    return table[order].reset_index(drop=True)
