"""Lets compiled code read a fit's data by pointer. Numba would otherwise compile the data in as constants.

A `Slot` is a placeholder for each global that holds data. A compiler pass replaces its uses with reads from the data
table, which holds addresses and shapes. A thread-local pointer selects the table, so fits on different data can share
the code, even concurrently.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir as llvm
from numba import types
from numba.extending import intrinsic, is_jitted, lower_builtin, models, register_model

from mcmc.backends.numba.closure_analysis import DataNode
from samplers.simd.numba_internals import (
    AbstractTemplate,
    AttributeTemplate,
    FunctionPass,
    cgutils,
    compiler,
    cpu_target,
    infer,
    infer_getattr,
    ir,
    ir_utils,
    lower_getattr_generic,
    populate_array,
    register_pass,
    signature,
    untyped_passes,
)

_INT64 = llvm.IntType(64)


@functools.cache
def get_thread_key() -> int:
    """The key of the thread-local table pointer. CPython's thread-specific storage is portable and needs no GIL."""
    key = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_tss_alloc", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_tss_create(ctypes.c_void_p(key))
    return key


class Slot:
    """A value in compiled code. `get_type` returns its Numba type, and `emit_read` its LLVM value."""

    def __init__(self, get_type: Callable[[], types.Type], emit_read: Callable[[Any, Any], llvm.Value]) -> None:
        self.get_type = get_type
        self.emit_read = emit_read

    @functools.cached_property
    def reader(self) -> Any:
        """An intrinsic without arguments that returns the value."""

        def define_reader(typing_context: Any) -> tuple:
            return self.get_type()(), lambda context, builder, *_: self.emit_read(context, builder)

        return intrinsic(define_reader)


def get_constant_type(value: Any) -> types.Type | None:
    """The Numba type of `value`, or None if it has none."""
    try:
        return cpu_target.typing_context.resolve_value_type(value)
    except ValueError, numba.NumbaError:
        return None


def convert_to_slot(value: Any) -> Slot:
    def get_type() -> types.Type:
        if (numba_type := get_constant_type(value)) is None:
            raise numba.TypingError(f"a {type(value).__name__} cannot be used in compiled code")
        return numba_type

    if isinstance(value, Slot):
        return value
    return Slot(get_type, lambda context, builder: context.get_constant_generic(builder, get_type(), value))


def _emit_table_pointer(builder: llvm.IRBuilder) -> llvm.Value:
    function_type = llvm.FunctionType(_INT64.as_pointer(), [_INT64])
    function = cgutils.get_or_insert_function(builder.module, function_type, "PyThread_tss_get")
    function.attributes.add("readnone")  # the result is constant within one evaluation
    function.attributes.add("nounwind")
    return builder.call(function, [_INT64(get_thread_key())])


def make_data_slot(node: DataNode) -> Slot:
    """Arrays are read-only, because threads share them, and are not reference counted."""
    element_type = numba.from_dtype(node.dtype)
    numba_type = types.Array(element_type, node.ndim, "C", readonly=True) if node.ndim else element_type

    def emit_read(context: Any, builder: llvm.IRBuilder) -> llvm.Value:
        table = _emit_table_pointer(builder)
        offsets = range(node.offset, node.offset + 1 + node.ndim)
        address, *shape = (builder.load(builder.gep(table, [_INT64(offset)])) for offset in offsets)
        data = builder.inttoptr(address, context.get_data_type(element_type).as_pointer())
        if not node.ndim:
            return context.unpack_value(builder, element_type, data)
        strides = [_INT64(node.dtype.itemsize)]
        for length in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], length))
        array = context.make_array(numba_type)(context, builder)
        populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    return Slot(lambda: numba_type, emit_read)


def make_tuple_slot(tuple_type: type, items: list[Slot]) -> Slot:
    def get_type() -> types.Type:
        return types.BaseTuple.from_types([item.get_type() for item in items], tuple_type)

    def emit_read(context: Any, builder: llvm.IRBuilder) -> llvm.Value:
        return context.make_tuple(builder, get_type(), [item.emit_read(context, builder) for item in items])

    return Slot(get_type, emit_read)


class _NamespaceType(types.Dummy):
    """A namespace has no run-time representation: its type holds the slot of each member."""

    def __init__(self, members: dict[str, Slot]) -> None:
        self.members = members
        super().__init__(f"object_{id(members)}")


register_model(_NamespaceType)(models.OpaqueModel)


def make_namespace_slot(members: dict[str, Slot]) -> Slot:
    """The caller may add to `members` until the slot is compiled."""
    numba_type = _NamespaceType(members)
    return Slot(lambda: numba_type, lambda context, builder: context.get_dummy_value())


@infer_getattr
class _AttributeTyping(AttributeTemplate):
    key = _NamespaceType

    def generic_resolve(self, namespace: _NamespaceType, name: str) -> types.Type | None:  # type: ignore[override]
        return namespace.members[name].get_type() if name in namespace.members else None


@infer
class _ItemTyping(AbstractTemplate):
    key = "static_getitem"

    def generic(self, args: tuple, keywords: dict) -> Any:
        namespace, name = args
        is_member = isinstance(namespace, _NamespaceType) and isinstance(name, str) and name in namespace.members
        return signature(namespace.members[name].get_type(), *args) if is_member else None


@lower_getattr_generic(_NamespaceType)
def _lower_getattr(
    context: Any, builder: llvm.IRBuilder, namespace: _NamespaceType, value: Any, name: str
) -> llvm.Value:
    return namespace.members[name].emit_read(context, builder)


@lower_builtin("static_getitem", _NamespaceType, types.StringLiteral)
def _lower_getitem(context: Any, builder: llvm.IRBuilder, call_signature: Any, values: Any) -> llvm.Value:
    return call_signature.args[0].members[values[1]].emit_read(context, builder)


def _find_assignments(state: Any) -> list[ir.Assign]:
    return [assignment for block in state.func_ir.blocks.values() for assignment in block.find_insts(ir.Assign)]


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReadSlots(FunctionPass):
    """Reads each slot once, on entry. This must precede the passes that treat a global as a constant."""

    _name = "mcmc_read_slots"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        entry_block = blocks[min(blocks)]
        reads = []
        for assignment in _find_assignments(state):
            source = state.args[assignment.value.index] if isinstance(assignment.value, ir.Arg) else assignment.value
            if isinstance(source, ir.Global | ir.FreeVar | types.Omitted) and isinstance(source.value, Slot):
                location = assignment.loc
                reader = entry_block.scope.redefine("$slot", location)
                assignment.value = entry_block.scope.redefine("$slot", location)
                reads.append(ir.Assign(ir.Global("read", source.value.reader, location), reader, location))
                reads.append(ir.Assign(ir.Expr.call(reader, (), (), location), assignment.value, location))
        entry_block.body[:0] = reads
        state.typingctx.refresh()  # registers the new readers
        state.func_ir._definitions = ir_utils.build_definitions(blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _RecompileInnerFunctions(FunctionPass):
    """Numba compiles an inner function that is passed as an argument with its default options: no bounds checks."""

    _name = "mcmc_recompile_inner_functions"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for assignment in _find_assignments(state):
            source = assignment.value
            is_synthetic_global = isinstance(source, ir.Global) and source.name not in state.func_id.func.__globals__
            if is_synthetic_global and is_jitted(source.value):
                source.value = jit_with_slots(source.value.py_func)
        return True


class _SlotCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_ReadSlots, untyped_passes.InlineClosureLikes)
        passes.add_pass_after(_RecompileInnerFunctions, untyped_passes.MakeFunctionToJitFunction)
        passes.finalize()
        return [passes]


def jit_with_slots(function: Callable, has_python_wrapper: bool = False) -> Any:
    """A Numba dispatcher for `function` that reads slots, checks bounds and divides as NumPy does."""
    options: dict[str, Any] = {"no_cpython_wrapper": not has_python_wrapper, "no_cfunc_wrapper": True}
    return numba.njit(boundscheck=True, error_model="numpy", pipeline_class=_SlotCompiler, **options)(function)
