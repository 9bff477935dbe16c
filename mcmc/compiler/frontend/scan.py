"""`scan`: a recurrence that is compiled as a loop, however long it is."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from mcmc.compiler.frontend.control_flow import flatten_tree, trace_scan, unflatten_tree
from mcmc.compiler.frontend.scan_numba import make_numba_scan
from mcmc.compiler.frontend.tracer import Traced
from mcmc.compiler.frontend.tracing import current_tape, make_traceable
from mcmc.utils.validation import check_count


def scan(step: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any = None, length: int | None = None) -> tuple:
    """Run `carry, y = step(carry, x)` for each x, as JAX's `scan` does.

    Parameters
    ----------
    step
        Takes the carry and one row of `xs`. It returns the next carry, of the same shape, and an output or None. It
        may read parameters and data from outside, but must change nothing there.
    init
        The first carry: a number, an array, or a tuple of them.
    xs
        An array or a tuple of arrays, which are iterated along their first axis; or None.
    length
        The number of steps, at least one. It is needed only if there are no `xs`.

    Returns
    -------
    carry, ys
        The last carry, and the outputs stacked along a first axis.
    """
    check_count("length", length, minimum=1)
    sequences = [leaf if isinstance(leaf, Traced) else np.asarray(leaf) for leaf in flatten_tree(xs)]
    lengths = {len(sequence) if sequence.ndim else 0 for sequence in sequences} | ({length} if length else set())
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"scan needs xs or a length that give one positive step count, got {sorted(lengths)}")
    (step_count,) = lengths

    def call_step(carry: Any, x: Any) -> tuple[Any, Any]:
        result = make_traceable(step)(carry, x)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError(f"scan's step must return (carry, output), where the output may be None; got {result!r}")
        return result

    if tape := current_tape.get():
        return trace_scan(tape, call_step, init, unflatten_tree(xs, iter(sequences)), step_count)
    carry = init
    outputs = []
    for t in range(step_count):
        carry, y = call_step(carry, unflatten_tree(xs, (sequence[t] for sequence in sequences)))
        outputs.append([np.array(leaf) for leaf in flatten_tree(y)])  # the next step may change it in place
    return carry, unflatten_tree(y, map(np.array, zip(*outputs, strict=True)))


overload(scan, strict=False)(make_numba_scan)
