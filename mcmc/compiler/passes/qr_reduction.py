"""The squared norm of a linear residual, computed from the QR factor of the data.

The residual has the same norm as its image under that factor, which has only a few rows. Unlike the normal equations,
this does not square the condition number. Ill-conditioned data are not reduced.
"""

from typing import NamedTuple

import numpy as np

from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.term import Term
from mcmc.compiler.passes.linear_forms import LinearTerm
from samplers.estimation.blas import limit_blas_threads

MAX_DESIGN_SIZE = 2**26
"""The number of elements of the matrix that is factorised, which is 512 MiB."""
MAX_CANCELLATION = 1e5
"""The largest ratio of a column's norm to that of its component orthogonal to the earlier columns. The factorisation
multiplies rounding errors by this ratio, whereas NumPy subtracts a large intercept from each observation exactly."""


class _GroupedTerm(NamedTuple):
    """A term whose indices differ from row to row."""

    source: int
    group_count: int
    """The size of `source`, so that the code does not depend on which groups occur in the data."""
    indices: np.ndarray
    weights: np.ndarray

    def build_matrix(self) -> np.ndarray:
        matrix = np.zeros((len(self.indices), self.group_count))
        np.add.at(matrix, (np.arange(len(matrix))[:, None], self.indices), self.weights)
        return matrix

    def gather_values(self, graph: Graph) -> Term:
        return _gather_elements(graph, self.source, np.arange(self.group_count))


def reduce_squared_norm(graph: Graph, terms: list[LinearTerm], row_count: int) -> Term | None:
    """Return the squared norm of the sum of `terms`, or None if the reduction is too costly or inaccurate.

    One term may select each row's group. The groups' columns are orthogonal, so they are projected out separately.
    """
    constant = np.zeros(row_count)
    dense: list[tuple[int, np.ndarray]] = []
    blocks = []
    grouped = []
    original_cost = 2 * row_count
    for source, indices, weights in (term.reshape(row_count, -1) for term in terms):
        original_cost += weights.size
        if source is None:
            constant += weights.sum(axis=1)
        elif indices.strides[0]:
            grouped.append(_GroupedTerm(source, graph.nodes[source].size, indices, weights))
        else:
            dense.append((source, indices[0]))
            blocks.append(weights)
    grouped.sort(key=lambda term: (term.weights.shape[1] == 1, term.group_count))
    projected = grouped.pop() if grouped and grouped[-1].weights.shape[1] == 1 else None
    column_count = 1 + sum(block.shape[1] for block in blocks) + sum(term.group_count for term in grouped)
    reduced_cost = 2 * column_count * (column_count + (projected.group_count if projected else 0))
    if row_count * column_count > MAX_DESIGN_SIZE or reduced_cost > original_cost:
        return None
    blocks += [term.build_matrix() for term in grouped]
    design = np.column_stack([*blocks, constant])
    if not np.isfinite(design).all() or (projected and not np.isfinite(projected.weights).all()):
        return None
    vectors = [_gather_elements(graph, *elements) for elements in dense]
    vectors += [term.gather_values(graph) for term in grouped]

    column_norms = np.sqrt(np.einsum("ij,ij->j", design, design))
    group_total = None
    if projected:
        group_norms, coefficients = _project_out_groups(design, projected)
        effects = _add_data(graph, group_norms) * projected.gather_values(graph)
        group_total = _sum_squares(effects + _apply_affine_map(graph, coefficients, vectors))
    with limit_blas_threads():
        factor = np.linalg.qr(design, mode="r")
    if _is_ill_conditioned(factor, column_norms, row_count):
        return None
    total = _sum_squares(_apply_affine_map(graph, factor, vectors))
    return group_total + total if group_total else total


def _project_out_groups(design: np.ndarray, term: _GroupedTerm) -> tuple[np.ndarray, np.ndarray]:
    """Orthogonalise `design` in place against the groups' columns. Returns their norms and the coefficients."""
    groups = term.indices[:, 0]
    weights = term.weights[:, 0]
    norms = np.sqrt(np.bincount(groups, weights**2, term.group_count))
    unit_weights = weights / np.where(norms > 0, norms, 1)[groups]
    coefficients = np.column_stack([np.bincount(groups, unit_weights * c, term.group_count) for c in design.T])
    design -= unit_weights[:, None] * coefficients[groups]
    return norms, coefficients


def _is_ill_conditioned(factor: np.ndarray, column_norms: np.ndarray, row_count: int) -> bool:
    """Whether a column exceeds `MAX_CANCELLATION`. The last column contains the observations.

    Any other may be exactly redundant, like an intercept beside group effects, which implies no large coefficients.
    """
    diagonal = np.abs(factor.diagonal())
    column_norms = column_norms[: len(diagonal)]
    is_redundant = diagonal <= row_count * np.finfo(float).eps * column_norms
    is_redundant[-1] = False
    return bool(np.any((column_norms > MAX_CANCELLATION * diagonal) & ~is_redundant))


def _apply_affine_map(graph: Graph, matrix: np.ndarray, vectors: list[Term]) -> Term:
    """Multiply `matrix` by the concatenation of `vectors` and 1."""
    result = _add_data(graph, matrix[:, -1])
    start = 0
    for vector in vectors:
        size = graph.nodes[vector.node].size
        if size == 1:
            result += _add_data(graph, matrix[:, start]) * vector
        else:
            products = _add_data(graph, matrix[:, start : start + size]) * vector
            result += Term(graph, graph.sum(products.node, (1,)))
        start += size
    return result


def _add_data(graph: Graph, array: np.ndarray) -> Term:
    return Term(graph, graph.add_data(array))


def _sum_squares(vector: Term) -> Term:
    return Term(vector.graph, vector.graph.sum(vector.apply("square").node, (0,)))


def _gather_elements(graph: Graph, source: int, indices: np.ndarray) -> Term:
    return Term(graph, graph.rearrange(source, lambda all_indices: np.ravel(all_indices)[indices]))
