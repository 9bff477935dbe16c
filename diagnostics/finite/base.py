"""A validated transition matrix with its labels, communicating classes and stationary distributions."""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from diagnostics.finite import solvers
from diagnostics.finite.solvers import MAX_DENSE_STATES
from diagnostics.theory.bound import HypothesisError, validate_counts
from diagnostics.theory.coupling import SUM_TOLERANCE, validate_distribution

_DIAGONAL_SLACK = 1e-14
"""A diagonal computed as 1 minus the rest of its row may round to this far below 0."""
_ROW_SUM_TOLERANCE = SUM_TOLERANCE * (1 + 1e-9)
"""Includes rounding, so that a row that is off by exactly `SUM_TOLERANCE` is accepted."""
_COLUMN_SUM_TOLERANCE = 1e-12
_MAX_LISTED_STATES = 8
_STEP_COST_PER_ENTRY = 30
_STEP_OVERHEAD = 10_000
"""The cost of a single step, in the much cheaper operations of a dense matrix product."""


class Components(NamedTuple):
    """The strongly connected components of the transition graph."""

    class_index: np.ndarray
    """Each state's class, numbered by first appearance."""
    is_closed: np.ndarray
    """One entry per class."""


class Periodicity(NamedTuple):
    depth: np.ndarray
    """Each state's distance from the first state of its class."""
    periods: np.ndarray
    """Each class's period, or 0 if it has no cycle."""


class CommunicatingClass(NamedTuple):
    states: list
    closed: bool
    """The states of a closed class are positive recurrent, and the others are transient."""
    period: int | None
    """None for a state that can never return."""
    cyclic_classes: list[list]
    """In the order in which the chain passes through them."""


def validate_square_matrix(matrix: Any, description: str, slack: float = 0) -> Any:
    """Return a dense or sparse copy with finite non-negative entries. The diagonal may be `slack` below 0."""
    copy: Any = sparse.csr_array(matrix, dtype=float, copy=True) if sparse.issparse(matrix) else np.array(matrix, float)
    if copy.ndim != 2 or copy.shape[0] != copy.shape[1] or not copy.shape[0]:
        raise ValueError(f"{description} must be a square matrix, got shape {copy.shape}")
    negative_diagonal = np.where(copy.diagonal() >= -slack, np.minimum(copy.diagonal(), 0), 0)
    if negative_diagonal.any():
        copy = copy - sparse.diags_array(negative_diagonal)
    if sparse.issparse(copy):
        copy.sum_duplicates()
        copy.eliminate_zeros()
    if not (copy.min() >= 0 and copy.max() < np.inf):
        entries = sparse.coo_array(copy)
        invalid = np.flatnonzero(~((entries.data >= 0) & (entries.data < np.inf)))[0]
        raise ValueError(
            f"row {entries.row[invalid]} of {description} has the entry {entries.data[invalid]}, "
            "which is negative or not finite"
        )
    return copy


def extract_labels(matrix: Any, states: Iterable | None) -> tuple[Any, Iterable | None]:
    """Return the matrix and its labels. A DataFrame supplies labels, and its columns may be in any order."""
    if not isinstance(matrix, pd.DataFrame):
        return matrix, states
    order = list(matrix.index if states is None else states)
    if not set(order) == set(matrix.index) == set(matrix.columns):
        raise ValueError("the rows and the columns of a DataFrame, and any states given, must have the same labels")
    return matrix.loc[order, order].to_numpy(), order


def scale_rows(matrix: Any, factors: np.ndarray) -> Any:
    if sparse.issparse(matrix):
        return sparse.csr_array(sparse.diags_array(factors) @ matrix)
    return matrix * factors[:, None]


class ChainBase:
    """The state and the basic methods that the parts of `FiniteChain` share."""

    def __init__(self, P: Any, states: Iterable | None = None) -> None:
        P, states = extract_labels(P, states)
        P = validate_square_matrix(P, "P", slack=_DIAGONAL_SLACK)
        self.size = P.shape[0]
        self._labelled = states is not None
        self.states = pd.RangeIndex(self.size) if states is None else pd.Index(list(states), tupleize_cols=False)
        if len(self.states) != self.size or not self.states.is_unique:
            raise ValueError(f"states must be {self.size} different labels, one for each row of P")
        totals = P.sum(axis=1)
        for row in np.flatnonzero(np.abs(totals - 1) > _ROW_SUM_TOLERANCE):
            hint = " Its columns do: pass the transpose." if np.all(np.abs(P.sum(axis=0) - 1) <= SUM_TOLERANCE) else ""
            raise ValueError(f"the row of state {self._get_label(row)!r} sums to {totals[row]:.6g}, not to 1.{hint}")
        self.P = scale_rows(P, 1 / totals)

    # Labels

    def _get_label(self, index: Any) -> Any:
        return self.states[[index]].tolist()[0]

    def _get_index(self, state: Hashable) -> int:
        if state not in self.states:
            ellipsis = "..." if self.size > _MAX_LISTED_STATES else ""
            raise ValueError(
                f"{state!r} is not a state; they are {self.states[:_MAX_LISTED_STATES].tolist()}{ellipsis}"
            )
        return int(self.states.get_loc(state))

    def _make_mask(self, states: Iterable | None) -> np.ndarray:
        """Return a boolean mask of `states`, or of all states if it is None."""
        mask = np.full(self.size, states is None)
        mask[[self._get_index(state) for state in (() if states is None else states)]] = True
        return mask

    def _read_values(self, source: Any, missing: float = math.nan) -> np.ndarray:
        """Read one number per state from a function, a mapping by label, or a vector in the order of `states`."""
        if isinstance(source, Mapping | pd.Series):
            values = np.full(self.size, missing, float)
            for state, value in source.items():
                values[self._get_index(state)] = value
        else:
            values = np.array([source(state) for state in self.states] if callable(source) else source, float)
        if values.shape != (self.size,) or not np.isfinite(values).all():
            raise ValueError(f"one finite number is needed for each of the {self.size} states, got {source!r}")
        return values

    def _read_distribution(self, start: Any) -> np.ndarray:
        """Read a probability vector from a state or from probabilities."""
        if isinstance(start, Hashable) and (not isinstance(start, tuple) or start in self.states):
            return np.eye(1, self.size, self._get_index(start))[0]
        return validate_distribution(self._read_values(start, missing=0))

    def _attach_labels(self, values: Any, rows: Any = None) -> Any:
        """Convert a vector or a matrix over the states to a pandas object, if the chain is labelled."""
        if not self._labelled:
            return values
        if values.ndim == 1:
            return pd.Series(values, self.states)
        return pd.DataFrame(values, self.states if rows is None else rows, self.states)

    def _to_dense(self, description: str) -> np.ndarray:
        """Return P as a dense array. `description` names the caller in the error if it is too large."""
        if sparse.issparse(self.P) and self.size > MAX_DENSE_STATES:
            raise MemoryError(
                f"{description} needs a dense matrix, and a sparse chain is densified "
                f"only up to {MAX_DENSE_STATES:,} states"
            )
        return self.P.toarray() if sparse.issparse(self.P) else self.P

    # Classes

    @cached_property
    def _edges(self) -> Any:
        return sparse.csr_array(self.P)

    @cached_property
    def _components(self) -> Components:
        if not sparse.issparse(self.P) and self.P.all():
            return Components(np.zeros(self.size, int), np.ones(1, bool))
        class_index = pd.factorize(csgraph.connected_components(self._edges, connection="strong")[1])[0]
        source, destination = (class_index[ends] for ends in self._edges.nonzero())
        exit_counts = np.bincount(source[source != destination], minlength=class_index.max() + 1)
        return Components(class_index, exit_counts == 0)

    @cached_property
    def _periodicity(self) -> Periodicity:
        class_index = self._components.class_index
        (source, destination) = self._edges.nonzero()
        source, destination = (ends[class_index[source] == class_index[destination]] for ends in (source, destination))
        within = sparse.csr_array((np.ones(len(source)), (source, destination)), self.P.shape)
        roots = np.unique(class_index, return_index=True)[1]
        depth = csgraph.dijkstra(within, indices=roots, unweighted=True, min_only=True).astype(int)
        periods = np.zeros(len(roots), int)
        np.gcd.at(periods, class_index[source], depth[source] + 1 - depth[destination])
        return Periodicity(depth, periods)

    @cached_property
    def _class_members(self) -> list[np.ndarray]:
        class_index = self._components.class_index
        return np.split(np.argsort(class_index, kind="stable"), np.cumsum(np.bincount(class_index))[:-1])

    @property
    def _closed_classes(self) -> list[np.ndarray]:
        return [
            members for members, closed in zip(self._class_members, self._components.is_closed, strict=True) if closed
        ]

    @property
    def _recurrent_mask(self) -> np.ndarray:
        return self._components.is_closed[self._components.class_index]

    def classes(self) -> list[CommunicatingClass]:
        """The communicating classes. Any positive probability, however small, is an edge."""
        classes = []
        (depth, periods) = self._periodicity
        labels = np.fromiter(self.states, object, self.size)
        for members, closed, period in zip(
            self._class_members, self._components.is_closed.tolist(), periods.tolist(), strict=True
        ):
            cyclic: list[list] = [[] for _ in range(period)]
            for member in members if period else ():
                cyclic[depth[member] % period].append(labels[member])
            classes.append(CommunicatingClass(labels[members].tolist(), closed, period or None, cyclic))
        return classes

    def recurrent_states(self) -> list:
        """The states in closed classes."""
        return self.states[self._recurrent_mask].tolist()

    def transient_states(self) -> list:
        """The states that the chain visits only finitely often."""
        return self.states[~self._recurrent_mask].tolist()

    def is_irreducible(self) -> bool:
        """Whether there is one class."""
        return len(self._components.is_closed) == 1

    def is_indecomposable(self) -> bool:
        """Whether there is one closed class, and so one stationary distribution."""
        return bool(self._components.is_closed.sum() == 1)

    def is_ergodic(self) -> bool:
        """Whether there is one closed class and it is aperiodic, so that the limit does not depend on the start."""
        return self.is_indecomposable() and self.period() == 1

    def period(self, state: Hashable | None = None) -> int | None:
        """The period of `state`, or None if it can never return. By default, that of the closed classes."""
        if state is not None:
            return int(self._periodicity.periods[self._components.class_index[self._get_index(state)]]) or None
        periods = np.unique(self._periodicity.periods[self._components.is_closed])
        if len(periods) > 1:
            raise ValueError(f"the closed classes have different periods, {periods.tolist()}: name a state")
        return int(periods[0])

    def _require_ergodic(self, description: str) -> None:
        if not self.is_indecomposable():
            raise HypothesisError(
                f"{description} needs one closed class, and this chain is reducible to {len(self._closed_classes)}"
            )
        if (period := self.period()) != 1:
            raise HypothesisError(f"{description} needs an aperiodic chain, and this one has period {period}")

    # Distributions

    def _get_block(self, members: np.ndarray) -> Any:
        return self.P if len(members) == self.size else self.P[members][:, members]

    @cached_property
    def _class_distributions(self) -> np.ndarray:
        """Each recurrent state's probability within its own class."""
        masses = np.zeros(self.size)
        for members in self._closed_classes:
            masses[members] = solvers.solve_stationary(self._get_block(members)) if len(members) > 1 else 1
        return masses

    @property
    def _pi(self) -> np.ndarray:
        if not self.is_indecomposable():
            raise HypothesisError(
                f"the chain has {len(self._closed_classes)} closed classes, each with its own stationary distribution: "
                "see stationary_laws()"
            )
        return self._class_distributions

    def stationary(self) -> Any:
        """The stationary distribution. Raises `HypothesisError` if it is not unique."""
        return self._attach_labels(self._pi.copy())

    def stationary_laws(self) -> Any:
        """The stationary distribution of each closed class, as rows. Every other one is a mixture of these."""
        if len(self._closed_classes) * self.size > MAX_DENSE_STATES**2:
            raise MemoryError(
                f"{len(self._closed_classes):,} distributions on {self.size:,} states "
                f"exceed {MAX_DENSE_STATES**2:,} entries"
            )
        rows = self._components.class_index == np.flatnonzero(self._components.is_closed)[:, None]
        return self._attach_labels(rows * self._class_distributions, range(len(rows)))

    def is_reversible(self) -> bool:
        """Whether detailed balance holds, for every stationary distribution."""
        return all(
            len(members) == 1 or solvers.solve_detailed_balance(self._get_block(members)) is not None
            for members in self._closed_classes
        )

    def is_doubly_stochastic(self) -> bool:
        """Whether the columns sum to 1 too, so that the uniform distribution is stationary."""
        return bool(np.allclose(self.P.sum(axis=0), 1, rtol=0, atol=_COLUMN_SUM_TOLERANCE))

    def _propagate(self, distributions: np.ndarray, steps: int, squares: list[np.ndarray] | None = None) -> np.ndarray:
        """Advance each row of `distributions` by `steps`, one step at a time or by repeated squaring if cheaper.

        Calls that share a list of `squares` cache P, P^2, P^4, ... in it, as far as memory allows.
        """
        entries = self.P.nnz if sparse.issparse(self.P) else self.size**2
        step_cost = _STEP_COST_PER_ENTRY * distributions.size // self.size * entries + _STEP_OVERHEAD
        if self.size > MAX_DENSE_STATES or steps * step_cost < self.size**3 * steps.bit_length():
            for _ in range(steps):
                distributions = distributions @ self.P
            return distributions
        square = self._to_dense("a power")
        cached_squares = [] if squares is None else squares
        for bit in range(steps.bit_length()):
            if bit < len(cached_squares):
                square = cached_squares[bit]
            else:
                square = square @ square if bit else square
                square = square / square.sum(axis=1, keepdims=True)  # stops rounding errors accumulating
                if squares is not None and len(cached_squares) * square.size < MAX_DENSE_STATES**2:
                    cached_squares.append(square)
            if steps >> bit & 1:
                distributions = distributions @ square
        return distributions

    def power(self, steps: int) -> Any:
        """The matrix of transitions over `steps` steps."""
        return self._attach_labels(self._propagate(np.eye(len(self._to_dense("a power"))), validate_counts(steps)))

    def law(self, steps: int, start: Any) -> Any:
        """The distribution after `steps` steps from `start`, a state or a distribution."""
        return self._attach_labels(self._propagate(self._read_distribution(start), validate_counts(steps)))

    def path_probability(self, path: Iterable, start: Any = None) -> float:
        """The probability of a sequence of states: given its first state, or with that state drawn from `start`."""
        indices = [self._get_index(state) for state in path]
        if not indices:
            raise ValueError("a path needs at least one state")
        initial_probability = 1.0 if start is None else self._read_distribution(start)[indices[0]]
        return (
            float(initial_probability * np.prod(self.P[indices[:-1], indices[1:]]))
            if len(indices) > 1
            else float(initial_probability)
        )
