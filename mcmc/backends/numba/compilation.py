"""Compiles the nodes of a closure analysis with Numba. The user's functions are cloned, and never modified."""

import dis
import functools
import math
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.extending import register_jitable

from mcmc.backends.fallback_reasons import describe_numba_failure, format_user_location, get_scipy_advice
from mcmc.backends.numba.closure_analysis import (
    ConstantNode,
    DataNode,
    FunctionNode,
    Members,
    NamespaceNode,
    Node,
    TupleNode,
)
from mcmc.backends.numba.data_slots import (
    Slot,
    convert_to_slot,
    get_constant_type,
    jit_with_slots,
    make_data_slot,
    make_namespace_slot,
    make_tuple_slot,
)
from mcmc.utils.random_sources import is_random_source
from samplers.proposals.constants import ARRAY_TYPES, is_immutable, is_plain_tuple, iter_codes
from samplers.simd.numba_internals import cpu_target

VECTOR_TYPE = numba.float64[::1]


class CompileError(TypeError):
    """The function cannot be compiled, or would change its meaning. The message is one line."""


def _add_domain_check(function: Callable[..., float]) -> Callable[..., float]:
    @register_jitable
    def call_checked(*args: float) -> float:
        result = function(*args)
        if not math.isfinite(result) and math.isfinite(args[0]) and math.isfinite(args[-1]):
            raise ValueError("math domain or range error")
        return result

    return call_checked


_RAISING_FUNCTIONS = (
    *("acos", "acosh", "asin", "atanh", "cosh", "exp", "expm1", "gamma", "lgamma"),
    *("log", "log10", "log1p", "log2", "pow", "sinh", "sqrt"),
)
_CHECKED_MATH = types.ModuleType("math")
"""Python's `math` raises where Numba's returns NaN or infinity, and a density may catch the exception."""
vars(_CHECKED_MATH).update(vars(math), **{name: _add_domain_check(getattr(math, name)) for name in _RAISING_FUNCTIONS})
_REPLACEMENTS_BY_ID = {
    id(math): _CHECKED_MATH,
    **{id(getattr(math, name)): getattr(_CHECKED_MATH, name) for name in _RAISING_FUNCTIONS},
}


def _iter_constant_reads(function: FunctionNode, nodes: tuple[Node, ...]) -> Iterator[tuple[str, Any, int]]:
    """The dotted name, the value and the line number of each constant that `function` reads."""
    indices_by_opname = {"LOAD_GLOBAL": dict(function.globals), "LOAD_DEREF": dict(function.closure)}
    for code in iter_codes(function.code):
        name = ""
        node: Node | None = None  # the value on top of the stack, if it is known
        line = 0
        for instruction in dis.get_instructions(code):
            operand = instruction.argval
            if instruction.opname == "LOAD_ATTR" and (member := _find_member(node, operand, nodes)):
                name = f"{name}.{operand}"
                node = member
                continue
            if isinstance(node, ConstantNode):
                yield name, node.value, line
            indices = indices_by_opname.get(instruction.opname)
            name = operand
            node = nodes[indices[operand]] if indices and operand in indices else None
            line = (instruction.positions and instruction.positions.lineno) or 0


def _find_member(node: Node | None, name: str, nodes: tuple[Node, ...]) -> Node | None:
    if isinstance(node, NamespaceNode) and name in (members := dict(node.members)):
        return nodes[members[name]]
    if isinstance(node, ConstantNode) and isinstance(node.value, types.ModuleType):
        return ConstantNode(None, getattr(node.value, name, None))
    return None


def _is_supported(value: Any) -> bool:
    """Whether `value` keeps its meaning as a Numba constant. Numba would treat any buffer as an `ndarray`."""
    if is_plain_tuple(value):
        return all(map(_is_supported, value))
    return (type(value) in ARRAY_TYPES or is_immutable(value)) and get_constant_type(value) is not None


def _check_constants(nodes: tuple[Node, ...]) -> None:
    """Reject what Numba would reject only after compiling every helper, or would give its own random stream."""
    cpu_target.target_context.refresh()
    for function in (node for node in nodes if isinstance(node, FunctionNode)):
        for name, value, line in _iter_constant_reads(function, nodes):
            if is_random_source(value):
                raise CompileError("it draws random numbers" + format_user_location([(function.filename, line)]))
            if not _is_supported(value):
                description = name if callable(value) and not name.startswith("_") else f"a {type(value).__name__}"
                raise CompileError(
                    f"it uses {description}"
                    + format_user_location([(function.filename, line)])
                    + get_scipy_advice(value)
                )


class _ValueBuilder:
    """Builds the value that the cloned functions see for each node.

    Functions and namespaces may form cycles, so each is registered before its members are built.
    """

    def __init__(self, nodes: tuple[Node, ...]) -> None:
        self._nodes = nodes
        self._values: dict[int, Any] = {}

    def build_value(self, index: int) -> Any:
        if index in self._values:
            return self._values[index]
        match node := self._nodes[index]:
            case ConstantNode():
                return node.value
            case DataNode():
                return make_data_slot(node)
            case TupleNode():
                items = [self.build_value(item) for item in node.items]
                if any(isinstance(item, Slot) for item in items):
                    return make_tuple_slot(node.tuple_type, list(map(convert_to_slot, items)))
                return tuple(items) if node.tuple_type is tuple else node.tuple_type(*items)
            case NamespaceNode():
                members: dict[str, Slot] = {}
                self._values[index] = make_namespace_slot(members)
                members.update({name: convert_to_slot(self.build_value(member)) for name, member in node.members})
            case FunctionNode():
                self._clone_function(index, node)
        return self._values[index]

    def _clone_function(self, index: int, node: FunctionNode) -> None:
        def build_members(members: Members) -> dict[str, Any]:
            values = {name: self.build_value(member) for name, member in members}
            if node.is_jitted:  # the user's `njit` code already has Numba's `math`
                return values
            return {name: _REPLACEMENTS_BY_ID.get(id(value), value) for name, value in values.items()}

        cells = tuple(types.CellType() for _ in node.closure)
        defaults = tuple(map(self.build_value, node.defaults))
        clone = types.FunctionType(node.code, {"__name__": __name__}, None, defaults, cells)
        self._values[index] = jit_with_slots(clone, has_python_wrapper=index == 0)
        clone.__globals__.update(build_members(node.globals))
        for cell, value in zip(cells, build_members(node.closure).values(), strict=True):
            cell.cell_contents = value


@functools.lru_cache(maxsize=64)
def _compile_cached(nodes: tuple[Node, ...]) -> Any:
    """The compiled function or an error message. The message is returned so that a failure is cached too."""
    try:
        root = _ValueBuilder(nodes).build_value(0)
        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            root.compile((VECTOR_TYPE,))
    except Exception as error:
        return describe_numba_failure(error)
    return root


def _replace_unsupported(node: Node) -> Node:
    """Replace an unsupported constant with a placeholder of the same type name, so that the cache does not hold it."""
    if isinstance(node, ConstantNode) and not _is_supported(node.value):
        placeholder_type = type(type(node.value).__name__, (), {})
        return ConstantNode(type(node.value), placeholder_type())
    return node


def compile_nodes(nodes: tuple[Node, ...]) -> Any:
    """Compile node 0 as a function of one vector."""
    _check_constants(nodes)
    result = _compile_cached(tuple(map(_replace_unsupported, nodes)))
    if isinstance(result, str):
        raise CompileError(result)
    return result
