"""Machine code for a compilation unit, and its binding to the data of one trace."""

import ctypes
import functools
from collections.abc import Sequence

import llvmlite.binding as llvm
import numba
import numpy as np

from mcmc.compiler.codegen.module_builder import ENTRY_FUNCTION, ModuleBuilder
from mcmc.compiler.codegen.work_queue import ENABLED, QUEUE_WORDS, WORKER_FUNCTION
from mcmc.compiler.ir.types import ArrayType
from mcmc.compiler.passes.unit import CompilationUnit
from mcmc.compiler.runtime.function import CompiledFunction
from mcmc.utils import forking  # noqa: F401 (it registers the fork handlers)
from samplers.kernel.target import EntryPoint, WorkSharing
from samplers.simd.numba_internals import get_host_cpu_features

_WORKER_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Executable:
    """Machine code, which holds no data."""

    def __init__(self, unit: CompilationUnit) -> None:
        builder = ModuleBuilder(unit)
        machine = _create_target_machine()
        builder.module.triple = machine.triple
        builder.module.data_layout = str(machine.target_data)
        module = llvm.parse_assembly(str(builder.module))
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = False  # the code is already vectorised over lanes
        options.slp_vectorization = False
        pass_builder = llvm.create_pass_builder(machine, options)
        pass_builder.getModulePassManager().run(module, pass_builder)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self._input_size = unit.input_size
        self._scratch_rows = builder.scratch_rows
        self._bytecodes = builder.bytecodes
        self._has_worker = WORKER_FUNCTION in builder.module.globals
        self._address = self._engine.get_function_address(ENTRY_FUNCTION)
        self._worker_address = self._engine.get_function_address(WORKER_FUNCTION) if self._has_worker else 0
        self.bounds = unit.bounds

    def bind_data(
        self, slots: Sequence[np.ndarray], input_types: Sequence[ArrayType], output_types: Sequence[ArrayType]
    ) -> CompiledFunction:
        """The code gets a pointer to the addresses of `slots`. Those of the bytecode and work queue precede them."""
        queue = np.zeros(QUEUE_WORDS, np.int64)
        prefix = [array for bytecode in self._bytecodes[::-1] for array in bytecode.assemble(slots)] + [queue]
        arrays = [*prefix, *slots]
        addresses = np.array([array.ctypes.data for array in arrays], np.int64)
        data = addresses.ctypes.data + addresses.itemsize * len(prefix)
        work_sharing = None
        if self._has_worker:
            run_worker = functools.partial(_WORKER_PROTOTYPE(self._worker_address), data)
            work_sharing = WorkSharing(run_worker, queue[ENABLED:])
        entry_point = EntryPoint(self._input_size, self._address, data, self._scratch_rows)
        return CompiledFunction(input_types, output_types, entry_point, (self, arrays, addresses), work_sharing)


def _create_target_machine() -> llvm.TargetMachine:
    """The processor that Numba compiles for: the host, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES is set."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=numba.config.CPU_NAME or llvm.get_host_cpu_name(),  # type: ignore[attr-defined]
        features=get_host_cpu_features() if features is None else features,
        opt=2,
        jit=True,
    )
