import numpy as np
import pytest
from scipy import stats

from diagnostics.convergence import curves as module
from diagnostics.convergence.curves import Reference, find_burn_in, make_window_edges
from tests.support.helpers import MAX_Z_SCORE, load_mutant
from tests.support.series import simulate_ar1


def compute_curves(values, reference=None, edges=None):
    """Compare `values` with all draws of `reference`, or by default with their own second half."""
    if reference is None:
        return Reference(values).compute_curves(edges=edges)
    return Reference(reference, start=0).compute_curves(values, edges)


def compute_excess_score(false_positives):
    """Return how far the false positive rate is above 5%, in standard errors."""
    return (np.mean(false_positives) - 0.05) / np.sqrt(0.05 * 0.95 / len(false_positives))


def test_a_shift_and_a_point_mass_have_their_closed_forms():
    grid = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    reference = np.random.default_rng(0).permutation(grid).reshape(4, 500, 1)
    values = np.stack([grid, grid + 2 * stats.norm.ppf(0.75), np.full(2000, 10)], axis=1)[..., None]
    curves = compute_curves(values, reference)
    assert curves.tv == pytest.approx([0, 0.5, 7 / 8], abs=1e-3)
    assert curves.wasserstein * grid.std() == pytest.approx([0, 2 * stats.norm.ppf(0.75), 10], abs=1e-9)


def test_wasserstein_is_a_close_lower_bound_of_scipys():
    rng = np.random.default_rng(1)
    values, reference = rng.normal(0.3, 2, (50, 40, 1)), rng.gamma(3, size=(4, 500, 1)) - 3
    exact = stats.wasserstein_distance(values.ravel(), reference.ravel()) / reference.std()
    assert 0.9 * exact < compute_curves(values, reference, np.array([0, 40])).wasserstein[0] <= exact + 1e-12


def test_a_window_is_never_compared_with_its_own_draws():
    values = np.zeros((2, 40, 1))
    values[:, 30:] = 1
    assert compute_curves(values, edges=np.array([0, 20, 30, 40])).tv.tolist() == [0.5, 1, 1]
    with pytest.raises(ValueError, match="leaves none"):
        compute_curves(values, edges=np.array([0, 40]))


@pytest.mark.parametrize(
    ("shape", "rho", "transform"),
    [
        ((16, 1000, 1), 0.0, np.positive),
        ((16, 1000, 1), -0.6, np.positive),
        ((16, 1000, 2), 0.9, np.positive),
        ((16, 200, 30), 0.3, np.positive),
        ((1, 5000, 2), 0.9, np.positive),
        ((16, 100, 2), 0.0, lambda x: x.repeat(5, axis=1)),
        ((16, 400, 3), 0.7, np.exp),
        ((16, 400, 3), 0.7, np.round),
        ((16, 1000, 2), 0.7, lambda x: x > 2.3),
    ],
)
def test_stationary_traces_need_no_burn_in(shape, rho, transform):
    rng = np.random.default_rng(2)
    false_positives = [find_burn_in(compute_curves(transform(simulate_ar1(rng, shape, rho)))) != 0 for _ in range(300)]
    assert compute_excess_score(false_positives) < MAX_Z_SCORE


def test_stationary_cross_sections_stay_inside_bands_that_are_not_far_too_wide():
    rng, ratios = np.random.default_rng(3), []
    for _ in range(200):
        curves = compute_curves(simulate_ar1(rng, (320, 50, 3), 0.8), simulate_ar1(rng, (16, 500, 3), 0.8))
        ratios.append([max(curves.tv / curves.tv_noise), max(curves.wasserstein / curves.wasserstein_noise)])
    assert (curves.stop - curves.start == 1).all()
    assert compute_excess_score(~(np.max(ratios, axis=1) <= 1)) < MAX_Z_SCORE
    assert (np.nanmedian(ratios, axis=0) > 0.5).all()


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("np.fmax(times, 1)", "np.ones_like(times)"),
        ("_BAND_FALSE_POSITIVE_RATE / (len(lengths) * len(self.autocorrelation_time))", "_BAND_FALSE_POSITIVE_RATE"),
    ],
)
def test_bands_that_ignore_correlation_or_multiplicity_are_caught(original, replacement, tmp_path):
    mutated, rng = load_mutant(module, original, replacement, tmp_path), np.random.default_rng(4)
    mutated._summarize_columns, mutated._compute_histogram = module._summarize_columns, module._compute_histogram
    references = (mutated.Reference(simulate_ar1(rng, (16, 200, 30), 0.6)) for _ in range(50))
    false_positives = [find_burn_in(reference.compute_curves()) != 0 for reference in references]
    assert compute_excess_score(false_positives) > MAX_Z_SCORE


@pytest.mark.parametrize(
    ("shape", "minimum", "maximum"), [((1, 5000, 3), 4, 40), ((16, 1000, 3), 18, 60), ((320, 400, 3), 30, 70)]
)
def test_a_distant_start_gets_a_sensible_burn_in(shape, minimum, maximum):
    """The mean is 10 * 0.9**t: 6.6 at t = 4, 1.5 at 18, 0.4 at 30, and 0.02 at 60."""
    rng, results = np.random.default_rng(5), []
    for _ in range(15):
        values = simulate_ar1(rng, shape, 0.9)
        values[..., 1] = simulate_ar1(rng, shape[:2], 0.9, start=10)
        curves = compute_curves(values)
        steps = find_burn_in(curves)
        results.append((np.inf if steps is None else steps, curves.worst_column[0]))
    steps, worst_column = np.median(results, axis=0)
    assert minimum <= steps <= maximum
    assert worst_column == 1


@pytest.mark.parametrize(
    "perturb",
    [
        pytest.param(lambda x: x + 6 * (np.arange(16) % 2)[:, None], id="alternate modes"),
        pytest.param(lambda x: x + 6 * (np.arange(16) == 3)[:, None], id="one chain elsewhere"),
        pytest.param(lambda x: x * (np.arange(16) != 3)[:, None], id="one chain stuck in the middle"),
        pytest.param(lambda x: x + np.linspace(0, 1, 1000), id="drift"),
        pytest.param(lambda x: x * np.linspace(1, 4, 1000), id="growing variance"),
        pytest.param(lambda x: x.cumsum(axis=1), id="random walk"),
    ],
)
def test_non_stationary_chains_get_no_burn_in(perturb):
    rng = np.random.default_rng(6)
    for _ in range(10):
        values = simulate_ar1(rng, (16, 1000, 3), 0.5)
        values[..., 2] = perturb(values[..., 2])
        curves = compute_curves(values)
        assert find_burn_in(curves) is None
        assert curves.worst_column[0] == 2


def test_one_random_walk_chain_gets_no_burn_in():
    walks = np.random.default_rng(7).standard_normal((30, 1, 2000, 1)).cumsum(axis=2)
    assert all(find_burn_in(compute_curves(walk)) is None for walk in walks)


def test_constant_and_nearly_constant_columns():
    rng = np.random.default_rng(8)
    reference = np.stack([np.full((8, 500), 3.0), rng.random((8, 500)) < 0.95], axis=2)
    values = np.array([[3.0, 1], [3, 0], [2, 1]])[None].repeat(100, axis=0)
    curves, fraction = compute_curves(values, reference), reference[..., 1].mean()
    assert curves.tv == pytest.approx([1 - fraction, fraction, 1])
    assert np.isfinite(curves).all()
    assert find_burn_in(compute_curves(np.ones((4, 100, 2)))) is None


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_results_are_scale_invariant(unit):
    values = simulate_ar1(np.random.default_rng(9), (4, 400, 2), 0.5, start=5)
    np.testing.assert_allclose(compute_curves(values * unit), compute_curves(values), rtol=1e-6)


def test_one_reference_serves_many_comparisons():
    trace, other = simulate_ar1(np.random.default_rng(10), (8, 400, 2), 0.5).reshape(2, 4, 400, 2)
    reference = Reference(trace)
    np.testing.assert_allclose(reference.compute_curves(other), compute_curves(other, trace[:, 200:]))
    np.testing.assert_allclose(reference.compute_curves(), compute_curves(trace))


@pytest.mark.parametrize("chains", [1, 16, 320])
@pytest.mark.parametrize("length", [3, 4, 9, 50, 1001])
def test_windows_cover_any_trace(chains, length):
    edges = make_window_edges(chains, length)
    assert (edges[0], edges[-1]) == (0, length)
    assert np.isfinite(compute_curves(np.random.default_rng(11).random((chains, length, 1))).tv).all()


def test_invalid_input_is_rejected():
    values = np.random.default_rng(12).random((2, 20, 2))
    for arguments, message in [
        ((values * np.nan,), "NaN"),
        ((values[0],), "shape"),
        ((values, values[..., :1]), "columns"),
        ((values, values, np.array([0, 21])), "edges"),
        ((values, values, np.array([5, 5])), "edges"),
    ]:
        with pytest.raises(ValueError, match=message):
            compute_curves(*arguments)
