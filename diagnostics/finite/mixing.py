"""Exact distances of a finite chain from stationarity, and bounds that hold from every initial state."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from diagnostics.distances.total_variation import compute_tv
from diagnostics.finite.base import ChainBase
from diagnostics.theory import coupling
from diagnostics.theory.bound import (
    DEFAULT_TOLERANCE,
    Bound,
    clear_assumptions,
    compute_decay,
    find_first_within,
    require_hypothesis,
    validate_counts,
)

MIN_TOLERANCE = 1e-13
MAX_PAIRED_STATES = 200
_MAX_TAIL_LENGTH = 100_000
"""Later steps of the coupling bound reuse this step's value, which still bounds them."""
_MIN_TAIL_PROBABILITY = 1e-300
_MIN_RELATIVE_DECREASE = 1e-14
_ROUNDING_PER_STATE = 4e-16
_MAX_MIXING_TIMES = 4
_CONSECUTIVE_LENGTHS = 100
_GEOMETRIC_LENGTHS = 30
"""The grid of block lengths: consecutive integers, and geometrically spaced ones up to a few mixing times."""
_MAX_UNCHECKED_ENTRIES = 10**6
"""A dense array with more entries is subject to the limit on dense matrices."""


class Minorization(NamedTuple):
    """From every state of a set, the `steps`-step distribution is at least `epsilon` times `nu`."""

    epsilon: float
    nu: Any
    """None if `epsilon` is 0."""
    steps: int


class Mixing(ChainBase):
    """The methods of `FiniteChain` for exact distances, minorizations and couplings."""

    def _make_initial_distributions(self, start: Any) -> np.ndarray:
        return np.eye(len(self._to_dense("the worst start"))) if start is None else self._read_distribution(start)[None]

    def _iter_distributions(self, steps: int, start: Any) -> Iterator[np.ndarray]:
        distributions = self._make_initial_distributions(start)
        for _ in range(validate_counts(steps) + 1):
            yield distributions
            distributions = distributions @ self.P

    def _read_metric(self, metric: Any) -> np.ndarray:
        """Read `metric` as positions on a line or as a distance matrix."""
        if metric is None:
            if not pd.api.types.is_numeric_dtype(self.states):
                raise ValueError(
                    "the states are not numbers, so give a metric: their positions, or a matrix of distances"
                )
            return self.states.to_numpy(float)
        if isinstance(metric, pd.DataFrame):
            metric = metric.loc[self.states, self.states]
        return coupling.validate_metric(metric, self.size) if np.ndim(metric) == 2 else self._read_values(metric)

    def tv_curve(self, steps: int, start: Any = None, *, averaged: bool = False) -> np.ndarray:
        """Entry k, up to `steps`, is the total variation distance at step k from `start`, or by default the worst.

        If `averaged`, it is for the distribution averaged over steps 1 to k, which converges for a periodic chain too.
        """
        distances = []
        total = np.zeros(1)
        for k, distributions in enumerate(self._iter_distributions(steps, start)):
            if averaged and k > 0:
                total = total + distributions
                distributions = total / k
            distances.append(compute_tv(distributions, self._pi).max())
        return np.array(distances)

    def wasserstein_curve(self, steps: int, start: Any = None, metric: Any = None, p: float = 1) -> np.ndarray:
        """As `tv_curve`. `metric` is the states' positions on a line, by default their labels, or their distances."""
        if not p >= 1:
            raise ValueError(f"p must be at least 1, got {p!r}")
        distances = self._read_metric(metric)
        curve = []
        for distributions in self._iter_distributions(steps, start):
            curve.append(max(coupling.compute_transport_distance(row, self._pi, distances, p) for row in distributions))
        return np.array(curve)

    def _make_tv_function(self, start: Any) -> Callable[[int], float]:
        """Return total variation as a function of the step, which resumes from the nearest cached earlier step."""
        cache = {0: self._make_initial_distributions(start)}
        squares: list[np.ndarray] = []

        def evaluate(k: int) -> float:
            nearest = max(step for step in cache if step <= k)
            distributions = self._propagate(cache[nearest], k - nearest, squares)
            for step in [step for step in cache if step not in (0, nearest)]:
                del cache[step]
            cache[k] = distributions
            return float(compute_tv(distributions, self._pi).max())

        return evaluate

    def mixing_time(self, tolerance: float = DEFAULT_TOLERANCE, start: Any = None) -> int:
        """The number of steps to come within `tolerance` in total variation, by default from the worst start."""
        self._require_ergodic("A mixing time")
        if not tolerance >= MIN_TOLERANCE:
            raise ValueError(f"tolerance must be at least {MIN_TOLERANCE:g}, the limit of precision; got {tolerance!r}")
        steps = find_first_within(self._make_tv_function(start), tolerance)
        if steps is None:
            raise RuntimeError("the chain mixes too slowly for its mixing time to be found")
        return steps

    def _optimize_block_length(self, make_bound: Callable[[int], Bound | None]) -> Bound:
        """Return the bound that reaches the default tolerance soonest, over a grid of block lengths."""
        max_length = _MAX_MIXING_TIMES * max(self.mixing_time(), 1)
        consecutive = np.arange(1, min(max_length, _CONSECUTIVE_LENGTHS) + 1)
        lengths = np.union1d(consecutive, np.geomspace(1, max_length, _GEOMETRIC_LENGTHS).round())
        bounds = [bound for length in lengths if (bound := make_bound(int(length)))]
        require_hypothesis(bounds, "This bound", "some number of steps over which every start can reach a common state")
        return min(bounds, key=lambda bound: bound.steps() or math.inf)

    def uniform_ergodicity_bound(self, steps: int | None = None) -> Bound:
        """M rho^k, from beta = 2 d(`steps`) < 1, where d is the worst distance. By default `steps` is optimised."""
        name = "Uniform ergodicity"
        distance = self._make_tv_function(None)
        self._require_ergodic(name)

        def make_bound(length: int) -> Bound | None:
            beta = 2 * distance(length) + _ROUNDING_PER_STATE * self.size  # rounded up, so that the bound stays valid
            if beta >= 1:
                return None
            log_rate = math.log(beta) / length
            constants = {"steps": length, "beta": beta}
            return Bound(
                name,
                "total variation",
                log_rate,
                lambda k: compute_decay(log_rate, k) / beta / (1 + (k >= length)),
                constants,
            )

        bound = self._optimize_block_length(make_bound) if steps is None else make_bound(validate_counts(steps, 1))
        require_hypothesis(bound, name, f"a distance below 1/2 from every start after {steps} steps")
        assert bound is not None
        return bound

    def _make_point_masses(self, mask: np.ndarray) -> np.ndarray:
        """Return one row for each state in `mask`: the point mass at that state."""
        require_hypothesis(mask.any(), "A minorization", "a set with at least one state")
        if mask.sum() * self.size > _MAX_UNCHECKED_ENTRIES:
            self._to_dense("a minorization on so many states")
        return sparse.eye_array(self.size, format="csr")[mask].toarray()

    def _minorize(self, distributions: np.ndarray, steps: int, nu: Any) -> Minorization:
        """Return the best minorization of the rows of `distributions`, by `nu` if it is given."""
        overlap = distributions.min(axis=0)
        if nu is None:
            epsilon = float(overlap.sum())
            return Minorization(epsilon, self._attach_labels(overlap / epsilon) if epsilon else None, steps)
        distribution = self._read_distribution(nu)
        support = distribution > 0
        epsilon = float(np.min(overlap[support] / distribution[support]))
        return Minorization(epsilon, self._attach_labels(distribution), steps)

    def minorization(self, steps: int = 1, states: Iterable | None = None, nu: Any = None) -> Minorization:
        """The best minorization on `states`, by default all; they form a small set if `epsilon` is positive.

        With `nu`, a state or a distribution, it is the best minorization by `nu`.
        """
        initial = self._make_point_masses(self._make_mask(states))
        result = self._minorize(self._propagate(initial, validate_counts(steps, 1)), steps, nu)
        return result._replace(epsilon=min(result.epsilon, 1.0))

    def petite_minorization(self, steps: int = 1, states: Iterable | None = None, nu: Any = None) -> Minorization:
        """Like `minorization`, for P + ... + P^steps, which makes a set petite. Its `epsilon` may exceed 1."""
        distributions = self._make_point_masses(self._make_mask(states))
        total = np.zeros(1)
        for _ in range(validate_counts(steps, 1)):
            distributions = distributions @ self.P
            total = total + distributions
        return self._minorize(total, steps, nu)

    def doeblin_bound(self, steps: int | None = None) -> Bound:
        """Doeblin's bound from the `steps`-step minorization of the whole space, by default for the best `steps`."""
        self._require_ergodic("Doeblin's bound")

        def make_bound(length: int) -> Bound | None:
            epsilon = self.minorization(length).epsilon
            return clear_assumptions(coupling.doeblin_bound(epsilon, length)) if epsilon or length == steps else None

        bound = self._optimize_block_length(make_bound) if steps is None else make_bound(steps)
        assert bound is not None
        return bound

    def _build_pair_matrix(self) -> Any:
        """Build transitions between pairs of distinct states under a shared uniform. Pair (i, j) is row i n + j."""
        cdfs = self._to_dense("pairs").cumsum(axis=1)
        cdfs = cdfs / cdfs[:, -1:]
        n = self.size
        masses = []
        destinations = []
        for i, j in np.ndindex(n, n):
            breakpoints = np.union1d(cdfs[i], cdfs[j])
            a = np.searchsorted(cdfs[i], breakpoints)
            b = np.searchsorted(cdfs[j], breakpoints)
            masses.append(np.diff(breakpoints, prepend=0)[a != b])
            destinations.append((a * n + b)[a != b].astype(np.int32))
        row_starts = np.cumsum([0, *map(len, masses)], dtype=np.int32)
        return sparse.csr_array((np.concatenate(masses), np.concatenate(destinations), row_starts), (n * n, n * n))

    def coupling_bound(self, first: Hashable | None = None, second: Hashable | None = None) -> Bound:
        """The exact probability that two copies have not met, under the inverse-CDF coupling.

        It bounds the distance between their distributions from `first` and `second`. By default it uses the worst pair,
        and so bounds the distance from stationarity from any start.
        """
        if (first is None) != (second is None):
            raise ValueError("give both states or neither")
        if self.size > MAX_PAIRED_STATES:
            raise MemoryError(f"the chain of pairs is built only for up to {MAX_PAIRED_STATES} states")
        n = self.size
        pair_indices = slice(None) if first is None else [self._get_index(first) * n + self._get_index(second)]
        pair_matrix = self._build_pair_matrix()
        uncoupled = (~np.eye(n, dtype=bool)).ravel().astype(float)
        tail = [float(uncoupled[pair_indices].max())]
        decreasing = True

        def evaluate(k: int) -> float:
            nonlocal uncoupled, decreasing
            while decreasing and len(tail) <= min(k, _MAX_TAIL_LENGTH):
                previous = uncoupled
                uncoupled = pair_matrix @ previous
                tail.append(float(uncoupled[pair_indices].max()))
                has_decreased = bool(np.any(uncoupled < previous * (1 - _MIN_RELATIVE_DECREASE)))
                decreasing = has_decreased and tail[-1] > _MIN_TAIL_PROBABILITY
            return tail[min(k, len(tail) - 1)]

        return Bound("The coupling inequality", "total variation", None, evaluate)
