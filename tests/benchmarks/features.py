"""Time clusters, survival, weights, guarded fits and reports, beside statsmodels."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize

import wlnb
from tests import peer, synthetic
from tests.benchmarks.timing import compare, row, seconds

rng = np.random.default_rng(0)
LOGIT, POISSON = synthetic.FAMILIES["logit"], synthetic.FAMILIES["poisson"]
MODEL = {"group": "site", "target": 0}


def follow_up(x):
    """Return each patient's time to an event or to censoring, and which it was."""
    time = rng.weibull(1.3, len(x)) * np.exp(-0.3 * x)
    end = rng.uniform(0, 3, len(x))
    return np.minimum(time, end), time < end


def patients(n):
    """Survival times, with 35% of the patients in the target."""
    _, data = synthetic.sample("gaussian", (n * 7 // 20, n * 13 // 20), 3, seed=2027)
    time, event = follow_up(data["x1"])
    return data.assign(time=time, y=event)


def visits(n):
    """Four visits of each of `n` patients."""
    _, data = synthetic.sample("logit", (n * 28 // 20, n * 52 // 20), 3, seed=2027)
    return data.assign(unit=np.arange(4 * n) // 4)


def by_group(design):
    """Return each group's rows, responses, offsets and units."""
    offset = np.zeros(len(design.y)) if design.offset is None else design.offset
    columns = [design.x, design.y, offset, design.unit]
    return list(zip(*(np.split(each, design.starts[1:-1]) for each in columns)))


def fuse_units(family, groups, start, sandwich):
    """One fit to groups of units, with the target's sandwich if it is wanted."""
    (x, y, offset, unit), (x2, y2, offset2, _) = groups
    own = sm.GLM(y, x, family, offset=offset)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": unit}} if sandwich else {}
    fit, effect = own.fit(start, **options), 1
    if sandwich:
        effect = np.trace(np.linalg.solve(fit.normalized_cov_params, fit.cov_params()))
        effect /= len(start)
    theirs = peer.glm(family, x2, y2, start, offset=offset2).params
    weight = np.exp((own.loglike(theirs) - fit.llf) / effect)
    x, y, offset, _ = map(np.concatenate, zip(*groups))
    weights = np.repeat([1, weight], [len(unit), len(y2)])
    return peer.glm(family, x, y, fit.params, offset=offset, var_weights=weights).params


def resampling_loop(family, fit, n_reps):
    groups, start = by_group(fit.design), fit.params.to_numpy()
    members = [list(pd.Series(g[3]).groupby(g[3]).indices.values()) for g in groups]
    for _ in range(n_reps):
        drawn = []
        for (x, y, offset, _), rows in zip(groups, members):
            picks = [rows[i] for i in rng.integers(len(rows), size=len(rows))]
            at, sizes = np.concatenate(picks), list(map(len, picks))
            drawn.append((x[at], y[at], offset[at], np.repeat(range(len(rows)), sizes)))
        fuse_units(family, drawn, start, sandwich=fit.design.cluster is not None)


def simulation_loop(family, fit, n_reps):
    groups, start = by_group(fit.design), fit.params.to_numpy()
    means = [family.link.inverse(x @ start + offset) for x, _, offset, _ in groups]
    for _ in range(n_reps):
        drawn = [
            (x, synthetic.draw(rng, family, mean), offset, unit)
            for (x, _, offset, unit), mean in zip(groups, means)
        ]
        fuse_units(family, drawn, start, sandwich=True)


def glm_loops(family, fit):
    return partial(resampling_loop, family, fit), partial(simulation_loop, family, fit)


def fuse_cox(groups, start):
    """One fit to survival times, by Newton's method on `PHReg`'s likelihoods."""
    target, source = (sm.PHReg(time, x, event) for x, time, event in groups)
    own, theirs = (each.fit(start_params=start) for each in (target, source))
    weight = np.exp(target.loglike(theirs.params) - target.loglike(own.params))
    params, step = own.params, np.inf
    while np.abs(step).max() > 1e-4:
        hessian = target.hessian(params) + weight * source.hessian(params)
        score = target.score(params) + weight * source.score(params)
        step = np.linalg.solve(hessian, score)
        params = params - step
    return params


def cox_loop(data, start, resample, n_reps):
    """Resample the patients, or keep their covariates and draw new times."""
    arrays = [
        (rows[["x1", "x2"]].to_numpy(), rows["time"].to_numpy(), rows["y"].to_numpy())
        for _, rows in data.groupby("site")
    ]
    for _ in range(n_reps):
        if resample:
            picks = [rng.integers(len(x), size=len(x)) for x, _, _ in arrays]
            drawn = [[each[at] for each in group] for group, at in zip(arrays, picks)]
        else:
            drawn = [(x, *follow_up(x[:, 0])) for x, _, _ in arrays]
        fuse_cox(drawn, start)


def guarded_loop(n_reps):
    """The guarded estimate, by a search over weighted fits."""
    for seed in range(n_reps):
        groups = synthetic.arrays(synthetic.sample("logit", (70, 130), 3, seed)[1])
        own = peer.glm(LOGIT, *groups[0])

        def excess(weight, groups=groups, own=own):
            fused = peer.weighted(LOGIT, groups, [weight], own.params)
            return abs(fused[1] - own.params[1]) / own.bse[1] - 0.1**0.5

        if excess(1) > 0:
            optimize.brentq(excess, 1e-9, 1, xtol=1e-5)


def units():
    """Time one replicate of a study of units, against the loop that would do it."""
    for n, n_ours, n_other, aim in ((200, 2000, 20, 100), (4000, 100, 3, None)):
        clustered = synthetic.fit("logit", "y ~ x1 + x2", visits(n), cluster="unit")
        times = patients(n)
        survival = wlnb.fit_survival("y ~ x1 + x2", times, time="time", **MODEL)
        cox = partial(cox_loop, times, survival.params[["x1", "x2"]].to_numpy())
        for name, fit, goal, resampling, simulation in (
            ("clustered", clustered, aim, *glm_loops(LOGIT, clustered)),
            ("survival", survival, aim, partial(cox, True), partial(cox, False)),
            ("survival as counts", survival, None, *glm_loops(POISSON, survival)),
        ):
            compare(
                f"`bootstrap`, {name}, {n:,} units",
                lambda n, fit=fit: wlnb.bootstrap(fit, n_resamples=n, rng=rng),
                *(resampling, n_ours, n_other, goal),
            )
            compare(
                f"`drift_curves`, {name}, {n:,} units",
                lambda n, fit=fit: wlnb.drift_curves(fit, "x1", [0], n_reps=n, rng=rng),
                *(simulation, n_ours, n_other, goal),
            )
    world = wlnb.Scenario((70, 130), [synthetic.truth("logit", 3)] * 2, family=LOGIT)
    rules = {"guarded": wlnb.Guarded("x1")}
    compare(
        "`simulate`, `Guarded`, logit, 200 by 3",
        lambda n: wlnb.simulate(world, rules, n_reps=n, measures=[], rng=rng),
        *(guarded_loop, 5000, 30, 100),
    )


def analyses(n):
    """Return each analysis of `n` units, with its nearest match in statsmodels."""
    rows, times = visits(n).assign(w=lambda d: np.exp(d["x2"] / 3)), patients(n)
    rows["t"] = rows["unit"] % 2
    studies = pd.DataFrame({"site": range(2, 7), "term": "x1", "estimate": 0.4})
    ours = partial(synthetic.fit, "logit", "y ~ x1 + t", rows)
    glm = partial(smf.glm, "y ~ x1 + t", rows, family=LOGIT)
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": rows["unit"]}}
    new = rows[:200]
    return {
        "`cluster=` and `tidy`, against `GLM`'s sandwich": (
            lambda: ours(cluster="unit").tidy(),
            lambda: glm().fit(**clusters).conf_int(),
        ),
        "`row_weights=` and `tidy`, against `GLM`'s sandwich": (
            lambda: ours(row_weights="w").tidy(),
            lambda: glm(var_weights=rows["w"]).fit(cov_type="HC0").conf_int(),
        ),
        "`published=` and `tidy`, against `GLM`": (
            lambda: ours(published=studies.assign(se=0.2)).tidy(),
            lambda: glm().fit().conf_int(),
        ),
        "`Guarded` and `tidy`, against `GLM`": (
            lambda: ours(rule=wlnb.Guarded("x1")).tidy(),
            lambda: glm().fit().conf_int(),
        ),
        "`effect`, against `get_margeff`": (
            lambda: ours().effect("t"),
            lambda: glm().fit().get_margeff(dummy=True).conf_int(),
        ),
        "200 predictions with limits, against `get_prediction`": (
            lambda: ours().predict(new, interval="confidence"),
            lambda: glm().fit().get_prediction(new).conf_int(),
        ),
        "`fit_survival` and `summary`, against `PHReg`": (
            lambda: wlnb.fit_survival(
                "y ~ x1 + x2", times, time="time", **MODEL
            ).summary(),
            lambda: smf.phreg("time ~ x1 + x2", times, status=times["y"] * 1).fit(),
        ),
    }


def reports():
    """Time a fit and its report, against statsmodels' fit of the pooled data alone."""
    for n in (200, 20_000):
        for name, calls in analyses(n).items():
            row(f"{name}, {n:,} units", *(seconds(each, 2) for each in calls))

    radon, times = wlnb.datasets.radon(), []
    options = {"group": "county", "rule": wlnb.Hierarchical(), "scale": "pooled"}
    for copies in (1, 10, 30):
        homes = [radon.assign(county=radon["county"] + f" {i}") for i in range(copies)]
        homes, repeats = pd.concat(homes, ignore_index=True), 1 + 20 // (copies + 4)
        ours = partial(wlnb.fit_each, "log_radon ~ 1", homes, **options)
        mixed = partial(smf.mixedlm, "log_radon ~ 1", homes, groups="county")
        times.append(seconds(ours, repeats))
        other = seconds(lambda mixed=mixed: mixed().fit(), repeats)
        row(
            f"`fit_each`, {85 * copies:,} counties, against `MixedLM`", times[-1], other
        )
    row("`fit_each`, 850 counties against 85", times[1], times[0], at_most=15)
