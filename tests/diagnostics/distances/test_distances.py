import tracemalloc
from types import SimpleNamespace

import numpy as np
import ot
import pytest
import xarray as xr
from scipy import optimize, stats

from diagnostics.distances import total_variation, transport, wasserstein
from diagnostics.distances.sample_distances import tv_distance, wasserstein_distance
from tests.support.helpers import MAX_Z_SCORE
from tests.support.series import simulate_ar1

AS_POINTS = {"axes": ("draw",)}
for_both_distances = pytest.mark.parametrize("distance", [tv_distance, wasserstein_distance])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_quantiles(distribution, count=10_000):
    return distribution.ppf((np.arange(count) + 0.5) / count)


def test_three_point_distributions():
    points, p, q = np.arange(3), np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
    assert total_variation.compute_tv(p, q) == pytest.approx(0.3)
    a, b = np.repeat(points, [5, 3, 2]), np.repeat(points, [4, 6, 10]).astype(float)
    for order in 1, 2:
        assert transport.compute_wasserstein_1d(points, points, order, p, q) ** order == pytest.approx(0.6)
        assert transport.solve_transport(abs(points[:, None] - points), order, p, q) ** order == pytest.approx(0.6)
        for other in b, stats.rv_discrete(values=(points, q)), stats.rv_discrete(values=(points - 2, q))(loc=2):
            assert wasserstein_distance(a, other, order).value ** order == pytest.approx(0.6)
            assert (tv_distance(a, other).value, tv_distance(other, a).joint) == (pytest.approx(0.3), True)


def test_neither_distance_controls_the_other():
    uniform = make_quantiles(stats.uniform())
    for other, tv, w1 in [(uniform + 1.1, 1, 1.1), (uniform + 100 * (uniform > 0.95), 0.05, 5)]:
        assert wasserstein_distance(uniform, other).value == pytest.approx(w1)
        # Bins of mass 1/40 isolate the slice that moved.
        assert tv_distance(uniform, other, bins=40).value == pytest.approx(tv)
        assert tv_distance(uniform, other).value <= tv + 1e-12


@pytest.mark.parametrize("shift", [0.5, 2.0])
def test_a_shifted_normal(shift):
    a, distribution = make_quantiles(stats.norm()), stats.norm(shift)
    for other in make_quantiles(distribution, 7000), distribution:
        result, expected = tv_distance(a, other), 2 * stats.norm.cdf(shift / 2) - 1
        assert expected - 0.005 < result.value < expected + 2 / 7000
        assert (result.method, result.joint) == ("binned", False)
        for p in 1, 2, 3.5:
            assert wasserstein_distance(a, other, p).value == pytest.approx(shift, rel=1e-3)


def test_moments_of_distributions_are_distances_from_a_point():
    zeros = np.zeros(10)
    for distribution in (
        stats.norm(1, 2),
        stats.t(5),
        stats.lognorm(1),
        stats.beta(0.5, 0.5),
        stats.poisson(900),
        stats.geom(0.01),
    ):
        assert wasserstein_distance(zeros, distribution, 2).value == pytest.approx(
            np.sqrt(distribution.moment(2)), rel=1e-5
        )
    assert tv_distance(zeros, stats.poisson(2)).value == pytest.approx(1 - np.exp(-2))
    assert tv_distance(zeros, stats.bernoulli(0.99), bins=4).value == pytest.approx(0.99)
    assert tv_distance(zeros + 0.5, stats.poisson(2)).value == pytest.approx(1)


@pytest.mark.parametrize(("distribution", "p"), [(stats.cauchy(), 1), (stats.t(2), 2), (stats.zipf(2), 1)])
def test_an_infinite_distance_is_not_reported_as_finite(distribution, p):
    with pytest.raises(ValueError, match=r"too heavy|too many points"):
        wasserstein_distance(np.arange(10), distribution, p)


def test_discrete_columns_are_compared_jointly_while_the_cells_allow(rng):
    coin = np.arange(400) % 2 == 0
    result = tv_distance(np.c_[coin, coin], np.c_[coin, ~coin], **AS_POINTS)
    assert (result.value, result.joint) == (1, True)
    result = tv_distance(*rng.integers(5, size=(2, 400, 70)), **AS_POINTS)
    assert (result.method, result.joint) == ("marginal", False)
    assert tv_distance(*rng.integers(10**9, size=(2, 400))).method == "binned"


@pytest.mark.parametrize("sizes", [(30, 30), (30, 17)])
def test_against_scipy(sizes, rng):
    a, b = rng.normal(size=(sizes[0], 3)), rng.gamma(2, size=(sizes[1], 3))
    marginals = [stats.wasserstein_distance(x, y) for x, y in zip(a.T, b.T, strict=True)]
    assert wasserstein_distance(a[:, 0], b[:, 0]).value == pytest.approx(marginals[0])
    marginal, sliced, exact = (wasserstein_distance(a, b, method=m, **AS_POINTS) for m in ("marginal", "auto", "exact"))
    assert marginal.value == pytest.approx(max(marginals))
    assert exact.value == pytest.approx(stats.wasserstein_distance_nd(a, b))
    assert max(marginal.value, sliced.value) < exact.value
    assert (marginal.joint, sliced.joint, exact.joint) == (False, False, True)


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("sizes", [(60, 60), (60, 41)])
def test_against_pot(p, sizes, rng):
    a, b = rng.normal(size=(sizes[0], 4)), rng.standard_t(2, size=(sizes[1], 4))
    directions = stats.uniform_direction(4).rvs(9, random_state=rng).T
    assert wasserstein_distance(a[:, 0], b[:, 0], p).value ** p == pytest.approx(
        ot.wasserstein_1d(a[:, 0], b[:, 0], p=p)
    )
    sliced = ot.sliced_wasserstein_distance(a, b, p=p, projections=directions)
    assert wasserstein_distance(a, b, p, projections=3 * directions, **AS_POINTS).value == pytest.approx(sliced)
    exact = ot.emd2([], [], ot.dist(a, b, "euclidean") ** p) ** (1 / p)
    assert wasserstein_distance(a, b, p, method="exact", **AS_POINTS).value == pytest.approx(exact)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("method", ["marginal", "sliced", "exact"])
def test_units_only_scale_the_distance(unit, method, rng):
    a, b = rng.normal(size=(30, 2)), rng.normal(size=(25, 2))
    original, scaled = (wasserstein_distance(a * u, b * u, 2, method=method, **AS_POINTS) for u in (1, unit))
    assert (scaled.value / unit, scaled.noise_floor / unit) == pytest.approx((original.value, original.noise_floor))


def compute_floor_error(results, slack=0.0):
    """Return how far the mean floor is from the mean value, beyond a relative `slack`, in Monte Carlo errors."""
    differences, floor = [r.value - r.noise_floor for r in results], np.mean([r.noise_floor for r in results])
    return (abs(np.mean(differences)) - slack * floor) / stats.sem(differences)


FLOORS = {
    "binned": (lambda a, b: tv_distance(a, b), 1, 0),
    "binned, to a distribution": (lambda a, b: tv_distance(a, stats.norm()), 1, 0),
    "discrete": (lambda a, b: tv_distance(a > 0, b > 0), 2, 0),
    "line": (lambda a, b: wasserstein_distance(a, b), 1, 0),
    "line, discrete": (lambda a, b: wasserstein_distance(a.round(), b.round()), 1, 0),
    "line, to a distribution": (lambda a, b: wasserstein_distance(a, stats.norm()), 1, 0),
    "sliced": (lambda a, b: wasserstein_distance(a, b, projections=5), 3, 0),
    # These floors are documented as good to about 30%.
    "line, second order": (lambda a, b: wasserstein_distance(a, b, 2), 1, 0.3),
    "worst binned": (lambda a, b: tv_distance(a, b), 10, 0.3),
    "worst line": (lambda a, b: wasserstein_distance(a, b, method="marginal"), 10, 0.3),
    "exact": (lambda a, b: wasserstein_distance(a[:1, :100], b[:1, :100], method="exact"), 2, 0.3),
}


def measure_floor_error(case, rho, rng):
    distance, columns, slack = FLOORS[case]
    pairs = ([simulate_ar1(rng, (chains, 500, columns), rho) for chains in (4, 2)] for _ in range(60))
    return compute_floor_error([distance(a, b) for a, b in pairs], slack)


@pytest.mark.parametrize("rho", [0, 0.9])
@pytest.mark.parametrize("case", FLOORS)
def test_the_floor_is_the_mean_distance_between_samples_of_one_distribution(case, rho, rng):
    assert measure_floor_error(case, rho, rng) < MAX_Z_SCORE


@pytest.mark.parametrize(("case", "module"), [("binned", total_variation), ("line", wasserstein)])
def test_a_floor_that_ignores_autocorrelation_is_caught(case, module, rng, monkeypatch):
    monkeypatch.setattr(module, "estimate_indicator_times", lambda values, lows, highs: np.ones(len(lows)))
    assert measure_floor_error(case, 0.9, rng) > MAX_Z_SCORE


def test_known_floors(rng):
    chains = simulate_ar1(rng, (20, 2000), 0.9)
    assert np.mean([tv_distance(x, stats.norm()).noise_floor for x in chains]) == pytest.approx(0.059, rel=0.05)
    a, b = rng.normal(size=(2, 40_000))
    assert tv_distance(a, b, bins=10).noise_floor == pytest.approx(np.sqrt(9 / 20_000 / (2 * np.pi)), rel=0.05)
    assert wasserstein_distance(a, b).noise_floor == pytest.approx(1.8 / 200, rel=0.05)


def test_the_exact_floor_shows_the_bias_in_ten_dimensions_and_ignores_a_shift(rng):
    a, b = rng.normal(size=(2, 200, 10))
    same, shifted = (wasserstein_distance(a, b + shift, 2, method="exact", **AS_POINTS) for shift in (0, 5))
    assert [same.value**2, same.noise_floor**2] == pytest.approx([6, 6], rel=0.1)
    assert shifted.noise_floor < shifted.value / 5


@for_both_distances
def test_the_floor_is_shown_beside_the_estimate(distance, rng):
    result = distance(*rng.normal(size=(2, 4, 100, 3)))
    assert f"{result.value:.3g} (noise floor {result.noise_floor:.2g})" in repr(result)
    assert "lower bound" in repr(result)


def test_large_samples_are_subsampled_in_bounded_memory(rng):
    a, b = rng.normal(size=(100_000, 2)), rng.normal(size=(70_000, 2))
    wasserstein_distance(a[:9], b[:9], method="exact", **AS_POINTS)
    tracemalloc.start()
    result = wasserstein_distance(a, b, method="exact", max_points=300, **AS_POINTS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * a.nbytes
    assert "subsampled to 300 and 300" in repr(result)


def test_large_discrete_samples_need_no_subsampling(rng):
    a = rng.integers(3, size=(3000, 2))
    result = wasserstein_distance(a, np.tile(a + np.array([3, 4]), (2, 1)), method="exact", **AS_POINTS)
    assert (result.value, result.notes) == (pytest.approx(5), ())


def test_solver_failure_is_an_error(rng, monkeypatch):
    a, b = rng.normal(size=(9, 2)), rng.normal(size=(7, 2))
    with pytest.raises(RuntimeError, match="solver failed"):
        transport.solve_transport(
            np.array([[1e-12, 2e-12, 1], [1, 1, 0]]), 2, np.array([0.5, 0.5]), np.array([0.25, 0.25, 0.5])
        )
    monkeypatch.setattr(optimize, "linprog", lambda *_, **__: SimpleNamespace(success=False, message="out of time"))
    with pytest.raises(RuntimeError, match="out of time"):
        wasserstein_distance(a, b, method="exact", **AS_POINTS)


@for_both_distances
def test_variables_are_matched_by_name_axis_and_label(distance, rng):
    z = rng.normal(size=(2, 50, 2, 2)) + 10 * np.arange(4).reshape(2, 2)
    a = xr.Dataset({"mu": (("chain", "draw"), -z[..., 1, 1]), "z": (("chain", "draw", "i", "j"), z)}, {"i": ["p", "q"]})
    b = a[["z", "mu"]].transpose("j", "i", "draw", "chain").isel(i=[1, 0])
    assert distance(xr.DataTree.from_dict({"posterior": a}), b).value == 0
    for other in a.rename(mu="nu"), a[["z"]], a.isel(j=[0]), a.assign_coords(i=["p", "r"]), rng.normal(size=(2, 50, 5)):
        with pytest.raises(ValueError, match="the samples"):
            distance(a, other)


@for_both_distances
def test_a_set_of_points_is_not_mistaken_for_chains(distance, rng):
    a, b = rng.normal(size=(2, 500, 20))
    for pair in (a, b), ({"x": a}, {"x": b}), (a.tolist(), stats.norm()):
        with pytest.raises(ValueError, match=r"axes=\('draw',\)"):
            distance(*pair)
    assert "10 points in 20 dimensions" in repr(distance(a[:10], b[:10]))
    assert distance(a, b, axes=("chain", "draw")).value == pytest.approx(distance(a.ravel(), b.ravel()).value)
    assert distance(a, b, axes=("draw", "chain")).noise_floor == distance(a.T, b.T).noise_floor


@for_both_distances
def test_invalid_chains_are_named(distance, rng):
    a, b = rng.normal(size=(2, 4, 200, 3))
    b[1] = b[1, 0]
    assert "Chain 1 got stuck" in repr(distance(a, b))
    for value, cause in (np.inf, "infinity"), (np.nan, "NaN"):
        b[2, 5, 1] = value
        with pytest.raises(ValueError, match=rf"sample b has {cause} in x\[1\] \(chain 2\)"):
            distance(a, b)


def test_a_multivariate_distribution_is_sampled_and_says_so(rng):
    result = wasserstein_distance(rng.normal(size=(4, 500, 2)), stats.multivariate_normal([0, 3]), method="marginal")
    assert abs(result.value - 3) < MAX_Z_SCORE * np.sqrt(1 / 2000 + 1 / 10_000)
    assert "10,000 independent draws" in repr(result)
    assert "x[1]" in repr(result)


def test_invalid_arguments_are_rejected(rng):
    a = rng.normal(size=(2, 30, 2))
    for options in {"p": 0.5}, {"p": np.inf}, {"method": "fast"}, {"projections": 0}, {"projections": np.ones((3, 2))}:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
            wasserstein_distance(a, a, **options)
    for x, y in (
        (a, stats.norm()),
        (a[0, :, 0], stats.norm([0, 1])),
        (a[0, :, 0], stats.norm(0, -1)),
        ([1.0], [1.0, 2.0]),
    ):
        with pytest.raises(ValueError):
            tv_distance(x, y)
    with pytest.raises(ValueError, match="bins"):
        tv_distance(a, a, bins=1)
    with pytest.raises(TypeError, match="both distributions"):
        tv_distance(stats.norm(), stats.norm())
