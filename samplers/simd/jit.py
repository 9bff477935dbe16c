"""Numba's compiler, configured to compile explicitly vectorised code quickly.

By default Numba optimises each function and generates its machine code, then repeats both inside each caller. Here a
helper is only linked into its callers, and loops are neither vectorised nor unrolled, which shortens the first call
after installation. This is the only module of `samplers` that uses Numba's private API.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
import numba

from samplers.simd.disk_cache import add_source_digest, open_cache
from samplers.simd.numba_internals import CFunc, Compiler, JITCodeLibrary, create_struct_proxy, global_compiler_lock

generator_type = numba.types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


class _EntryLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = False
        options.slp_vectorization = False
        options.loop_unrolling = False
        passes = llvm.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


class _HelperLibrary(_EntryLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """After finalisation Numba uses this only to attach a Python environment, which a helper does not have."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


@functools.cache
def _announce_compilation() -> None:
    print("mcmc: compiling parts of the sampler, which takes some seconds and happens only once", file=sys.stderr)


@contextmanager
def _enable_jit() -> Iterator[None]:
    """Suspend `NUMBA_DISABLE_JIT`, which is meant for the user's code: vector code cannot run as Python."""
    config: Any = numba.config
    with global_compiler_lock:
        previous = config.DISABLE_JIT
        config.DISABLE_JIT = False
        try:
            yield
        finally:
            config.DISABLE_JIT = previous


class _EntryCompiler(Compiler):
    library_class = _EntryLibrary

    def compile_extra(self, function: Any) -> Any:
        _announce_compilation()
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _enable_jit():
            return super().compile_extra(function)


class _HelperCompiler(_EntryCompiler):
    library_class = _HelperLibrary


def compile_cached(decorator: Callable[..., Callable], function: Callable) -> Any:
    """Apply any Numba `decorator` to `function`, with its own disk cache if a directory for that is writable."""
    versioned = add_source_digest(function)
    with _enable_jit():
        with suppress(RuntimeError, OSError):
            return decorator(cache=True)(versioned)
        return decorator()(versioned)


def jit_entry_point(function: Callable) -> Any:
    """Decorate an entry point that Python calls. It releases the GIL."""
    versioned = add_source_digest(function)
    with _enable_jit():
        dispatcher: Any = numba.njit(nogil=True, error_model="numpy", pipeline_class=_EntryCompiler)(versioned)
    dispatcher._cache = open_cache(versioned)
    return dispatcher


@functools.cache
def compile_callback(function: Callable, signature: Any) -> Any:
    """Compile `function` as a C function, or load it from the disk cache. The result has an `address`."""
    versioned = add_source_digest(function)
    types = signature.args, signature.return_type
    callback: Any = CFunc(versioned, types, {}, {"error_model": "numpy"}, pipeline_class=_EntryCompiler)
    callback._cache = open_cache(versioned)
    callback.compile()
    return callback


def jit_helper(function: Callable, force_inline: bool = False) -> Any:
    """Decorate a function that only compiled code calls. It is cached as a part of its callers."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": _HelperCompiler}
    with _enable_jit():
        dispatcher = numba.njit(error_model="numpy", forceinline=force_inline, **options)(function)
    get_call_template = dispatcher.get_call_template

    def get_nonliteral_template(argument_types: tuple, keyword_types: dict) -> Any:
        """Numba would otherwise compile one specialisation for each constant argument."""
        return get_call_template(tuple(map(numba.types.unliteral, argument_types)), keyword_types)

    dispatcher.get_call_template = get_nonliteral_template
    return dispatcher


def jit_inline_helper(function: Callable) -> Any:
    """Like `jit_helper`, for a function of an inner loop that LLVM would not inline but whose arguments are large."""
    return jit_helper(function, force_inline=True)


def wait_for_compiler() -> None:
    """Block until no other thread is compiling."""
    with global_compiler_lock:
        pass


def emit_generator(context: Any, builder: Any, state: Any, addresses: Mapping[str, int]) -> Any:
    """Emit Numba's representation of a NumPy `Generator` whose bit generator has the pointer `state`.

    `addresses` maps "uint64", "uint32" and "double" to the C functions that return the next value of that type.
    """
    bit_generator = create_struct_proxy(numba.types.NumPyRandomBitGeneratorType("bit_generator"))(context, builder)
    bit_generator.state = builder.ptrtoint(state, context.get_value_type(numba.types.uintp))
    for name, address in addresses.items():
        setattr(bit_generator, f"fnptr_next_{name}", context.get_constant(numba.types.uintp, address))
    generator = create_struct_proxy(generator_type)(context, builder)
    generator.bit_generator = bit_generator._getvalue()
    return generator._getvalue()
