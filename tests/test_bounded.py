"""BoundedDrift, its interval, and the tools that vary the drift."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import wlnb
from tests import synthetic
from wlnb import BoundedDrift, theory

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
close = np.testing.assert_allclose


def means(gap=0.3, level=0.0, **options):
    """A target of variance 1, and two sources whose pooled variance is 1/9."""
    data = pd.DataFrame(
        {"y": level + np.r_[0, [gap] * 9], "site": [0] + [1] * 4 + [2] * 5}
    )
    return synthetic.fit("gaussian", "y ~ 1", data, scale=1, **options)


def births(formula="low ~ lwt", **options):
    data = wlnb.datasets.birthweight()
    options = {"group": "race", "target": "other", "family": "binomial"} | options
    return wlnb.fit(formula, data.assign(visits=data["ftv"].clip(upper=2)), **options)


@pytest.mark.parametrize("bound", [0, 0.25, 3])
@pytest.mark.parametrize("cap", [None, 2])
def test_one_mean_has_the_minimax_weight_and_the_folded_normal_interval(bound, cap):
    fit = means(rule=BoundedDrift({"Intercept": bound}), max_borrowed=cap)
    weight = min(theory.minimax_weight(1 / 9, bound), (cap or 9) / 9)
    close(fit.weights, [1, weight, weight])
    w2 = 9 * weight / (1 + 9 * weight)
    error = np.sqrt((1 - w2) ** 2 + w2**2 / 9)
    worst = stats.foldnorm(w2 * bound / error, scale=error)
    close(fit.conf_int().iloc[0], w2 * 0.3 + np.array([-1, 1]) * worst.ppf(0.95))
    close(fit.pvalues, worst.sf(w2 * 0.3))
    assert f"{bound} in Intercept" in fit.assumption


@pytest.mark.parametrize("hold", [None, "x2"])
def test_the_interval_is_that_of_the_linear_map_from_responses_to_estimates(hold):
    formula, data = synthetic.sample("gaussian", (8, 6, 7), 3, 1)
    data["x1"] += 2 * data["site"] + data["x2"]
    bounds, options = {"x1": 0.3, "x2": 0.1}, {"scale": 2, "hold": hold}
    fit = synthetic.fit("gaussian", formula, data, rule=BoundedDrift(bounds), **options)
    options |= {"rule": wlnb.Fixed(fit.weights), "borrow": list(bounds)}
    linear = np.transpose(
        [
            synthetic.fit("gaussian", formula, data.assign(y=y), **options).params
            for y in np.eye(21)
        ]
    )
    bias = sum(
        abs(linear @ (c * data[term] * (data["site"] == g)))
        for term, c in bounds.items()
        for g in (1, 2)
    )
    error = np.sqrt(2 * (linear**2).sum(1))
    close(
        fit.conf_int()["upper"] - fit.params,
        stats.foldnorm.ppf(0.95, bias / error, 0, error),
    )


def test_a_factors_bound_holds_for_each_level():
    whole = births("low ~ C(visits)", rule=BoundedDrift({"C(visits)": 0.3}))
    each = BoundedDrift(dict.fromkeys(whole.params.index[1:], 0.3))
    close(whole.conf_int(), births("low ~ C(visits)", rule=each).conf_int())
    curves = wlnb.drift_curves(whole, "C(visits)[T.1]", [0.3], n_reps=500, rng=1)
    assert curves["coverage"].item() > 0.92
    with pytest.raises(ValueError, match="one coefficient"):
        wlnb.tipping_point(whole, "C(visits)")


@pytest.mark.parametrize(
    "family, error, noise, level, centre",
    [
        ("gaussian", 1, 1, 0, 0),
        ("gaussian", 1, 9, 0, 0),
        ("gaussian", 1, 1, 3, 2),
        ("binomial", 2, 1, -1, 1),
        ("poisson", 1, 1, 0.5, -1),
    ],
)
def test_the_level_holds_to_the_edge_of_the_bound(family, error, noise, level, centre):
    rng, bound = np.random.default_rng(2), error / np.sqrt(40) / 4
    x = stats.norm.ppf((np.arange(40) + 0.5) / 40)
    options = {"family": family, "scale": (1, noise)}
    options["covariates"] = [x, np.tile(x, 9) + centre]
    studies = [
        wlnb.Scenario((40, 360), ([0, 0.3], [level, 0.3 + drift]), **options)
        for drift in (-bound, bound)
    ]
    rules = {"bounded": BoundedDrift({"x1": bound})}
    table = wlnb.simulate(studies, rules, n_reps=5000, rng=rng).summary()
    assert table["coverage"].between(0.938, 0.975).all()
    if noise == 1:
        rules["alone"] = wlnb.Fixed(0)
        table = wlnb.simulate(
            studies[0], rules, n_reps=200, measures="length", terms="x1", rng=rng
        )
        bounded, alone = table.summary()["length"]
        assert bounded < alone / 2


def test_many_small_noisy_sources_do_not_break_the_level():
    study = wlnb.Scenario([20] + [6] * 30, [[0, 0]] * 31, scale=[1] + [9] * 30)
    rules = {"bounded": BoundedDrift({"x1": 0})}
    table = wlnb.simulate(study, rules, n_reps=3000, terms="x1", rng=3).summary()
    assert 0.938 < table["coverage"].item() < 0.965


@pytest.mark.parametrize("bounds", [{}, 0.1, {"lwt": -1}, {"lwt": np.inf}, {"age": 1}])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="bound|age"):
        births(rule=BoundedDrift(bounds))


@pytest.mark.parametrize("cap", [None, 30])
def test_the_interval_touches_the_null_at_the_tipping_point(cap):
    bound = wlnb.tipping_point(births(max_borrowed=cap), "lwt")
    refit = births(rule=BoundedDrift({"lwt": bound}), max_borrowed=cap)
    close(refit.conf_int().loc["lwt", "upper"], 0, atol=1e-10)
    close(wlnb.tipping_point(refit, "lwt"), bound)


def test_a_conclusion_may_need_no_bound_or_survive_none():
    fixed = wlnb.Fixed(1)
    assert wlnb.tipping_point(means(level=3, rule=fixed), "Intercept") == np.inf
    assert wlnb.tipping_point(means(rule=fixed), "Intercept") == 0
    assert wlnb.tipping_point(means(rule=fixed), "Intercept", null=-3) == np.inf
    # The target alone is significant too, but on the other side.
    assert 0 < wlnb.tipping_point(means(9, -3, rule=fixed), "Intercept") < 3


def test_a_treatment_effect_tips_on_the_bound_for_the_controls():
    table = {
        "site": [0, 0, 1],
        "treated": [0, 1, 0],
        "y": [3, 14, 30],
        "n": [10, 24, 120],
    }

    def fit(bound):
        rule, data = BoundedDrift({"Intercept": bound}), pd.DataFrame(table)
        return synthetic.fit("logit", "y ~ treated", data, trials="n", rule=rule)

    close(fit(wlnb.tipping_point(fit(0.1), "treated")).pvalues["treated"], 0.05)
    unbounded = synthetic.fit("logit", "y ~ treated", pd.DataFrame(table), trials="n")
    with pytest.raises(ValueError, match="drift_in='Intercept'"):
        wlnb.tipping_point(unbounded, "treated")
    assert wlnb.tipping_point(unbounded, "treated", null=-3) == np.inf


def test_drift_curves_match_the_local_limit_whatever_the_origin():
    x = 130 + np.tile(np.arange(10.0), 5)
    data = pd.DataFrame({"x": x, "y": 0.1 * x, "site": np.arange(50) // 10 > 0})
    data["site"] = data["site"].astype(int)
    fit = synthetic.fit("gaussian", "y ~ x", data, scale=1)
    error, h = 1 / np.sqrt(82.5), np.array([0, 2, -4])
    curves = wlnb.drift_curves(fit, "x", h * error, n_reps=20_000, rng=4)
    close(curves["h"], h)
    assert (abs(curves["coverage"] - 0.95) < 0.01).all()
    power = stats.foldnorm.sf(stats.norm.isf(0.025), 0.1 / error)
    close(curves["target_power"], power, atol=0.01)

    rng = np.random.default_rng(5)
    z1, z2 = rng.standard_normal((2, 200_000, 1, 2))
    d = z2 / 2 + np.c_[0 * h, h] - z1
    share = stats.logistic.cdf(np.log(4) - (d**2).sum(-1) / 2)
    risk = ((z1[..., 1] + share * d[..., 1]) ** 2).mean(0)
    assert (abs(curves["mse_ratio"] - risk) < 4 * curves["mse_ratio_mcse"] + 0.01).all()


def test_drift_curves_keep_the_rule_the_cap_and_the_trials():
    data = pd.DataFrame({"site": [0, 1], "y": [200, 4000], "n": [400, 8000]})
    options = {"trials": "n", "rule": wlnb.Fixed({1: 1}), "max_borrowed": 400}
    fit = synthetic.fit("logit", "y ~ 1", data, **options)
    curves = wlnb.drift_curves(fit, "Intercept", [0, 0.2], n_reps=20_000, rng=6)
    close(curves["mean_weight"], 0.05)
    close(curves["mse_ratio"], theory.fixed_mse(0.5, 1, 0.05, [0, 2]), rtol=0.04)


def test_drift_curves_keep_exposure_borrow_and_hold():
    data = pd.DataFrame(
        {"site": [0, 0, 1, 1], "x": [0, 1, 0, 1], "y": [400, 800, 900, 1800]}
    )
    data["years"] = [10, 10, 1, 1]
    options = {"exposure": "years", "rule": wlnb.Fixed(1), "borrow": "x"}
    fit = synthetic.fit("poisson", "y ~ x", data, **options)
    curves = wlnb.drift_curves(fit, "x", [0], n_reps=10_000, rng=7)
    close(curves["mse_ratio"], 4 / 13, rtol=0.06)
    assert curves["power"].item() == 1
    held = synthetic.fit("poisson", "y ~ x", data, hold="x", **options)
    curves = wlnb.drift_curves(held, "x", [0.1], truth=0, n_reps=5000, rng=8)
    close(curves[["mse_ratio", "power"]].iloc[0], [1, 0.05], atol=0.01)


def test_drifts_with_no_valid_mean_are_left_out():
    fit = synthetic.fit(
        "gamma-inverse", *synthetic.sample("gamma-inverse", (20, 40), 1, 9)
    )
    with pytest.warns(wlnb.FitWarning, match="left out"):
        curves = wlnb.drift_curves(fit, "Intercept", [-9, 0], n_reps=20, rng=1)
    assert curves["drift"].tolist() == [0]
    with pytest.raises(ValueError, match="no valid mean"):
        wlnb.drift_curves(fit, "Intercept", [-9])


def test_the_plot_draws_the_curves():
    curves = wlnb.drift_curves(births(), "lwt", n_reps=40, rng=10)
    panels = wlnb.plot.drift_curves(curves).figure.axes
    for panel, measure in zip(panels, ["mse_ratio", "coverage", "power"], strict=True):
        close(panel.lines[0].get_xydata(), curves[["drift", measure]])
    _, ax = plt.subplots()
    assert wlnb.plot.drift_curves(curves, "power", ax=ax) is ax
    with pytest.raises(ValueError, match="wlnb.drift_curves"):
        wlnb.plot.drift_curves(births())
    plt.close("all")


@pytest.mark.parametrize(
    ("sizes", "levels", "bound", "options"),
    [
        ((30, 2, 19, 19), [0, 0, 0, 0], 0, {"scale": (1, 400, 1, 1)}),
        ((3, 200), [0, 0], 0, {}),
        ((25, 25, 25), [0, 0, 0], 0, {}),
        ((30, 100), [1, 1.1], 0.1, {"family": "poisson", "scale": 5}),
        ((30, 100), [0, 0.1], 0.1, {"family": "binomial", "trials": 20, "scale": 4}),
        ((1, 1), [-4, -2], 2, {"family": "binomial", "trials": (30, 1000)}),
        ((1, 1), [-4.3, -2.3], 2, {"family": "binomial", "trials": (10, 60)}),
        ((1, 1), [-3, -2], 1, {"family": "poisson", "exposure": (20, 1000)}),
    ],
)
def test_a_true_bound_covers_tiny_groups_noisy_ones_and_rare_events(
    sizes, levels, bound, options
):
    world = wlnb.Scenario(sizes, [[level] for level in levels], **options)
    rules = {"bounded": BoundedDrift({"Intercept": bound})}
    table = wlnb.simulate(world, rules, n_reps=3000, rng=11).summary()
    assert table["coverage"].item() > 0.935


def external_controls(formula="y ~ treated", bounds=None, **options):
    rng = np.random.default_rng(12)
    data = pd.DataFrame(
        {"site": np.arange(600) // 200 > 0, "age": rng.normal(50, 9, 600)}
    )
    data = data.assign(site=data["site"] * 1, treated=np.arange(600) < 100)
    data = data.assign(treated=data["treated"] * 1, y=rng.random(600) < 0.3)
    rule = BoundedDrift(bounds) if bounds else wlnb.Fixed(0.5)
    return synthetic.fit("logit", formula, data, rule=rule, **options)


def test_external_controls_drift_in_their_level_and_past_the_bound():
    fit = external_controls(bounds={"Intercept": 0.1})
    curves = wlnb.drift_curves(fit, "treated", [0, 0.1, 1], truth=0, n_reps=1000, rng=1)
    assert curves["drift_in"].tolist() == ["Intercept"] * 3
    assert curves["power"][:2].max() < 0.07 and curves["power"][2] > 0.5
    assert "Intercept" in wlnb.plot.drift_curves(curves, "power").get_xlabel()
    plt.close("all")
    wide = wlnb.drift_curves(
        external_controls(bounds={"Intercept": 2}), "treated", n_reps=2
    )
    close(wide["drift"].max(), 4)
    with pytest.raises(ValueError, match="Choose drift_in from 'Intercept'"):
        wlnb.drift_curves(fit, "treated", drift_in="treated")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ treated + age", {"bounds": {"Intercept": 0.2}}),
        ("y ~ treated + age", {"bounds": {"Intercept": 0.2, "age": 0.01}}),
        ("y ~ treated + age", {"borrow": "Intercept"}),
        ("y ~ treated * age", {"borrow": "treated"}),
        ("y ~ 0 + C(treated) + age", {"borrow": "C(treated)"}),
        ("y ~ age + I(age**2)", {"borrow": "age"}),
    ],
)
def test_a_term_that_refers_to_age_0_is_not_shared_until_age_is_centred(
    formula, options
):
    with pytest.raises(ValueError, match=r"outside the data.*center\(x\)"):
        external_controls(formula, **options)

    def centred(text):
        return text.replace("age", "center(age)")

    options = {
        name: {centred(k): c for k, c in value.items()}
        if name == "bounds"
        else centred(value)
        for name, value in options.items()
    }
    assert external_controls(centred(formula), **options).params.notna().all()


def test_an_intercept_may_be_bounded_beside_a_slope_that_is_shared_exactly():
    bounds = {"Intercept": 0.2, "age": 0}
    raw = external_controls("y ~ treated + age", bounds)
    own = external_controls(
        "y ~ treated + center(age)", {"Intercept": 0.2, "center(age)": 0}
    )
    close(raw.conf_int(terms="treated"), own.conf_int(terms="treated"), rtol=1e-5)


@pytest.mark.parametrize("kind", ["logit", "poisson"])
def test_a_held_term_gets_about_the_targets_own_limits_in_any_units(kind):
    formula, data = synthetic.sample(kind, (40, 200), 4, 14)

    def limits(unit, **options):
        rows = data.assign(x1=(data["x1"] + 1.5) * unit)
        rule = BoundedDrift({"x1": 0.3 / abs(unit)})
        fit = synthetic.fit(kind, formula, rows, rule=rule, hold="Intercept")
        return fit.conf_int(**options).loc["Intercept"]

    for unit in (-1, 3, 0.7, -11):
        close(limits(unit), limits(1), rtol=1e-6)
    own = limits(1, method="target")
    close(limits(1), own, atol=0.05 * (own["upper"] - own["lower"]))


@pytest.mark.parametrize("kind", ["gaussian", "logit"])
def test_the_tipping_point_of_many_sources_is_where_the_interval_touches(kind):
    formula, data = synthetic.sample(kind, [25] * 30, 2, 13)
    fit = synthetic.fit(kind, formula, data)
    null = fit.conf_int().loc["x1", "lower"] + 0.03
    bound = wlnb.tipping_point(fit, "x1", null=null)
    refit = synthetic.fit(kind, formula, data, rule=BoundedDrift({"x1": bound}))
    close(refit.conf_int().loc["x1", "lower"], null, rtol=1e-6)
