"""`FiniteChain`: constructors, simulation and plots. The theory is in its base classes."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from diagnostics.core.formatting import escape_mathtext
from diagnostics.core.plotting import ensure_axes
from diagnostics.finite.base import extract_labels, scale_rows, validate_square_matrix
from diagnostics.finite.passage import Passage
from diagnostics.finite.simulation import AliasTable, simulate_meeting_times, simulate_path
from diagnostics.finite.solvers import densify_if_small
from diagnostics.finite.theorems import Theorems
from diagnostics.theory.bound import require_hypothesis, validate_counts
from diagnostics.theory.coupling import validate_distribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_STATES = 40
_REJECTION_ROUNDING = 4e-16
"""A rejection probability below this fraction of the proposal probability is a rounding error."""
_SYMMETRY_TOLERANCE = 1e-12


class FiniteChain(Passage, Theorems):
    """A Markov chain on finitely many states.

    States are always named by their labels. A distribution or a function of the states may be a dict or a pandas
    Series by label, or a vector in the order of `states`. Results over the states are pandas objects if the chain has
    labels, and otherwise NumPy arrays.

    Parameters
    ----------
    P
        `P[i, j]` is the probability of a step from i to j: an array, a SciPy sparse matrix or a DataFrame. Rows that
        sum to within 0.001 of 1 are renormalised.
    states
        A label for each row; by default 0, 1, 2, ...
    """

    @classmethod
    def from_graph(cls, weights: Any, states: Iterable | None = None) -> Self:
        """The walk that follows an edge with a probability proportional to its weight, from a matrix of weights."""
        weights, states = extract_labels(weights, states)
        matrix = validate_square_matrix(weights, "the weights")
        labels = None if states is None else list(states)
        for row in np.flatnonzero(matrix.sum(axis=1) == 0):
            raise ValueError(f"the state {labels[row] if labels else int(row)!r} has no outgoing transition")
        return cls(scale_rows(matrix, 1 / matrix.sum(axis=1)), labels)

    @classmethod
    def from_path(cls, path: Iterable, states: Iterable | None = None) -> Self:
        """The chain with the frequencies observed in `path`. By default its states are in order of appearance."""
        observed = pd.Index(path if isinstance(path, np.ndarray) else list(path), tupleize_cols=False)
        labels = observed.unique() if states is None else pd.Index(list(states), tupleize_cols=False)
        indices = labels.get_indexer(observed)
        if len(indices) < 2 or indices.min() < 0 or observed.hasnans:
            raise ValueError("a path needs two or more entries, all of them states and none missing")
        counts = sparse.csr_array((np.ones(len(indices) - 1), (indices[:-1], indices[1:])), (len(labels),) * 2)
        return cls.from_graph(densify_if_small(counts), labels)

    @classmethod
    def cyclic_walk(cls, n: int, steps: Mapping[int, float]) -> Self:
        """The walk on the integers modulo `n`, whose steps have these probabilities, such as {-1: 0.5, 1: 0.5}."""
        positions = np.arange(validate_counts(n, 1))[:, None]
        if not all(isinstance(step, int | np.integer) for step in steps):
            raise ValueError(f"the steps must be integers, got {list(steps)}")
        mass, rows, columns = np.broadcast_arrays(
            validate_distribution(list(steps.values())), positions, (positions + list(steps)) % n
        )
        return cls(densify_if_small(sparse.csr_array((mass.ravel(), (rows.ravel(), columns.ravel())), (n, n))))

    @classmethod
    def metropolis_hastings(cls, weights: Any, proposal: Any, states: Iterable | None = None) -> Self:
        """The exact kernel for a target proportional to `weights`, from the transition matrix `proposal`."""
        if states is None and isinstance(weights, Mapping | pd.Series) and not isinstance(proposal, pd.DataFrame):
            states = weights.keys()
        Q = cls(proposal, states)
        w = Q._read_values(weights)
        (i, j) = Q._edges.nonzero()
        require_hypothesis(w.min() >= 0 and w.any(), "Metropolis-Hastings", "non-negative weights, not all zero")
        forward = Q._edges[i, j]
        backward = Q._edges[j, i]
        with np.errstate(all="ignore"):
            reverse_flow = np.where(backward > 0, w[j] / w[i] * backward, 0)
            accepted = np.where((w[i] == 0) | (i == j), forward, np.fmin(forward, reverse_flow))
        # The diagonal is a sum of rejections, not 1 minus the rest, so that it is exactly zero if none occurs.
        rejected = np.where(forward - accepted > _REJECTION_ROUNDING * forward, forward - accepted, 0)
        P = sparse.csr_array((np.r_[accepted, rejected], (np.r_[i, i], np.r_[j, i])), Q.P.shape)
        return cls(P if sparse.issparse(Q.P) else P.toarray(), Q.states if Q._labelled else None)

    @classmethod
    def metropolis(cls, weights: Any, proposal: Any, states: Iterable | None = None) -> Self:
        """Like `metropolis_hastings`, for a `proposal` that must be symmetric."""
        Q = cls(proposal).P
        require_hypothesis(
            abs(Q - Q.T).max() <= _SYMMETRY_TOLERANCE, "Metropolis", "a symmetric proposal: use metropolis_hastings"
        )
        return cls.metropolis_hastings(weights, proposal, states)

    def lazy(self) -> Self:
        """The lazy chain, with transition matrix (P + I) / 2."""
        identity = sparse.eye_array(self.size) if sparse.issparse(self.P) else np.eye(self.size)
        return type(self)((self.P + identity) / 2, self.states if self._labelled else None)

    def __repr__(self) -> str:
        return f"<FiniteChain on {self.size:,} states>"

    @cached_property
    def _alias_table(self) -> AliasTable:
        return AliasTable.from_csr(self._edges)

    def simulate(self, n: int, start: Any = None, seed: int | None = None) -> np.ndarray:
        """Simulate `n` states from `start`: a state, a distribution, or by default the stationary distribution."""
        rng = np.random.default_rng(seed)
        first = rng.choice(self.size, p=self._pi if start is None else self._read_distribution(start))
        path = simulate_path(self._alias_table, int(first), validate_counts(n), rng)
        return self.states.to_numpy()[path] if self._labelled else path

    def splitting_coupling(
        self,
        first: Any,
        second: Any = None,
        *,
        steps: int = 1,
        states: Iterable | None = None,
        pairs: int = 10_000,
        max_steps: int = 100_000,
        seed: int | None = None,
    ) -> np.ndarray:
        """Simulate the meeting times of the coupling behind Doeblin's bound, for `coupling_bound`.

        Whenever both copies are in the small set of `states`, by default all, they try over `steps` steps to draw one
        point from its minorization; otherwise they move independently. They start from `first` and `second`, each a
        state or a distribution; `second` is stationary by default. A pair that has not met after `max_steps` has an
        infinite time.
        """
        in_small_set = self._make_mask(states)
        rng = np.random.default_rng(seed)
        epsilon, overlap, distributions = self._compute_minorization(in_small_set, validate_counts(steps, 1))
        require_hypothesis(epsilon > 0, "The splitting coupling", f"a set that is small over {steps} steps")
        residual_matrix = np.eye(len(self._to_dense("the splitting coupling")))
        residual_matrix[in_small_set] = np.where(
            (distributions - overlap).any(axis=1, keepdims=True), distributions - overlap, distributions
        )
        residual = AliasTable.from_csr(sparse.csr_array(residual_matrix / residual_matrix.sum(axis=1, keepdims=True)))
        initial_distributions = (
            self._read_distribution(first),
            self._pi if second is None else self._read_distribution(second),
        )
        starts = np.column_stack(
            [rng.choice(self.size, validate_counts(pairs, 1), p=distribution) for distribution in initial_distributions]
        )
        return simulate_meeting_times(
            self._alias_table, residual, in_small_set, epsilon, steps, starts, validate_counts(max_steps), rng
        )

    def plot_spectrum(self, ax: Axes | None = None) -> Axes:
        """Draw the eigenvalues in the complex plane, with the circle of `lambda_star`. Returns the Matplotlib axes."""
        values = self._eigenvalues
        radius = self.lambda_star()
        circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
        ax = ensure_axes(ax)
        ax.plot(circle.real, circle.imag, color="0.7")
        ax.plot(radius * circle.real, radius * circle.imag, "C1--", label=f"modulus {radius:.4g}")
        ax.plot(values.real, values.imag, "C0o", label="eigenvalues")
        ax.set(aspect="equal", xlabel="real part", ylabel="imaginary part", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return ax

    def plot_graph(self, ax: Axes | None = None) -> Axes:
        """Draw the transitions, with each closed class in its own colour. Returns the Matplotlib axes."""
        from diagnostics.finite.graph import draw_graph

        if self.size > MAX_PLOTTED_STATES:
            raise ValueError(f"a graph is drawn only for up to {MAX_PLOTTED_STATES} states")
        class_index, closed = self._components
        colours = [f"C{np.sum(closed[:k]) % 10}" if closed[k] else "0.6" for k in class_index]
        labels = [escape_mathtext(str(state)) for state in self.states]
        return draw_graph(ensure_axes(ax), self._to_dense("a graph"), labels, colours)
