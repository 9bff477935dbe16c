"""The tracing rule for `np.einsum`. NumPy plans the order of the contractions."""

import operator
import string
from functools import reduce
from typing import Any

import numpy as np

from mcmc.compiler.frontend.tracer import Array, Tape, register_rule
from mcmc.compiler.ir.graph import MAX_ELEMENTS

_ELLIPSIS = "..."


def _expand_subscripts(subscripts: str, arrays: list[Array]) -> tuple[list[str], str]:
    """Return the labels of each of `arrays` and of the output, with one letter for each axis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    counts = [a.ndim - len(term.replace(_ELLIPSIS, "")) for a, term in zip(arrays, terms, strict=True)]
    batch = "".join(sorted(set(string.ascii_letters) - set(subscripts))[: max(counts)])
    terms = [term.replace(_ELLIPSIS, batch[len(batch) - count :]) for term, count in zip(terms, counts, strict=True)]
    if arrow:
        return terms, output.replace(_ELLIPSIS, batch)
    return terms, batch + "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))


def _align_axes(a: Array, labels: str, order: str) -> Array:
    """A view of `a`, whose axes have `labels`, with the axes `order`. Those that it lacks have length 1."""
    present = "".join(label for label in order if label in labels)
    key = tuple(slice(None) if label in labels else None for label in order)
    return a.rearrange(lambda indices: np.einsum(f"{labels}->{present}", indices)[key])


def _contract_operands(operands: list[tuple[Array, str]], needed_labels: str) -> tuple[Array, str]:
    """Multiply `operands`, which are pairs of an array and its labels, and sum the axes not in `needed_labels`."""
    order = "".join(dict.fromkeys("".join(labels for _, labels in operands)))
    result = reduce(operator.mul, (_align_axes(a, labels, order) for a, labels in operands))
    if axes := tuple(axis for axis, label in enumerate(order) if label not in needed_labels):
        result = result.sum(axes)  # without a sum, the result for one operand is a writable view
    return result, "".join(label for label in order if label in needed_labels)


@register_rule(np.einsum)
def _trace_einsum(tape: Tape, subscripts: str, *operands: Any, optimize: Any = False) -> Array:
    if not isinstance(subscripts, str):
        tape.raise_unsupported("numpy.einsum with subscripts as lists")
    arrays: list[Array] = [tape.lift(a) for a in operands]
    dtype = np.einsum(subscripts, *(np.ones((1,) * a.ndim, a.dtype) for a in arrays)).dtype  # validates subscripts
    if len(arrays) > 2:  # a partial product must not overflow in a narrower dtype than the result's
        arrays = [a.astype(float if dtype.kind == "f" else dtype, copy=False) for a in arrays]
    terms, output = _expand_subscripts(subscripts, arrays)
    placeholders = (np.broadcast_to(0.0, a.shape) for a in arrays)
    (_, *path), _ = np.einsum_path(subscripts, *placeholders, optimize=("greedy", MAX_ELEMENTS))
    pending = list(zip(arrays, terms, strict=True))
    for indices in path:
        selected = [pending[index] for index in sorted(indices)]
        pending = [operand for index, operand in enumerate(pending) if index not in indices]
        pending.append(_contract_operands(selected, output + "".join(labels for _, labels in pending)))
    ((result, labels),) = pending
    return _align_axes(result.astype(dtype, copy=False), labels, output)
