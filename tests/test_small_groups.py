"""Separation, missing levels and the edges of a link, against independent solvers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special

import wlnb
from tests.synthetic import FAMILIES, arrays, fit, sample
from wlnb._solver.families import get_family
from wlnb._solver.newton import maximise
from wlnb._solver.rows import Rows
from wlnb.evidence import Evidence
from wlnb.fusion import fuse
from wlnb.model import Model

pytestmark = pytest.mark.filterwarnings("error", "ignore::wlnb.FitWarning")


def separable(x, y, limits):
    """Whether some direction improves a row without end and worsens none."""
    sign = np.where(np.isin(y, limits), 2 * y - 1, 0)
    signed = sign[:, None] * x
    best = optimize.linprog(
        -signed.sum(0),
        A_ub=-signed,
        b_ub=np.zeros(len(x)),
        A_eq=x * (sign == 0)[:, None],
        b_eq=np.zeros(len(x)),
        bounds=(-1, 1),
    )
    return best.fun < -1e-9


def small_stack(kind, n_reps, shared, seed):
    """Tiny resampled groups, many of them separated or short of a level."""
    rng, family = np.random.default_rng(seed), get_family(FAMILIES[kind])
    groups = []
    for n in (14, 8):
        x = np.array([np.ones(n), np.arange(n) < 3, rng.uniform(-1, 1, n)])
        mean = np.full((n_reps, n), 0.4)
        counts = rng.multinomial(n, np.full(n, 1 / n), n_reps).astype(float)
        groups.append(
            Rows(family, x[None], family.sample(rng, mean, 1, None), copies=counts)
        )
    return Model(family, ("a", "b", "c"), (0, 1), np.eye(3), shared), groups


@pytest.mark.parametrize("kind", ["logit", "probit", "poisson"])
def test_separation_agrees_with_a_linear_programme(kind):
    model, (rows, _) = small_stack(kind, 100, (0, 1, 2), seed=0)
    found = Evidence(model, [rows]).fits[0]
    wanted = [
        separable(rows.x[0].T[counts > 0], y[counts > 0], model.family.limits)
        for y, counts in zip(rows.y, rows.copies, strict=True)
    ]
    assert 10 < sum(wanted) < 90
    assert found.converged.all()
    assert found.separated.tolist() == wanted


@pytest.mark.parametrize("shared", [(0, 1, 2), (2,)])
@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind != "log-binomial"])
def test_a_batch_equals_a_loop(kind, shared):
    model, groups = small_stack(kind, 20, shared, seed=1)
    batch = fuse(Evidence(model, groups), wlnb.LikelihoodRatio())
    assert np.isfinite(batch.params).all(1).any()
    for i in range(20):
        # The loop repeats each row as often as it was drawn, and uses no counts.
        repeats = [np.repeat(range(g.n), g.copies[i].astype(int)) for g in groups]
        alone = [
            Rows(g.family, g.x[..., at], g.y[[i]][:, at])
            for g, at in zip(groups, repeats)
        ]
        one = fuse(Evidence(model, alone), wlnb.LikelihoodRatio())
        assert_allclose(batch.weights[i], one.weights[0], rtol=1e-5, atol=1e-12)
        assert_allclose(batch.params[i], one.params[0], rtol=1e-5, atol=1e-6)


def trial(*arms):
    return pd.DataFrame(arms, columns=["site", "treated", "y", "n"])


def test_a_source_with_no_treated_rows_is_judged_on_the_controls():
    data = trial((0, 0, 3, 12), (0, 1, 14, 24), (1, 0, 40, 100))
    result = fit("logit", "y ~ treated", data, trials="n")
    weight = (0.4 / 0.25) ** 3 * (0.6 / 0.75) ** 9
    assert_allclose(result.weights[1], weight, rtol=1e-7)
    rates = [(3 + 40 * weight) / (12 + 100 * weight), 14 / 24]
    assert_allclose(result.predict(data[:2]), rates, rtol=1e-7)


def test_an_event_free_source_with_its_own_intercept_changes_nothing():
    data = trial((0, 0, 3, 12), (0, 1, 14, 24), (1, 0, 0, 9), (1, 1, 0, 9))
    with pytest.warns(wlnb.FitWarning, match="Separated.*: 1[.]"):
        result = fit("logit", "y ~ treated", data, trials="n", borrow="treated")
    assert_allclose(result.params, result.target_params, atol=1e-6)
    assert_allclose(result.groups["share"], [1, 0], atol=1e-6)


@pytest.mark.parametrize("gap", [1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("kind", ["logit", "probit"])
def test_a_source_narrowly_separated_by_its_own_terms_changes_nothing(kind, gap):
    formula, data = sample(kind, (80, 20), 3, seed=8)
    data.loc[80:, "x2"] = np.r_[np.linspace(-3, -gap, 10), np.linspace(gap, 3, 10)]
    data.loc[80:, "y"] = np.repeat([0, 1], 10)
    result = fit(kind, formula, data, borrow="x1", rule=wlnb.Fixed(0.5))
    own = sm.GLM(*arrays(data)[0][::-1], FAMILIES[kind]).fit(tol=1e-12)
    assert_allclose(result.params, own.params, atol=1e-6)


@pytest.mark.parametrize("kind", ["logit", "poisson"])
def test_a_sources_own_term_that_starts_deep_in_a_tail_is_still_fitted(kind):
    formula, data = sample(kind, (60, 60), 2, seed=9)
    data["f"] = list("uv") * 60
    result = fit(kind, f"{formula} + f", data, borrow="x1", rule=wlnb.Fixed(1))
    model, solution = result.fused.evidence.model, result.fused.solution
    start = solution.theta.copy()
    start[0, 1] -= model.working(80.0 * (np.array(model.names) == "f[T.v]"))
    found = maximise(result.fused.problem, start)
    wanted = smf.glm("y ~ x1 + f * C(site)", data, family=FAMILIES[kind]).fit()
    params = dict(zip(model.names, model.basis @ found.estimate[0]))
    assert found.converged[0]
    assert_allclose(params["x1"], wanted.params["x1"], rtol=1e-6)


def test_a_separated_target_has_an_infinite_estimate_of_its_own():
    data = trial((0, 0, 3, 12), (0, 1, 0, 10), (1, 0, 5, 20), (1, 1, 2, 20))
    result = fit("logit", "y ~ treated", data, trials="n")
    assert_allclose(result.target_params, [special.logit(0.25), -np.inf], rtol=1e-6)
    assert_allclose(result.weights[1], 0.9**10, rtol=1e-6)
    with pytest.raises(ValueError, match="hold names treated"):
        fit("logit", "y ~ treated", data, trials="n", hold="treated")


def test_a_source_with_a_risk_of_1_has_weight_0_on_the_log_link():
    data = trial((0, 0, 11, 12), (1, 0, 30, 30))
    assert fit("log-binomial", "y ~ 1", data, trials="n").weights[1] == 0


def test_one_treated_event_beside_many_controls_on_the_log_link():
    data = trial((0, 0, 3, 12), (0, 1, 9, 9), (1, 0, 3000, 10_000), (1, 1, 1, 1))
    result = fit("log-binomial", "y ~ treated", data, trials="n")
    assert_allclose(result.weights[1], 1.2**3 * (0.7 / 0.75) ** 9, rtol=1e-4)


def test_a_level_that_nobody_lends_is_nan_and_so_are_its_predictions():
    _, data = sample("gaussian", (20, 20), 1, seed=2)
    data["g"] = ["a", "b"] * 10 + ["a", "c"] * 10
    with pytest.warns(wlnb.FitWarning, match=r"g\[T.c\], so that estimate is NaN"):
        result = fit("gaussian", "y ~ g", data, rule=wlnb.Fixed(0))
    assert result.params.isna().tolist() == [False, False, True]
    means = [*data[:20].groupby("g")["y"].mean(), np.nan]
    assert_allclose(result.predict(pd.DataFrame({"g": list("abc")})), means)


@pytest.mark.parametrize("weight", [1e-3, 1e-30, 1e-200])
def test_a_faint_source_with_its_own_intercept_still_converges(weight):
    formula, data = sample("logit", (80, 80), 2, seed=3)
    data.loc[80:, "x1"] *= -6
    result = fit("logit", formula, data, borrow="x1", rule=wlnb.Fixed(weight))
    x = np.c_[data["site"] == 0, data["x1"], data["site"]]
    by_row = np.where(data["site"], max(weight, 1e-12), 1)
    wanted = sm.GLM(data["y"], x, FAMILIES["logit"], var_weights=by_row).fit(tol=1e-14)
    assert_allclose(result.params, wanted.params[:2], rtol=1e-6)


@pytest.mark.parametrize("weight", [1e-8, 1e-20, 1e-100])
@pytest.mark.parametrize(
    ("kind", "params"), [("gamma-inverse", [2, -1.5]), ("log-binomial", [-1.5, 1.3])]
)
def test_a_faint_source_holds_the_fit_on_the_edge_of_the_link(kind, params, weight):
    # The target's own line gives no valid mean at the source's x = 4. So the maximum
    # has eta = 0 there, and is the target's best line through that point.
    family, x = FAMILIES[kind], np.linspace(0, 1, 100)
    mean = family.link.inverse(params[0] + params[1] * x)
    y = get_family(family).sample(np.random.default_rng(4), mean, 0.1, None)
    data = pd.DataFrame({"site": [0] * 100 + [1, 1], "x": [*x, 0, 4], "y": [*y, 1, 1]})
    with pytest.warns(wlnb.FitWarning, match="rows of 1 .* on the edge"):
        result = fit(kind, "y ~ x", data, rule=wlnb.Fixed(weight))
    best = optimize.minimize_scalar(
        lambda slope: family.deviance(y, family.link.inverse(slope * (x - 4))),
        bounds=sorted(np.sign(params[1]) * np.array([0.01, 2])),
        options={"xatol": 1e-10},
    )
    assert_allclose(result.params, [-4 * best.x, best.x], rtol=1e-6)


def lacking_a_level(kind):
    """A target with levels v and w, and a source that has u too."""
    _, data = sample(kind, (60, 60), 2, seed=3)
    return data.assign(f=list("vw") * 30 + list("uvw") * 20)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_target_without_the_reference_level_can_test_its_other_terms(kind):
    data = lacking_a_level(kind)
    whole = fit(kind, "y ~ x1 + f", data)
    alone = fit(kind, "y ~ x1 + f", data[data["site"] == 0])
    assert_allclose(
        whole.conf_int(method="target").loc["x1"], alone.conf_int().loc["x1"], 1e-5
    )
    recoded = fit(kind, "y ~ x1 + f", data.replace("u", "z"))
    one, other = (
        wlnb.bootstrap_test(each, "x1", n_resamples=20, rng=1).null_statistics
        for each in (whole, recoded)
    )
    assert_allclose(one, other, atol=1e-5)


@pytest.mark.parametrize(
    "rule",
    [wlnb.EmpiricalBayes(), wlnb.Hierarchical(), wlnb.CrossValidated(), wlnb.Fixed(1)],
)
@pytest.mark.parametrize("seed", range(6))
def test_a_shared_term_that_is_constant_in_every_group_changes_nothing(rule, seed):
    formula, data = sample("poisson", (30, 40), 2, seed)
    data["z"] = np.random.default_rng(seed).normal(size=2)[data["site"]]
    plain = fit("poisson", formula, data, rule=rule, borrow="x1")
    padded = fit("poisson", f"{formula} + z", data, rule=rule, borrow=["x1", "z"])
    assert_allclose(padded.groups, plain.groups, atol=1e-4)


def test_a_faint_source_of_a_level_leaves_other_variances_alone():
    data = lacking_a_level("gaussian")
    faint = fit("gaussian", "y ~ x1 + f", data, rule=wlnb.Fixed(1e-60))
    own = fit("gaussian", "y ~ x1 + f", data[data["site"] == 0])
    assert_allclose(*(each.conf_int(method="naive").loc["x1"] for each in (faint, own)))


@pytest.mark.parametrize("seed", range(4))
def test_an_empty_cell_of_a_level_that_only_the_target_has_is_refused(seed):
    _, data = sample("gaussian", (20, 40), 2, seed)
    data["f"] = list("uw") * 10 + list("uv") * 20
    data["t"] = np.r_[np.ones(20), np.tile([0, 0, 1, 1], 10)]
    with pytest.raises(ValueError, match=r"f\[T.w\]:t is collinear with f\[T.w\]"):
        fit("gaussian", "y ~ x1 + f * t", data)


def with_an_event_free_level(kind, seed):
    """A target whose level w has no events, and a source that has some there."""
    _, data = sample(kind, (90, 90), 2, seed)
    data["f"] = list("uvw") * 60
    empty = (data["site"] == 0) & (data["f"] == "w")
    return data.assign(y=data["y"].mask(empty, 0)), empty


@pytest.mark.parametrize("seed", range(5))
def test_an_event_free_level_leaves_the_other_intervals_alone(seed):
    data, empty = with_an_event_free_level("poisson", seed)
    whole = fit("poisson", "y ~ x1 + f", data, scale=1).conf_int()
    rest = fit("poisson", "y ~ x1 + f", data[(data["site"] == 0) & ~empty], scale=1)
    assert_allclose(whole[:3], rest.conf_int(), atol=2e-6)


@pytest.mark.parametrize("weight", [1e-20, 1e-80])
@pytest.mark.parametrize("kind", ["logit", "probit", "poisson"])
def test_a_faint_source_settles_an_event_free_level(kind, weight):
    data, empty = with_an_event_free_level(kind, seed=1)
    result = fit(kind, "y ~ x1 + f", data, rule=wlnb.Fixed(weight))
    rest = fit(kind, "y ~ x1 + f", data[(data["site"] == 0) & ~empty])
    assert_allclose(result.params[:3], rest.params, rtol=1e-6)
    # The level's score equation: the target's push balances the source's pull.
    eta = result.design.x @ result.params.to_numpy()
    score = get_family(FAMILIES[kind]).derivatives(eta, result.design.y)[0]
    pull = score[(data["f"] == "w") & ~empty].sum()
    assert_allclose(-score[empty].sum(), weight * pull, rtol=1e-3)


def test_a_probit_row_far_on_the_wrong_side_pulls_with_its_whole_force():
    data = trial((0, 0, 300, 1000), (0, 1, 700, 1000), (1, 100, 0, 1))
    result = fit("probit", "y ~ treated", data, trials="n", rule=wlnb.Fixed(0.01))

    def loss(beta):
        eta = beta[0] + beta[1] * data["treated"]
        failures = (data["n"] - data["y"]) * special.log_ndtr(-eta)
        return -(data["y"] * special.log_ndtr(eta) + failures) @ [1, 1, 0.01]

    best = optimize.minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-10)
    assert_allclose(result.params, best.x, rtol=1e-6)


@pytest.mark.parametrize(("n", "rtol"), [(1e6, 1e-6), (1e10, 1e-3)])
def test_an_empty_cell_beside_a_huge_one(n, rtol):
    data = trial((0, 0, 0.3 * n, n), (0, 1, 0, 10), (1, 0, 0.3 * n, n), (1, 1, 1, 20))
    result = fit("logit", "y ~ treated", data, trials="n")
    assert_allclose(result.weights[1], 0.95**10, rtol=rtol)


@pytest.mark.parametrize("kind", ["logit", "probit", "log-binomial"])
def test_the_most_trials_allowed_keep_the_digits_of_the_weight(kind):
    n, gap = 1e10, 5e4
    data = trial((0, 0, 0.3 * n, n), (1, 0, 0.3 * n + gap, n))
    weight = fit(kind, "y ~ 1", data, trials="n").weights[1]
    assert_allclose(weight, np.exp(-(gap**2) / (2 * 0.21 * n)), rtol=1e-4)


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="no long double")
@pytest.mark.parametrize("seed", range(3))
def test_raw_powers_of_a_year_give_the_weights_of_centred_ones(seed):
    _, data = sample("gaussian", (60, 60), 2, seed)
    data["t"] = np.random.default_rng(seed).integers(-12, 13, 120)
    formula = "y ~ t + I(t**2) + I(t**3) + I(t**4)"
    raw = fit("gaussian", formula, data.assign(t=data["t"] + 2010))
    assert_allclose(raw.weights, fit("gaussian", formula, data).weights, rtol=1e-6)


def test_every_fit_with_a_risk_of_1_gets_the_half_event_correction():
    # Uncorrected, the row on the edge would have an information of 1e4 or more.
    x, seen = np.linspace(0, 1, 30), []
    scenario = wlnb.Scenario(
        (30, 30), [[-1.2, 1.1]] * 2, family="binomial", link="log", covariates=(x, x)
    )

    def spy(evidence):
        seen.append((evidence.params(0).sum(1), evidence.information[:, 0, 0, 0]))
        return 0

    wlnb.simulate(scenario, {"spy": spy}, n_reps=500, measures=[], rng=0)
    ((log_risk, information),) = seen
    assert (log_risk > -1e-4).sum() > 100
    assert information[log_risk > -1e-4].max() < 1e3
