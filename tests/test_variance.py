"""Default intervals on data whose variance is not the family's."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import linalg, special, stats

import wlnb
from tests import synthetic
from tests.benchmarks import coverage
from wlnb import dispersion, intervals
from wlnb._solver.families import get_family
from wlnb._solver.rows import Rows
from wlnb.fusion import fuse
from wlnb.intervals.profile import Profile
from wlnb.model import Model
from wlnb.studies import draws

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::wlnb.FitWarning"),
]
close = np.testing.assert_allclose


def sandwich(fit):
    """Each coefficient's standard error and degrees of freedom."""
    profile = Profile(fit.fused.evidence, np.eye(len(fit.params)))
    reference = profile.reference
    return np.sqrt(profile.variance * reference.scale), reference.freedom


def bell_mccaffrey(x, y, unit):
    """CR2 standard errors and degrees of freedom, from the full hat matrix."""
    bread = np.linalg.inv(x.T @ x)
    rest = np.eye(len(x)) - x @ bread @ x.T
    columns = []
    for at in (unit == u for u in np.unique(unit)):
        root = np.linalg.inv(linalg.sqrtm(rest[np.ix_(at, at)]))
        columns.append(rest[:, at] @ root @ x[at] @ bread)
    g = np.transpose(columns, (2, 1, 0))
    values = np.linalg.eigvalsh(g.mT @ g)
    return np.linalg.norm(y @ g, axis=1), values.sum(1) ** 2 / (values**2).sum(1)


def seizures(**options):
    visits = wlnb.datasets.epilepsy().eval("young = age <= 25")
    if "cluster" not in options:
        visits = visits.groupby(["patient", "treated", "baseline", "young"]).sum()
    model = {"group": "young", "target": True, "family": "poisson"} | options
    return wlnb.fit(
        "seizures ~ treated + np.log(baseline)", visits.reset_index(), **model
    )


def test_gaussian_rows_get_hc2_on_bell_and_mccaffreys_degrees_of_freedom():
    formula, data = synthetic.sample("gaussian", (14, 30), 3, 1)
    peer = smf.ols(formula, data[:14]).fit(cov_type="HC2")
    _, freedom = bell_mccaffrey(peer.model.exog, peer.model.endog, np.arange(14))
    half = stats.t.isf(0.025, freedom) * peer.bse
    fit = synthetic.fit("gaussian", formula, data)
    close(fit.conf_int(), np.c_[peer.params - half, peer.params + half])


def test_one_mean_gets_students_t():
    _, data = synthetic.sample("gaussian", (7, 30), 1, 2)
    wanted = stats.ttest_1samp(data["y"][:7], 0)
    fit = synthetic.fit("gaussian", "y ~ 1", data)
    close(fit.conf_int().iloc[0], wanted.confidence_interval())
    close(fit.pvalues, wanted.pvalue)


def test_covariates_of_whole_clusters_get_cr2():
    formula, data = synthetic.sample("gaussian", (10, 10), 3, 3)
    rng = np.random.default_rng(3)
    data = data.loc[data.index.repeat(rng.integers(1, 7, 20))].reset_index(names="u")
    data["y"] += rng.normal(size=len(data))
    fit = synthetic.fit(
        "gaussian", formula, data.sample(frac=1, random_state=3), cluster="u"
    )
    own = data[data["site"] == 0]
    close(sandwich(fit), bell_mccaffrey(*synthetic.arrays(own)[0], own["u"].to_numpy()))


@pytest.mark.parametrize("kind", ["logit", "poisson", "gamma-inverse"])
@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
def test_many_clusters_get_statsmodels_sandwich(kind):
    formula, data = synthetic.sample(kind, (600, 30), 3, 4)
    data = data.loc[data.index.repeat(2)].assign(u=np.arange(1260) // 4)
    own = data[data["site"] == 0]
    model = smf.glm(formula, own, family=synthetic.FAMILIES[kind])
    peer = model.fit(cov_type="cluster", cov_kwds={"groups": own["u"]})
    close(sandwich(synthetic.fit(kind, formula, data, cluster="u"))[0], peer.bse, 0.01)


def test_a_poisson_sandwich_is_hc2_by_statsmodels_leverages():
    formula, data = synthetic.sample("poisson", (25, 30), 3, 5)
    peer = smf.glm(formula, data[:25], family=synthetic.FAMILIES["poisson"]).fit(
        tol=1e-13
    )
    rest = 1 - peer.get_hat_matrix_diag()
    parts = (
        peer.model.score_obs(peer.params) @ peer.cov_params() / np.sqrt(rest)[:, None]
    )
    found = sandwich(synthetic.fit("poisson", formula, data))[0]
    close(found, np.linalg.norm(parts, axis=0), rtol=1e-3)


def test_overdispersed_seizure_counts_are_not_significant():
    assert seizures(scale=1).pvalues["treated"] < 0.001
    quasi = seizures(scale="pearson")
    close(quasi.scale, 9.104, atol=0.001)  # From R, whose Wald test gives p = 0.233.
    close(quasi.pvalues["treated"], 0.233, atol=0.015)
    for fit in (seizures(), seizures(cluster="patient")):
        assert 0.15 < fit.pvalues["treated"] < 0.4
        assert wlnb.bootstrap_test(fit, "treated", n_resamples=999, rng=1).pvalue > 0.1
    assert "Pearson dispersion is 9.1" in " ".join(str(seizures().summary()).split())


def test_an_asserted_scale_sets_the_weights_and_the_default_does_not():
    paper = seizures(scale=1).weights
    close(seizures().weights, paper)
    close(seizures(scale=4).weights, paper ** (1 / 4))
    close(seizures(scale="pearson").weights, paper ** (1 / 9.104), rtol=1e-3)


def test_a_pooled_scale_is_that_of_one_regression_with_a_mean_for_each_group():
    homes = wlnb.datasets.radon()
    peer = smf.ols("log_radon ~ 0 + county", homes).fit()
    fit = wlnb.fit(
        "log_radon ~ 1", homes, group="county", target="Murray", scale="pooled"
    )
    close(fit.scale, peer.scale)
    close(fit.conf_int().iloc[0], peer.conf_int().loc["county[Murray]"])


@pytest.mark.parametrize("kind", ["gaussian", "logit", "poisson", "gamma-log"])
@pytest.mark.parametrize(
    "rule",
    [
        wlnb.LikelihoodRatio(),
        wlnb.EmpiricalBayes(),
        wlnb.CrossValidated(),
        wlnb.BoundedDrift({"x1": 0.2}),
        wlnb.Capped(wlnb.Fixed(1), 10),
    ],
)
def test_copying_each_units_rows_adds_no_information(kind, rule):
    formula, data = synthetic.sample(kind, (40, 60), 2, 6)
    data["y"] *= (
        3 if kind == "poisson" else 1
    )  # Clear of the floor at the family's own.
    data["u"] = (
        data.groupby("site").cumcount() // 2
    )  # Labels start again in each group.
    data = pd.concat([data] * 2)
    once, thrice = (
        synthetic.fit(kind, formula, pd.concat([data] * n), cluster="u", rule=rule)
        for n in (1, 3)
    )
    assert thrice.groups["size"].tolist() == [20, 30]
    close(thrice.weights, once.weights, rtol=1e-4)
    # Only the floor for counts, which is the family's variance, knows of the copies.
    allowed = 0.1 if kind in ("logit", "poisson") else 1e-6
    close(thrice.conf_int(), once.conf_int(), atol=allowed)
    spreads = [
        wlnb.bootstrap(f, n_resamples=50, rng=1).standard_error for f in (once, thrice)
    ]
    close(*spreads, rtol=0.02)


def test_the_likelihood_ratio_is_divided_by_the_design_effect():
    formula, data = synthetic.sample("gaussian", (60, 60), 2, 7)
    data["u"] = np.arange(120) // 3
    data["y"] += np.random.default_rng(7).normal(size=40)[data["u"]]
    options = {"groups": data["u"][:60], "use_correction": False}
    peer = smf.ols(formula, data[:60]).fit(cov_type="cluster", cov_kwds=options)
    effect = (
        np.trace(np.linalg.solve(peer.normalized_cov_params, peer.cov_params())) / 2
    )
    known = synthetic.fit("gaussian", formula, data, scale=effect * 20 / 18)
    close(synthetic.fit("gaussian", formula, data, cluster="u").weights, known.weights)


def test_cross_validation_leaves_out_whole_units():
    formula, data = synthetic.sample("gaussian", (24, 40), 2, 8)
    data["u"] = np.arange(64) // 3 + data["site"]
    data["y"] += 0.5 * data["site"]

    def error(weight):
        total = 0
        for _, left_out in data[:24].groupby("u"):
            rest = data.drop(left_out.index)
            peer = smf.wls(
                formula, rest, weights=np.where(rest["site"], weight, 1)
            ).fit()
            total += ((left_out["y"] - peer.predict(left_out)) ** 2).sum()
        return total

    rule = wlnb.CrossValidated()
    best = synthetic.fit("gaussian", formula, data, cluster="u", rule=rule).weights[1]
    assert 0 < best < 1
    assert error(best) < min(error(0.97 * best), error(1.03 * best))


@pytest.mark.parametrize("size", ["cluster", "trials"])
def test_holdout_and_the_bootstrap_keep_units_whole(size):
    # Within a unit all responses are equal, so a split unit would count 20 times over.
    units = pd.DataFrame({"site": 0, "y": np.arange(40) % 2, "u": range(40), "n": 20})
    if size == "cluster":
        fit = synthetic.fit("logit", "y ~ 1", pd.concat([units] * 20), cluster="u")
    else:
        fit = synthetic.fit("logit", "y ~ 1", units.eval("y = 20 * y"), trials="n")
    plain, n_train = (
        synthetic.fit("logit", "y ~ 1", units),
        20 if size == "cluster" else 400,
    )
    errors = [
        wlnb.holdout_error(each, n_train=n, n_splits=2000, rng=1)["fused"].mean()
        for each, n in ((fit, n_train), (plain, 20))
    ]
    close(*errors, rtol=0.01)
    assert errors[0] > 2 * np.log(2) + 0.05
    close(*(wlnb.bootstrap(each, rng=1).standard_error for each in (fit, plain)), 0.03)


def test_too_few_units_are_refused_and_one_treated_unit_has_no_limits():
    formula, data = synthetic.sample("poisson", (40, 40), 2, 9)
    data["u"] = np.arange(80) // 4
    with pytest.raises(ValueError, match="it has 2 units, and 2 coefficient"):
        synthetic.fit("poisson", formula, data.assign(u=data["u"] // 5), cluster="u")
    with pytest.raises(ValueError, match="Leave scale out"):
        synthetic.fit("poisson", formula, data, cluster="u", scale=1)
    fit = synthetic.fit("poisson", "y ~ t", data.eval("t = u % 10 == 0"), cluster="u")
    assert np.isinf(fit.conf_int()).to_numpy().tolist() == [[0, 0], [1, 1]]
    assert fit.pvalues.iloc[1] == 1
    assert "rests on a single unit" in " ".join(str(fit.summary()).split())
    few = synthetic.fit("poisson", formula, data.assign(u=data["u"] // 2), cluster="u")
    with pytest.raises(ValueError, match="5 independent units, too few"):
        wlnb.bootstrap_test(few, "x1")


def test_a_separated_source_of_two_units_has_the_familys_information():
    # With half an event and half a non-event, each arm has 0.5 events in 4 trials.
    formula, data = synthetic.sample("logit", (80, 6), 2, seed=3)
    data = data.assign(x1=data.index % 2, unit=data.index // 3 + data["site"])
    data.loc[80:, ["y", "unit"]] = np.c_[np.zeros(6), np.repeat([0, 1], 3)]
    evidence = synthetic.fit("logit", formula, data, cluster="unit").fused.evidence
    arm = 4 * (0.5 / 4) * (3.5 / 4) / evidence.scales[0, 1]
    close(evidence.information[0, 1], arm * np.array([[2, 1], [1, 1]]), rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_a_source_that_can_estimate_no_shared_term_has_no_design_effect(seed):
    # Its own two terms explain the third, and what is left is rounding error.
    x = np.random.default_rng(seed).normal(size=(9, 2)) @ [[1, 0, 0.3], [0, 1, 0.7]]
    assert np.isnan(dispersion.design_effect(x.T @ x, x[:5].T @ x[:5], 2))
    twice = dispersion.design_effect(x.T @ x, 2 * x.T @ x, 1)
    close(twice, 2)


def test_weighted_rows_drawn_twice_have_the_sandwich_of_two_rows():
    formula, data = synthetic.sample("logit", (40, 20), 2, seed=4)
    data["w"] = np.exp(data["x1"] / 3)
    evidence = synthetic.fit("logit", formula, data, row_weights="w").fused.evidence
    rows, rng = evidence.groups[0], np.random.default_rng(4)
    picks, y = rng.integers(40, size=(1, 40)), rng.integers(2, size=(1, 40)) * 1.0
    merged = draws._merged(rows, picks, y, np.full((1, 40), 0.5))
    apart = Rows(rows.family, rows.x[..., picks[0]], y, weight=rows.weight[0, picks])
    one, other = (
        Profile(wlnb.Evidence(evidence.model, [each]), np.eye(2)).reference.scale
        for each in (merged, apart)
    )
    close(one, other, rtol=1e-6)


def test_a_source_that_lends_nothing_decides_nothing():
    own, treated = np.arange(440) < 40, np.arange(440) % 2
    y = np.where(own, 0.6, 3) * treated + np.random.default_rng(0).normal(size=440)
    data = pd.DataFrame({"site": 1 - own, "treated": treated, "y": y})
    fit = synthetic.fit("gaussian", "y ~ treated", data, borrow=["treated"])
    assert fit.weights[1] < 1e-4
    close(fit.pvalues["treated"], stats.ttest_ind(y[0:40:2], y[1:40:2]).pvalue)


@pytest.mark.parametrize("n", [*range(5, 31), None])
def test_one_proportion_or_one_count_is_covered_whatever_its_mean(n):
    counts, family = np.arange((n or 40) + 1.0), "binomial" if n else "poisson"
    model = Model.assemble(get_family(family), ["Intercept"], ["target"], (0,))
    rows = model.rows(
        np.ones((1, 1)), counts[:, None] / (n or 1), trials=np.full(1, n or 1.0)
    )
    fused = fuse(wlnb.Evidence(model, [rows]), wlnb.Fixed(0))
    lower, upper = intervals.confidence(fused, np.eye(1), 0.05, None)
    # Coverage is least just outside somebody's limits.
    truth = np.r_[lower[1:, 0] - 1e-6, upper[:-1, 0] + 1e-6]
    truth = truth if n else truth[truth < 3]
    law = stats.binom(n, special.expit(truth)) if n else stats.poisson(np.exp(truth))
    covered = (lower <= truth) & (truth <= upper)
    assert (law.pmf(counts[:, None]) * covered).sum(0).min() >= 0.92


@pytest.mark.parametrize(
    ("family", "link", "kind", "n"),
    [
        ("gaussian", "gaussian", "unequal spread", 40),
        ("gaussian", "gaussian", "clustered", 30),
        ("binomial", "logit", "overdispersed", 30),
        ("binomial", "probit", "clustered", 30),
        ("poisson", "poisson", "overdispersed", 40),
        ("poisson", "poisson", "clustered", 30),
        ("gamma", "gamma-log", "clustered", 30),
        ("gamma", "gamma-inverse", "model right", 40),
    ],
)
def test_the_level_holds_in_both_tails(family, link, kind, n):
    point = {"seed": 0, "family": family, "link": link, "kind": kind, "n": n}
    table = coverage.measure(point | {"p": 3, "drift": 2}, n_reps=3000)
    assert table["coverage"].between(0.93, 0.975).all() and table["tail"].max() < 0.04


@pytest.mark.parametrize(
    ("kind", "options"), [("poisson", {}), ("logit", {"trials": "n"}), ("gaussian", {})]
)
def test_the_bootstrap_test_and_drift_curves_are_as_noisy_as_the_data(kind, options):
    rng, treated = np.random.default_rng(10), np.arange(400) % 4 == 0
    y = {
        "poisson": rng.negative_binomial(2, 0.2, 400),
        "logit": rng.binomial(20, rng.beta(3, 3, 400)),
        "gaussian": rng.normal(size=400) * (1 + 2 * treated),
    }[kind]
    data = pd.DataFrame(
        {"site": np.arange(400) // 200, "t": treated * 1, "y": y, "n": 20}
    )
    fit = synthetic.fit(kind, "y ~ t", data, rule=wlnb.Fixed(0), **options)
    peer = smf.glm(
        "y ~ t",
        data[:200].assign(y=y[:200] / (20 if options else 1)),
        family=synthetic.FAMILIES[kind],
    )
    error = peer.fit(cov_type="HC0").bse["t"]
    null = wlnb.bootstrap_test(fit, "t", n_resamples=2000, rng=1).null_statistics
    close(null.std(), error, rtol=0.1)
    # An effect of 1.96 true standard errors is found half of the time.
    curves = wlnb.drift_curves(
        fit, "t", [error], truth=1.96 * error, n_reps=1000, rng=1
    )
    close(curves[["power", "h"]].iloc[0], [0.5, 1], atol=0.12)


@pytest.mark.parametrize(
    "options", [{"family": "poisson"}, {"family": "binomial", "trials": 20}]
)
def test_a_scenario_draws_counts_with_its_dispersion(options):
    world = wlnb.Scenario((400, 5), ([1], [1]), scale=4, **options)
    found = wlnb.simulate(world, {"own": wlnb.Fixed(0)}, n_reps=2000, scale=1, rng=1)
    # An interval half as long as it should be covers 67% of the time.
    close(found.summary()["coverage"], 2 * stats.norm.cdf(1.96 / 2) - 1, atol=0.03)
