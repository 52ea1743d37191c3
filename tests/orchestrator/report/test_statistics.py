import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from orchestrator.report.statistics import Estimate, Variance, difference, holm, over_seeds

USERS = 300
ONE_EACH = np.ones(USERS, dtype=int)


def hits(rng, seeds, events, ease, *, effect=0.0, seed_noise=0.0, taste=0.0):
    """A variant's hits per seed and user. `taste` is how much it suits some users more than others."""
    odds = ease + effect + taste * rng.normal(size=len(events)) + seed_noise * rng.normal(size=(seeds, 1))
    return rng.binomial(events, 1 / (1 + np.exp(-odds))).astype(float)


def share_called_different(sweeps, seeds, *, events=ONE_EACH, variants=1, effect=0.0, paired=True, **noise):
    rng = np.random.default_rng(0)
    called = 0
    for _ in range(sweeps):
        ease = rng.normal(-1.5, 1, len(events))
        reference = hits(rng, seeds, events, ease, **noise)
        others = [hits(rng, seeds, events, ease, effect=effect, **noise) for _ in range(variants)]
        estimates = [difference(other, reference, events, paired=paired) for other in others]
        called += min(holm([estimate.p_value() for estimate in estimates])) < 0.05
    return called / sweeps


def test_interval_over_seeds_is_students():
    values = [0.071, 0.075, 0.069, 0.078, 0.074]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    estimate = over_seeds(values)
    assert (estimate.mean - estimate.margin(), estimate.mean + estimate.margin()) == pytest.approx(
        (low, high)
    )


def test_without_seeds_it_is_the_paired_t_test_over_users():
    a, b = np.random.default_rng(1).random((2, 1, USERS))
    expected = stats.ttest_rel(a[0], b[0])
    estimate = difference(a, b, ONE_EACH, paired=True)
    assert estimate.p_value() == pytest.approx(expected.pvalue)
    assert estimate.mean + estimate.margin() == pytest.approx(expected.confidence_interval().high)


def test_when_all_users_agree_it_is_the_paired_t_test_over_seeds():
    a, b = np.random.default_rng(2).random((2, 5, 1))
    expected = stats.ttest_rel(a[:, 0], b[:, 0])
    estimate = difference(a.repeat(USERS, axis=1), b.repeat(USERS, axis=1), ONE_EACH, paired=True)
    assert estimate.p_value() == pytest.approx(expected.pvalue)
    assert estimate.mean - estimate.margin() == pytest.approx(expected.confidence_interval().low)


def test_the_variance_is_that_of_the_two_way_analysis_of_variance():
    rng = np.random.default_rng(3)
    d = rng.normal(size=(6, 1)) + rng.normal(size=USERS) + rng.normal(size=(6, USERS))
    residual = d - d.mean(axis=0) - d.mean(axis=1, keepdims=True) + d.mean()
    seeds, users = USERS * d.mean(axis=1).var(ddof=1), 6 * d.mean(axis=0).var(ddof=1)
    expected = (seeds + users - (residual**2).sum() / (5 * (USERS - 1))) / d.size
    estimate = difference(d, np.zeros_like(d), ONE_EACH, paired=True)
    assert sum(source.value for source in estimate.sources) == pytest.approx(expected)


def test_users_with_several_events_are_left_out_whole():
    rng = np.random.default_rng(4)
    events = rng.integers(1, 20, 40)
    a, b = rng.binomial(events, 0.4, (2, 1, 40)).astype(float)
    without = [np.delete(a - b, user).sum() / np.delete(events, user).sum() for user in range(40)]
    mean = (a - b).sum() / events.sum()
    estimate = difference(a, b, events, paired=True)
    assert estimate.mean == pytest.approx(mean)
    assert estimate.sources[-1].value == pytest.approx(39 / 40 * ((np.array(without) - mean) ** 2).sum())


def test_repeating_every_event_adds_no_evidence():
    a, b = np.random.default_rng(5).integers(0, 2, (2, 5, USERS)).astype(float)
    once, tenfold = (difference(n * a, n * b, n * ONE_EACH, paired=True) for n in (1, 10))
    assert tenfold.p_value() == pytest.approx(once.p_value())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 8), st.floats(0, 0.5), st.floats(0, 1))
def test_never_bolder_than_either_simple_test_and_true_to_its_interval(seed, seeds, seed_noise, taste):
    rng = np.random.default_rng(seed)
    a, b = (hits(rng, seeds, ONE_EACH, 0, effect=e, seed_noise=seed_noise, taste=taste) for e in (0.3, 0))
    estimate = difference(a, b, ONE_EACH, paired=True)
    p = estimate.p_value()
    for means in (a - b).mean(axis=0), (a - b).mean(axis=1):
        if np.ptp(means) > 1e-12:
            assert p >= stats.ttest_1samp(means, 0).pvalue - 1e-9
    assert estimate.margin(p) == pytest.approx(abs(estimate.mean), abs=1e-9)
    assert difference(b, a, ONE_EACH, paired=True).p_value() == pytest.approx(p)


def test_degenerate_estimates():
    same = np.ones((3, USERS))
    assert difference(same, same, ONE_EACH, paired=True).p_value() == 1
    assert difference(same, 0 * same, ONE_EACH, paired=True).p_value() == 0
    assert Estimate(1, (Variance(1e-12, 1), Variance(1e-6, 10**6))).p_value() < 1e-5


def test_holm_on_paper():
    assert holm([0.04, 0.005, 0.03, 0.9]) == pytest.approx([0.09, 0.02, 0.09, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]


SKEWED = np.minimum(np.random.default_rng(6).zipf(1.7, USERS), 200)


@pytest.mark.parametrize(
    "case",
    [
        {"seeds": 5},
        {"seeds": 2, "seed_noise": 0.3, "taste": 0.7},
        {"seeds": 3, "seed_noise": 0.3, "taste": 0.7},
        {"seeds": 5, "seed_noise": 0.6},
        {"seeds": 10, "taste": 1.5},
        {"seeds": 5, "seed_noise": 0.3, "taste": 0.7, "paired": False},
        {"seeds": 5, "seed_noise": 0.1, "taste": 1.5, "events": SKEWED},
        {"seeds": 5, "seed_noise": 0.3, "taste": 0.7, "variants": 5},
    ],
    ids=lambda case: ",".join(key if key == "events" else f"{key}={case[key]}" for key in case),
)
def test_equal_variants_are_rarely_called_different(case):
    # 5%, and two standard errors of the simulation.
    assert share_called_different(2000, **case) <= 0.06


def test_a_planted_difference_is_found():
    assert share_called_different(200, 5, effect=0.7, seed_noise=0.1, taste=0.3) > 0.95


def test_the_detectable_effect_is_found_about_four_times_in_five():
    rng = np.random.default_rng(7)
    noise = [
        0.03 * rng.normal(size=(5, 1)) + 0.5 * rng.normal(size=USERS) + rng.normal(size=(5, USERS))
        for _ in range(500)
    ]
    estimates = [difference(d, np.zeros_like(d), ONE_EACH, paired=True) for d in noise]
    effect = np.mean([estimate.detectable() for estimate in estimates])
    assert 0.75 < np.mean([abs(e.mean + effect) > e.margin() for e in estimates]) < 0.9
