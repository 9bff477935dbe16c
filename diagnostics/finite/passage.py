"""Passage times and visit counts of a finite chain. A passage takes at least one step, so j to j is a return."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csgraph

from diagnostics.finite import solvers
from diagnostics.finite.base import ChainBase, scale_rows
from diagnostics.theory.bound import validate_counts


class Passage(ChainBase):
    """The methods of `FiniteChain` for passage times, visits and limits."""

    def _find_ancestors(self, target_mask: np.ndarray, absorbing_mask: np.ndarray) -> np.ndarray:
        """Return a mask of the states that can reach `target_mask` if the states in `absorbing_mask` are absorbing."""
        if not target_mask.any():
            return target_mask
        reversed_edges = scale_rows(self._edges, (~absorbing_mask).astype(float)).T.tocsr()
        reversed_edges.eliminate_zeros()
        return np.isfinite(
            csgraph.dijkstra(reversed_edges, indices=np.flatnonzero(target_mask), unweighted=True, min_only=True)
        )

    def _classify_states(self, target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return masks of the target, of the states that can reach it, and of those that reach it almost surely."""
        target_mask = np.arange(self.size) == target
        can_reach = self._find_ancestors(target_mask, target_mask)
        return target_mask, can_reach, ~self._find_ancestors(~can_reach, target_mask)

    def _solve_hitting_probabilities(self, target: int) -> np.ndarray:
        _, can_reach, must_reach = self._classify_states(target)
        probabilities = must_reach.astype(float)
        uncertain = can_reach & ~must_reach
        probabilities[uncertain] = solvers.sum_until_exit(self.P, uncertain, (self.P @ probabilities)[uncertain])
        return np.where(self.P @ (~must_reach).astype(float) > 0, self.P @ probabilities, 1)

    def _solve_hitting_times(self, target: int) -> np.ndarray:
        target_mask, _, must_reach = self._classify_states(target)
        remaining = np.zeros(self.size)
        remaining[must_reach & ~target_mask] = solvers.sum_until_exit(
            self.P, must_reach & ~target_mask, np.ones(np.sum(must_reach & ~target_mask))
        )
        return np.where(self.P @ (~must_reach).astype(float) > 0, np.inf, 1 + self.P @ remaining)

    def _collect_columns(self, compute_column: Callable[[int], np.ndarray], target: Hashable | None) -> Any:
        if target is not None:
            return self._attach_labels(compute_column(self._get_index(target)))
        self._to_dense("a result for every pair of states")
        return self._attach_labels(np.column_stack([compute_column(j) for j in range(self.size)]))

    def first_passage(self, start: Any, target: Hashable, steps: int) -> np.ndarray:
        """Entry n, for n up to `steps`, is the probability of first reaching `target` at step n from `start`."""
        distribution = self._read_distribution(start)
        j = self._get_index(target)
        probabilities = np.zeros(validate_counts(steps) + 1)
        for n in range(1, steps + 1):
            distribution = distribution @ self.P
            probabilities[n] = distribution[j]
            distribution[j] = 0
        return probabilities

    def hitting_probabilities(self, target: Hashable | None = None) -> Any:
        """The probability of ever reaching the column's state from the row's; or only the column of `target`."""
        return self._collect_columns(
            (lambda j: np.ones(self.size)) if self.is_irreducible() else self._solve_hitting_probabilities, target
        )

    def mean_hitting_times(self, target: Hashable | None = None) -> Any:
        """The mean time to reach the column's state from the row's, infinite if it may never; or only for `target`."""
        if target is not None or not self.is_irreducible():
            return self._collect_columns(self._solve_hitting_times, target)
        return self._attach_labels(
            solvers.compute_passage_times(self._to_dense("a time for every pair of states")) + np.diag(1 / self._pi)
        )

    def fundamental_matrix(self) -> pd.DataFrame:
        """Mean visits to each transient state from each, counting time 0. It is labelled, as it omits the others."""
        transient = ~self._recurrent_mask
        self._to_dense("the fundamental matrix")
        visits = solvers.sum_until_exit(self.P, transient, np.eye(transient.sum()))
        return pd.DataFrame(visits, self.states[transient], self.states[transient])

    def expected_visits(self, steps: int | None = None) -> Any:
        """Mean visits to the column's state from the row's, at times 1 to `steps`; by default, ever."""
        P = self._to_dense("a result for every pair of states")
        transient = ~self._recurrent_mask
        if steps is None:
            reached = np.isfinite(csgraph.shortest_path(self._edges, "D", unweighted=True))
            visits = np.where(reached, np.inf, 0)
            visits[np.ix_(transient, transient)] = P[transient][:, transient] @ self.fundamental_matrix().to_numpy()
            return self._attach_labels(visits)
        total = np.zeros(P.shape)
        power = np.eye(self.size)
        for bit in f"{validate_counts(steps):b}":
            total = total + power @ total
            power = power @ power
            power /= power.sum(axis=1, keepdims=True)  # stops rounding errors accumulating
            if bit == "1":
                power = power @ P
                total = total + power
        return self._attach_labels(total)

    def visit_probability(self, start: Hashable, target: Hashable, times: int = 1) -> float:
        """The probability of visiting `target` at least `times` times from `start`."""
        hitting = self._solve_hitting_probabilities(self._get_index(target))
        return float(
            hitting[self._get_index(start)] * hitting[self._get_index(target)] ** (validate_counts(times, 1) - 1)
        )

    def cesaro_limit(self) -> Any:
        """The long-run fraction of time in the column's state from the row's. Every chain has one."""
        P = self._to_dense("a limit")
        class_index = self._components.class_index
        recurrent = self._recurrent_mask
        absorbed = (class_index[:, None] == class_index).astype(float) * recurrent
        absorbed[~recurrent] = solvers.sum_until_exit(P, ~recurrent, P[~recurrent] @ absorbed)
        return self._attach_labels(absorbed * self._class_distributions)

    def limit(self, residue: int | None = None) -> Any:
        """The limit of P^n. A periodic chain has one only along the n that leave a `residue` modulo its period."""
        period = math.lcm(*self._periodicity.periods[self._components.is_closed].tolist())
        if period == 1:
            return self.cesaro_limit()
        if residue is None:
            raise ValueError(f"the powers cycle with period {period}: give a residue, or use cesaro_limit()")
        limit = Passage(np.asarray(self.power(period))).cesaro_limit()
        return self._attach_labels(self._propagate(limit, validate_counts(residue) % period))
