"""Eigenvalues of a finite chain, and the bounds that they give."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh

from diagnostics.finite import solvers
from diagnostics.finite.base import ChainBase
from diagnostics.theory.bound import Bound, compute_decay, log1m, require_hypothesis, validate_counts

_MAX_CONDITION_NUMBER = 1e6
_RESOLUTION = 1e-13
"""The smallest spectral gap that double precision resolves."""
_MAX_GAP_ERROR = 1e-4
"""The fraction of the gap by which rounding may move `lambda_star`."""
_COARSE_TOLERANCE = 1e-3
_FINE_TOLERANCE = 1e-12
_SHIFT_MARGIN = 1e-10
"""Keeps a shift off the spectrum, so that the shifted matrix is invertible."""
_ZERO_TOLERANCE = 1e-12
_ROUNDING_ERROR = 1e-15
_ROUNDING_PER_STATE = 4e-16


def _find_largest_eigenvalue(symmetric: Any, upper_bound: float, deflated: np.ndarray) -> float:
    """Find the largest eigenvalue of a sparse matrix, given an `upper_bound` on it.

    The eigenvalues of the orthonormal columns `deflated` are excluded. Shift-invert Lanczos separates a cluster only
    with a nearby shift, so a coarse pass finds one.
    """
    identity = sparse.eye_array(len(deflated))

    def find_nearest(shift: float, factors: Any, tolerance: float) -> float:
        def solve(x: np.ndarray) -> np.ndarray:
            y = factors.solve(x - deflated @ (x @ deflated))
            return y - deflated @ (y @ deflated)

        start = np.random.default_rng(0).standard_normal(len(deflated))
        inverse = LinearOperator(symmetric.shape, solve, dtype=float)
        return shift - 1 / eigsh(inverse, 1, which="LA", v0=start, tol=tolerance, return_eigenvectors=False)[0]

    shift = upper_bound
    factors = solvers.factorize(upper_bound * identity - symmetric)
    coarse = find_nearest(shift, factors, _COARSE_TOLERANCE)
    if shift - coarse > _COARSE_TOLERANCE:
        refined_shift = coarse + 3 * _COARSE_TOLERANCE * (shift - coarse)
        refined_factors = solvers.factorize(refined_shift * identity - symmetric)
        # By Sylvester's law of inertia, the negative pivots count the eigenvalues above the shift.
        if np.sum(refined_factors.U.diagonal() < 0) == deflated.shape[1]:
            shift = refined_shift
            factors = refined_factors
    return float(find_nearest(shift, factors, _FINE_TOLERANCE))


def _sort_eigenvalues(values: np.ndarray) -> np.ndarray:
    """Return 1, followed by the other eigenvalues in order of decreasing modulus."""
    rest = np.delete(values, np.abs(values - 1).argmin())
    return np.r_[1, rest[np.argsort(-np.abs(rest), kind="stable")]]


class Spectrum(ChainBase):
    """The methods of `FiniteChain` for eigenvalues and spectral bounds."""

    def _symmetrize(self, members: np.ndarray) -> Any:
        """Return the symmetric matrix similar to a class's block, or None if the class is not reversible."""
        block = self._get_block(members)
        if solvers.solve_detailed_balance(block) is None:
            return None
        root = block.sqrt() if sparse.issparse(block) else np.sqrt(block)
        return root * root.T

    def _compute_class_spectra(self, members: np.ndarray, P: np.ndarray) -> np.ndarray:
        """Compute a class's eigenvalues twice, as two rows whose difference estimates the rounding error."""
        if len(members) > 1 and (symmetric := self._symmetrize(members)) is not None:
            return np.tile(np.linalg.eigvalsh(symmetric.toarray() if sparse.issparse(symmetric) else symmetric), (2, 1))
        block = P[np.ix_(members, members)]
        root = np.sqrt(self._class_distributions[members])
        if root.all():  # a similar matrix that is far better conditioned if the chain drifts
            block = root[:, None] * block / root
        rng = np.random.default_rng(0)
        order = rng.permutation(len(block))
        perturbed = (block * (1 + _ROUNDING_ERROR * rng.standard_normal(block.shape)))[np.ix_(order, order)]
        return np.array([np.linalg.eigvals(block), np.linalg.eigvals(perturbed)])

    @cached_property
    def _eigenvalues(self) -> np.ndarray:
        P = self._to_dense("the whole spectrum")
        # Solve each class separately, so that transient states do not worsen the conditioning.
        values, perturbed_values = map(
            _sort_eigenvalues, np.hstack([self._compute_class_spectra(members, P) for members in self._class_members])
        )
        largest, other = (np.abs(spectrum[1:]).max(initial=0) for spectrum in (values, perturbed_values))
        if abs(largest - other) > _MAX_GAP_ERROR * abs(1 - largest) + _RESOLUTION:
            raise RuntimeError(
                f"the eigenvalues are too sensitive to rounding: lambda_star comes out as {largest:.6g} or "
                f"{other:.6g}. tv_curve and mixing_time do not depend on them"
            )
        return values

    def eigenvalues(self) -> np.ndarray:
        """The eigenvalues: 1, then the others in order of decreasing modulus."""
        return self._eigenvalues.copy()

    @cached_property
    def _extreme_eigenvalues(self) -> np.ndarray:
        """Eigenvalues other than the first, among them that of greatest modulus, and the smallest if it is negative."""
        large = sparse.issparse(self.P) and self.size > solvers.DENSIFY_THRESHOLD and self.is_irreducible()
        symmetric = self._symmetrize(np.arange(self.size)) if large else None
        if symmetric is None:
            return self._eigenvalues[1:]
        off_diagonal = sparse.csr_array(symmetric - sparse.diags_array(symmetric.diagonal()))
        order = csgraph.reverse_cuthill_mckee(off_diagonal, symmetric_mode=True)
        banded = symmetric[order][:, order]
        if np.abs(np.subtract(*banded.nonzero())).max() <= 1:  # a birth-death chain
            diagonals = banded.diagonal(), banded.diagonal(1)
            return np.concatenate([linalg.eigvalsh_tridiagonal(*diagonals, "i", (i, i)) for i in (0, self.size - 2)])
        largest = _find_largest_eigenvalue(symmetric, 1 + _SHIFT_MARGIN, np.sqrt(self._pi)[:, None])
        lower_bound = 2 * symmetric.diagonal().min() - 1  # no eigenvalue is lower, by Gershgorin's theorem
        if lower_bound >= 0:
            return np.array([largest])
        smallest = -_find_largest_eigenvalue(-symmetric, _SHIFT_MARGIN - lower_bound, np.zeros((self.size, 0)))
        return np.array([largest, smallest])

    def lambda_star(self) -> float:
        """The greatest modulus of an eigenvalue, once one copy of 1 is removed. It is below 1 iff `is_ergodic`."""
        if not self.is_ergodic():
            return 1.0
        return min(float(np.abs(self._extreme_eigenvalues).max(initial=0)), math.nextafter(1, 0))

    def spectral_gap(self) -> float:
        """1 minus `lambda_star`."""
        gap = 1 - self.lambda_star()
        if 0 < gap < _RESOLUTION:
            raise RuntimeError(f"the spectral gap is positive, but below the {_RESOLUTION:g} that rounding can resolve")
        return gap

    def is_nonnegative_definite(self) -> bool:
        """Whether the stationary mean of f Pf is never negative: if reversible, whether no eigenvalue is."""
        if self.is_irreducible() and self.is_reversible():
            return bool(self._extreme_eigenvalues.min(initial=0) >= -_ZERO_TOLERANCE)
        support = self._class_distributions > 0
        root = np.sqrt(self._class_distributions[support])
        similar = root[:, None] * self._to_dense("this test")[np.ix_(support, support)] / root
        return bool(np.linalg.eigvalsh(similar + similar.T)[0] >= -_ZERO_TOLERANCE)

    def spectral_lower_bound(self, steps: ArrayLike) -> Any:
        """lambda_star^steps / 2, which the total variation distance from the worst start is never below."""
        self._require_ergodic("The spectral lower bound")
        return self.lambda_star() ** np.asarray(validate_counts(steps), float) / 2

    def _compute_rounding_margin(self) -> float:
        """Return the margin added to moduli, since a bound may multiply one that rounded to 0 by a huge constant."""
        return min(_ROUNDING_PER_STATE * self.size, self.spectral_gap() / 100)

    def _make_geometric_bound(self, name: str, coefficients: np.ndarray, values: np.ndarray, power: int) -> Bound:
        """Build a bound: half the `power`-norm (1 or 2) of `coefficients` * `values`^k, for the worst row."""
        moduli = np.minimum(np.abs(values), self.lambda_star()) + self._compute_rounding_margin()
        norm = np.add if power == 1 else np.hypot  # squares would underflow

        def evaluate(k: int) -> float:
            return float(norm.reduce(coefficients * moduli ** float(k), axis=1).max(initial=0) / 2)

        return Bound(name, "total variation", log1m(self.spectral_gap() - self._compute_rounding_margin()), evaluate)

    def spectral_bound(self, start: Hashable | None = None, *, simple: bool = False) -> Bound:
        """The L2 bound for a reversible chain, from the state `start` or by default the worst.

        It uses the whole spectrum; or if `simple`, only `lambda_star`.
        """
        name = "The spectral bound"
        self._require_ergodic(name)
        require_hypothesis(self.is_reversible(), name, "a reversible chain")
        starts = slice(None) if start is None else [self._get_index(start)]
        require_hypothesis(
            self.is_irreducible() and np.all(self._pi[starts] > 0),
            name,
            "a stationary distribution that is positive everywhere",
        )
        if simple:
            rarest = np.arange(self.size)[starts][self._pi[starts].argmin()]
            factor = math.sqrt(np.delete(self._pi, rarest).sum()) / math.sqrt(self._pi[rarest]) / 2
            log_rate = log1m(self.spectral_gap() - self._compute_rounding_margin())
            return Bound(
                "The simple spectral bound", "total variation", log_rate, lambda k: factor * compute_decay(log_rate, k)
            )
        root = np.sqrt(self._to_dense(name))
        values, vectors = np.linalg.eigh(root * root.T)
        # Dividing by a tiny probability magnifies the eigenvectors' rounding error, so that error is added.
        coefficients = (np.abs(vectors[starts, :-1]) + _ROUNDING_ERROR * self.size) / np.sqrt(self._pi[starts, None])
        return self._make_geometric_bound(name, coefficients, values[:-1], 2)

    def eigenbasis_bound(self, start: Any = None) -> Bound:
        """The bound from expanding `start`, a state or a distribution, in left eigenvectors, reversible or not."""
        name = "The eigenbasis bound"
        self._require_ergodic(name)
        values, vectors = np.linalg.eig(self._to_dense(name).T)
        require_hypothesis(
            np.linalg.cond(vectors) < _MAX_CONDITION_NUMBER,
            name,
            "a diagonalisable matrix with a well-conditioned basis",
        )
        distributions = np.eye(self.size) if start is None else self._read_distribution(start)[:, None]
        coefficients = np.abs(np.linalg.solve(vectors, distributions)).T * np.abs(vectors).sum(axis=0)
        others = np.argsort(np.abs(values - 1))[1:]
        return self._make_geometric_bound(name, coefficients[:, others], values[others], 1)

    def fourier_bound(self) -> Bound:
        """The upper bound lemma (Diaconis and Shahshahani 1981), for a walk on the integers modulo n."""
        name = "The Fourier bound"
        P = self._to_dense("the Fourier bound")
        require_hypothesis(
            np.allclose(P, linalg.circulant(P[0]).T, rtol=_ZERO_TOLERANCE, atol=0),
            name,
            "a walk with the same step distribution at every state",
        )
        self._require_ergodic(name)
        return self._make_geometric_bound(name, np.ones((1, self.size - 1)), np.fft.fft(P[0])[1:], 2)
