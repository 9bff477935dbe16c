"""The theorems of `diagnostics.theory` on a finite chain, with their constants found and their hypotheses checked."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from diagnostics.finite.mixing import MAX_PAIRED_STATES, Mixing
from diagnostics.finite.spectrum import Spectrum
from diagnostics.theory import contraction, coupling, drift
from diagnostics.theory.bound import Bound, HypothesisError, clear_assumptions, log1m, require_hypothesis

MAX_SUBSET_STATES = 16
_MIN_DRIFT_RATE = 1e-12
_MAX_LEVEL_SETS = 50
_BLOCK_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16)
_DRIFT_RATES = np.r_[np.arange(0, 0.99, 0.01), 1 - np.geomspace(0.01, 1e-6, 21)].tolist()
_WHOLE_SPACE_MARGIN = 1e6
"""The level of a set that contains every state exceeds V by at least this."""
_MASS_TOLERANCE = 1e-12
_CONTRACTION_TOLERANCE = 1e-9
"""A factor within this of 1 may be a rounding error, and does not count as a contraction."""


def _select_best_bound(make_bound: Callable[[Any], Bound], options: Iterable) -> Bound:
    """Return the best bound over the `options` that satisfy its hypotheses. If none does, raise the first error."""
    bounds = []
    errors = []
    for option in options:
        try:
            bounds.append(make_bound(option))
        except HypothesisError as error:
            errors.append(error)
    if not bounds:
        raise errors[0]
    return clear_assumptions(min(bounds, key=lambda bound: (bound.steps() or math.inf, bound.log_rate)))


class Theorems(Mixing, Spectrum):
    """The methods of `FiniteChain` for drift and contraction bounds."""

    def _read_lyapunov_function(self, V: Any, minimum: float, theorem: str) -> np.ndarray:
        values = self._read_values(V)
        require_hypothesis(values.min() >= minimum, theorem, f"a function V of at least {minimum}")
        return values

    def _list_small_sets(self, values: np.ndarray, states: Iterable | None) -> list[np.ndarray]:
        """Return the mask of `states` if given, or else masks of sublevel sets of V."""
        if states is not None:
            return [self._make_mask(states)]
        levels = np.quantile(np.unique(values), np.linspace(0, 1, _MAX_LEVEL_SETS), method="lower")
        return [values <= level for level in np.unique(levels)]

    def _compute_drift(self, values: np.ndarray, inside: np.ndarray) -> drift.Drift:
        next_values = self.P @ values
        rate = float(np.max(next_values[~inside] / values[~inside], initial=_MIN_DRIFT_RATE))
        b = float(np.max((next_values - rate * values)[inside], initial=0))
        return drift.Drift(rate, b, values[~inside].min(initial=math.inf))

    def _compute_minorization(self, inside: np.ndarray, steps: int = 1) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the minorization constant epsilon on a set, epsilon times nu, and the distributions from the set."""
        distributions = self._propagate(self._make_point_masses(inside), steps)
        return min(float(distributions.min(axis=0).sum()), 1.0), distributions.min(axis=0), distributions

    def drift(self, V: Any, states: Iterable) -> drift.Drift:
        """The tightest drift of `V`, which is at least 1, towards a set of `states`."""
        result = self._compute_drift(self._read_lyapunov_function(V, 1, "A drift"), self._make_mask(states))
        result.check("A drift")
        return result

    def roberts_rosenthal_bound(
        self, V: Any, start: Any, states: Iterable | None = None, steps: int | None = None
    ) -> Bound:
        """Roberts and Rosenthal's bound from `start`, for `V` >= 1. `states` and `steps` are optimised by default."""
        values = self._read_lyapunov_function(V, 1, "Roberts and Rosenthal's bound")
        distribution = self._read_distribution(start)
        self._require_ergodic("Roberts and Rosenthal's bound")

        def make_bound(option: tuple[np.ndarray, int]) -> Bound:
            inside, block_length = option
            epsilon, overlap, distributions = self._compute_minorization(inside, block_length)
            peak = float(np.max((distributions - overlap) @ values))
            mean = float((distribution + self._pi) @ values / 2)
            return drift.roberts_rosenthal_bound(
                self._compute_drift(values, inside),
                epsilon,
                peak=max(peak, 1 - epsilon),
                start=max(mean, 1),
                steps=block_length,
            )

        sets = self._list_small_sets(values, states)
        proper = [inside for inside in sets if not inside.all()] or sets  # on the whole space it is Doeblin's bound
        return _select_best_bound(make_bound, itertools.product(proper, _BLOCK_LENGTHS if steps is None else [steps]))

    def rosenthal_bound(self, V: Any, start: Any, rate: float | None = None, level: float | None = None) -> Bound:
        """Rosenthal's bound from `start`, for `V` >= 0. The drift `rate` and the `level` are optimised by default."""
        values = self._read_lyapunov_function(V, 0, "Rosenthal's bound")
        distribution = self._read_distribution(start)
        next_values = self.P @ values
        # A level just below the next value of V has the same small set, and gives the best drift.
        levels = [
            np.nextafter(values[~inside].min(initial=2 * values.max() + _WHOLE_SPACE_MARGIN), 0)
            for inside in self._list_small_sets(values, None)
        ]
        epsilons = {
            set_level: self._compute_minorization(values <= set_level)[0]
            for set_level in (levels if level is None else [level])
        }

        def make_bound(option: tuple[float, float]) -> Bound:
            rate, level = option
            b = max(float(np.max(next_values - rate * values)), 0)
            return drift.rosenthal_bound(rate, b, epsilons[level], start=float(distribution @ values), level=level)

        rates = _DRIFT_RATES if rate is None else [rate]
        return _select_best_bound(make_bound, itertools.product(rates, epsilons))

    def baxendale_bound(self, V: Any, states: Iterable | None = None) -> Bound:
        """Baxendale's rate, for `V` >= 1. The small set of `states` is optimised by default."""
        name = "Baxendale's bound"
        values = self._read_lyapunov_function(V, 1, "Baxendale's bound")
        require_hypothesis(self.is_reversible(), name, "a reversible chain")
        require_hypothesis(
            self.is_nonnegative_definite(), name, "a non-negative definite chain, and this has a negative eigenvalue"
        )

        def make_bound(inside: np.ndarray) -> Bound:
            epsilon, overlap, distributions = self._compute_minorization(inside)
            require_hypothesis(
                overlap[inside].any(), name, "a minorization whose distribution gives the small set some mass"
            )
            return drift.baxendale_bound(
                self._compute_drift(values, inside).rate, max(float(np.max(distributions @ values)), 1), epsilon
            )

        return _select_best_bound(make_bound, self._list_small_sets(values, states))

    def floors(self) -> tuple[Bound, Bound]:
        """The best rates that Rosenthal's and Baxendale's constants could give, over every V and every small set."""
        if self.size > MAX_SUBSET_STATES:
            raise MemoryError(f"the floors try every set of states, which is done only for up to {MAX_SUBSET_STATES}")
        P = self._to_dense("the floors")
        pi = self._pi
        overlap = np.ones((1, self.size))
        mass = np.zeros(1)
        for state in range(self.size):
            overlap = np.vstack([overlap, np.minimum(overlap, P[state])])
            mass = np.r_[mass, mass + pi[state]]
        log_failure = np.array([log1m(epsilon) for epsilon in overlap[mass > 0].sum(axis=1)])
        mass = mass[mass > 0]
        return (
            drift.make_floor_bound("Rosenthal's", log_failure[mass >= 0.5 - _MASS_TOLERANCE].min()),
            drift.make_floor_bound("Baxendale's", np.min(log_failure / np.floor(1 / mass + _MASS_TOLERANCE))),
        )

    def _compute_contraction_factors(self, metric: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance between each pair of states, and the factor by which one step changes it."""
        if self.size > MAX_PAIRED_STATES:
            raise MemoryError(
                f"contraction compares every pair of states, which is done only for up to {MAX_PAIRED_STATES}"
            )
        P = self._to_dense("contraction")
        positions_or_distances = self._read_metric(metric)
        distances = coupling.validate_metric(positions_or_distances, self.size)
        factors = np.zeros((self.size, self.size))
        for i, j in itertools.combinations(range(self.size), 2):
            require_hypothesis(distances[i, j] > 0, "Contraction", "a positive distance between different states")
            factors[i, j] = factors[j, i] = (
                coupling.compute_transport_distance(P[i], P[j], positions_or_distances) / distances[i, j]
            )
        return distances, np.where(np.abs(factors - 1) < _CONTRACTION_TOLERANCE, np.maximum(factors, 1), factors)

    def contraction_bound(self, start: Hashable, metric: Any = None) -> Bound:
        """Bound Wasserstein-1 from the state `start`. `metric` is as for `wasserstein_curve`."""
        (distances, factors) = self._compute_contraction_factors(metric)
        i = self._get_index(start)
        return clear_assumptions(
            contraction.contraction_bound(float(factors.max()), float(self._to_dense("contraction")[i] @ distances[i]))
        )

    def generalized_contraction_bound(
        self, V: Any, start: Hashable, metric: Any = None, r: float | None = None
    ) -> Bound:
        """Like `contraction_bound`, using the drift of `V` >= 0 where some pairs do not contract."""
        values = self._read_lyapunov_function(V, 0, "Generalized drift and contraction")
        i = self._get_index(start)
        (distances, factors) = self._compute_contraction_factors(metric)
        next_values = self.P @ values
        before = values[:, None] + values + 1
        growth = (next_values[:, None] + next_values + 1) / before
        a = float(np.max(distances / before))
        return clear_assumptions(
            contraction.generalized_contraction_bound(factors, growth, a=a, start=next_values[i] + values[i] + 1, r=r)
        )
