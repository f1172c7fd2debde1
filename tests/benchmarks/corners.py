"""Time the interfaces on wide models and on many groups, each against a plain fit."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np

import wlnb
from tests import synthetic
from tests.benchmarks.timing import peak, row, seconds


def fitting(kind, sizes, p):
    return partial(synthetic.fit, kind, *synthetic.sample(kind, sizes, p, seed=2027))


def after_a_fit(work, fit):
    """Time some work on new fits, since a fit remembers its intervals."""
    fits = [fit(), fit()]
    return seconds(lambda: work(fits.pop()), 2), seconds(fit, 2)


def corners():
    for kind in ("gaussian", "logit", "poisson"):
        for p in (100, 200):
            fit = fitting(kind, (2100, 3900), p)
            times = after_a_fit(lambda each: str(each.summary()), fit)
            row(f"`summary()`, {kind}, 6,000 by {p}, against a fit", *times, at_most=15)
    times = after_a_fit(lambda each: wlnb.plot.coefficients(each, "x1"), fit)
    row("`plot.coefficients`, poisson, 6,000 by 200, against a fit", *times, at_most=5)
    plt.close("all")

    for kind, sizes, what in (
        ("gaussian", [40] * 1000, "1,000 groups"),
        ("logit", [40] * 1000, "1,000 groups"),
        ("logit", (70_000, 130_000), "200,000 rows"),
    ):
        fit = fitting(kind, sizes, 3)
        # Halfway from the target's lower limit to the estimate, some bound tips it.
        null = fit().tidy().loc[1, ["lower", "estimate"]].mean()
        times = after_a_fit(partial(wlnb.tipping_point, term="x1", null=null), fit)
        goal = 5 if len(sizes) > 2 else None
        row(f"`tipping_point`, {kind}, {what}, against a fit", *times, at_most=goal)

    for kind in ("gaussian", "poisson"):
        times = (seconds(fitting(kind, [300] + [n] * 1000, 50), 1) for n in (10, 60))
        row(f"1,000 {kind} sources by 50: 10 rows, against 60", *times, at_most=1)

    fit = fitting("logit", (350_000, 650_000), 10)()
    for n in (2, 17):
        drifts = np.linspace(0, 0.01, n)
        most = peak(partial(wlnb.drift_curves, fit, "x1", drifts, n_reps=1))
        work = f"Peak memory of `drift_curves` at {n} drifts, against the design"
        row(work, most, fit.design.x.nbytes / 1e6, at_most=10, show="{:.0f} MB".format)
