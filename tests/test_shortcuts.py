"""What the solver does to save time changes no answer."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import wlnb
from tests import peer
from tests.synthetic import FAMILIES, arrays, fit, sample, truth
from wlnb._solver import each, newton
from wlnb._solver.families import get_family
from wlnb._solver.linalg import complement, inverse
from wlnb.studies import tipping

pytestmark = pytest.mark.filterwarnings("error", "ignore::wlnb.FitWarning")
RULES = [
    wlnb.LikelihoodRatio(),
    wlnb.EmpiricalBayes(),
    wlnb.Pretest(0.3),
    wlnb.BoundedDrift({"x1": 0.2}),
]


@pytest.mark.parametrize("kind", FAMILIES)
def test_single_precision_steps_leave_a_bootstrap_its_digits(kind, monkeypatch):
    result = fit(kind, *sample(kind, (150, 250), 3, seed=0))
    quick = wlnb.bootstrap(result, n_resamples=50, rng=1)
    monkeypatch.setattr(newton, "_ROUGH_STEPS", 0)
    slow = wlnb.bootstrap(result, n_resamples=50, rng=1)
    assert_allclose(quick.replicates, slow.replicates, atol=2e-7)
    assert_allclose(quick.weights, slow.weights, atol=2e-7)


@pytest.mark.parametrize("unit", [1e-45, 1e45])
@pytest.mark.parametrize("kind", ["gamma-log", "gamma-inverse"])
def test_responses_past_the_range_of_single_precision(kind, unit):
    formula, data = sample(kind, (80, 120), 2, seed=1)
    usual, extreme = (
        wlnb.bootstrap(fit(kind, formula, rows), n_resamples=30, rng=1)
        for rows in (data, data.assign(y=data["y"] * unit))
    )
    assert extreme.n_failed == 0
    assert_allclose(extreme.weights, usual.weights, atol=1e-6)


@pytest.mark.parametrize("size", [1e-9, 9e-4, 1.1e-3, 0.3, 6.8, 7.0, 30])
def test_losses_keep_their_digits_near_zero_and_in_the_tails(size):
    eta, exact = np.array([-size]), Decimal(-size)
    with localcontext(prec=60):
        logit = (1 + exact.exp()).ln()
        odds = exact.exp() / (1 - exact.exp())
    assert_allclose(get_family("binomial").loss(eta, 0 * eta), float(logit), 1e-12)
    assert_allclose(get_family("binomial", "log").information(eta), float(odds), 1e-12)


@pytest.mark.parametrize("n_forms", [0, 1, 3])
def test_free_directions_span_the_null_space_and_leave_the_rest_unmixed(n_forms):
    forms = np.random.default_rng(2).normal(size=(4, n_forms, 6)) * [1, 0, 9, 1, 1, 0]
    for form, free in zip(forms, complement(forms), strict=True):
        wanted = linalg.null_space(form) if n_forms else np.eye(6)
        assert_allclose(free @ free.T, wanted @ wanted.T, atol=1e-14)
        assert np.count_nonzero(free[[1, 5]], axis=1).tolist() == [1, 1]


@pytest.mark.parametrize("p", [4, 16])
def test_an_inverse_keeps_the_digits_of_a_faint_variable(p):
    root = np.random.default_rng(3).normal(size=(5, p, 3 * p))
    units = np.outer(*[np.resize([1e-60, 1, 1e-20, 1e30], p)] * 2)
    found = inverse(root @ root.mT * units) * units
    assert_allclose(found, np.linalg.inv(root @ root.mT), atol=1e-13)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "gamma-log"])
def test_many_small_sources_get_statsmodels_weights(kind):
    formula, data = sample(kind, [40, *range(12, 42)], 2, seed=4)
    params, weights, _ = peer.fuse(FAMILIES[kind], arrays(data))
    result = fit(kind, formula, data)
    assert_allclose(result.weights.iloc[1:], weights, rtol=1e-3, atol=1e-9)
    assert_allclose(result.params, params, atol=1e-5)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gaussian", {}),
        ("gaussian", {"scale": "pooled"}),
        ("gamma-log", {"scale": "pearson", "row_weights": "w"}),
        ("poisson", {"exposure": "w"}),
        ("logit", {}),
    ],
)
def test_sources_in_a_stack_equal_sources_one_at_a_time(
    kind, options, rule, monkeypatch
):
    # Some have too few rows, some are separated, and all are of different lengths.
    formula, data = sample(kind, [50, *range(2, 14), 30, 45], 3, seed=5)
    data["w"] = np.random.default_rng(5).uniform(0.5, 2, len(data))

    def results():
        result = fit(kind, formula, data, rule=rule, **options)
        resampled = wlnb.bootstrap(result, n_resamples=5, rng=1)
        return result.groups, result.conf_int(), resampled.replicates

    stacked = results()
    monkeypatch.setattr(each, "_MOST_VALUES", 0)
    for one, other in zip(stacked, results(), strict=True):
        assert_allclose(one, other, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_padding_does_not_make_a_separated_source_possible(seed, monkeypatch):
    # The target is on the edge of the link, where the solver's tolerance is widest.
    formula, data = sample("log-binomial", [20, *[2] * 10, 250], 3, seed)
    data.loc[data["site"].between(1, 10), "y"] = 0
    stacked = fit("log-binomial", formula, data).weights
    monkeypatch.setattr(each, "_MOST_VALUES", 0)
    assert_allclose(stacked, fit("log-binomial", formula, data).weights, atol=1e-5)


@pytest.mark.parametrize("borrow", [None, ["x1"]])
def test_simulated_sources_in_a_stack_equal_sources_one_at_a_time(borrow, monkeypatch):
    sizes = [40, *range(8, 28, 2)]
    params = [truth("logit", 2)] * len(sizes)
    world = wlnb.Scenario(sizes, params, family="binomial", borrow=borrow)

    def results():
        table = wlnb.simulate(world, dict(enumerate(RULES)), n_reps=15, rng=1)
        return table.replicates[["estimate", "weight", "covered"]]

    stacked = results()
    monkeypatch.setattr(each, "_MOST_VALUES", 0)
    assert_allclose(stacked, results(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("scale", [None, "pearson", "pooled"])
@pytest.mark.parametrize("kind", ["gaussian", "logit", "poisson"])
def test_a_sources_like_rows_are_merged_with_their_spread(kind, scale, rule):
    formula, data = sample(kind, (40, 90), 2, seed=6)
    tied = data["x1"].mask(data["site"] == 1, data["x1"].round())
    untied = tied + (data["site"] == 1) * 1e-11 * data.index
    merged, apart = (
        wlnb.bootstrap_test(
            fit(kind, formula, data.assign(x1=x), rule=rule, scale=scale),
            "x1",
            n_resamples=20,
            rng=1,
        ).null_distribution
        for x in (tied, untied)
    )
    assert_allclose(merged, apart, atol=1e-6)


@pytest.mark.parametrize("share", [0.3, 0.75, 0.9, 1.5])
@pytest.mark.parametrize("options", [{}, {"cluster": "unit"}])
def test_a_summary_of_large_data_finds_the_whole_searchs_tipping_point(
    share, options, monkeypatch
):
    formula, data = sample("poisson", (1200, 4000), 2, seed=7)
    frailty = np.random.default_rng(7).poisson(1, len(data) // 4).repeat(4)
    data = data.assign(unit=data.index // 4, y=data["y"] * frailty)
    result = fit("poisson", formula, data, **options)
    estimate, lower = result.tidy().loc[1, ["estimate", "lower"]]
    null = estimate + share * (lower - estimate)
    quick = wlnb.tipping_point(result, "x1", null=null)
    monkeypatch.setattr(tipping, "_MANY_ROWS", np.inf)
    assert_allclose(quick, wlnb.tipping_point(result, "x1", null=null), rtol=1e-6)
    assert (quick > 0, quick == np.inf) == (share > 0.5, share > 1)
