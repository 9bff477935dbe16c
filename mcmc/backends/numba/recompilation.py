"""Numba freezes the globals of a function when it compiles it, so a user's `njit` function may hold stale data."""

import inspect
import threading
import weakref
from typing import Any

from mcmc.backends.numba.closure_analysis import ClosureAnalysis, ConstantNode, Node
from mcmc.utils.forking import hold_during_fork
from mcmc.utils.introspection import is_core_module
from samplers.proposals.constants import compute_fingerprint, is_immutable

_compiled_states: weakref.WeakKeyDictionary[Any, tuple] = weakref.WeakKeyDictionary()
"""For each function, the nodes and data fingerprints with which it was last recompiled."""
_lock = threading.Lock()
hold_during_fork(_lock)


def _is_library_code(node: Node) -> bool:
    """Whether `node` cannot become stale. The attributes of a core module, such as `np.pi`, are not data."""
    if not isinstance(node, ConstantNode):
        return False
    if inspect.ismodule(node.value):
        return is_core_module(node.value.__name__)
    return callable(node.value) and is_immutable(node.value)


def recompile_stale_functions(roots: list[Any]) -> None:
    """Recompile each `njit` function that is reachable from `roots`, unless its inputs are known to be unchanged."""
    model_module = getattr(roots[0], "__module__", None)
    functions = ClosureAnalysis(tuple(roots), model_module).jitted_functions
    analyses = [(function, ClosureAnalysis(function, model_module)) for function in functions]
    with _lock:
        for function, analysis in sorted(analyses, key=lambda pair: len(pair[1].nodes)):  # callees come first
            state = analysis.nodes, list(map(compute_fingerprint, analysis.arrays))
            if _compiled_states.get(function) != state and not all(map(_is_library_code, analysis.nodes[1:])):
                function.recompile()
                _compiled_states[function] = state
