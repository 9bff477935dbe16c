"""Numba types for the distributions and their methods. They are created only when compiled code uses them."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import make_attribute_wrapper, models, overload_method, register_model, typeof_impl

from mcmc.compiler import numba_overloads
from mcmc.stats.base import Distribution, DistributionMethod, Family
from samplers.simd.numba_internals import BaseContext, DataModelManager, cgutils, typing


@functools.cache
def _get_method_type(
    owner: type[Distribution] | Distribution, name: str, parameter_names: tuple[str, ...] | None = None
) -> types.Function:
    """Return the type of the method `name`. Given `parameter_names`, it takes only those parameters after the value."""
    method = getattr(owner, name)
    value, *parameters = inspect.signature(method).parameters.values()
    if parameter_names is not None:
        parameters = [parameter for parameter in parameters if parameter.name in parameter_names]
    signature = inspect.Signature([value, *parameters])
    has_arrays = isinstance(owner, Distribution) and any(getattr(field, "ndim", 0) for field in vars(owner).values())
    if owner.is_elementwise and not has_arrays:
        return numba_overloads.make_elementwise_type(method, signature)
    return numba_overloads.make_python_callback_type(method, signature)


class _FrozenType(types.Type):
    """A distribution that was frozen inside compiled code. It holds the arguments that were passed."""

    def __init__(self, family: Family, argument_types: dict[str, types.Type]) -> None:
        self.family = family
        self.parameter_names = tuple(argument_types)
        self.arguments = types.Tuple(list(argument_types.values()))
        super().__init__(f"{family.__name__}({argument_types})")


@register_model(_FrozenType)
class _FrozenModel(models.StructModel):
    def __init__(self, manager: DataModelManager, frozen_type: _FrozenType) -> None:
        super().__init__(manager, frozen_type, [("arguments", frozen_type.arguments)])


class _FamilyType(types.Module, types.Callable):
    """A namespace of methods, which can also be called to freeze the parameters."""

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self._constructor = numba_overloads.make_function_type(inspect.signature(family), self._define_constructor)

    def _define_constructor(self, argument_types: dict[str, types.Type]) -> tuple[types.Type, Callable]:
        frozen_type = _FrozenType(self.pymod, argument_types)

        def emit_constructor(context: BaseContext, builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
            frozen = cgutils.create_struct_proxy(frozen_type)(context, builder)
            frozen.arguments = context.make_tuple(builder, frozen_type.arguments, values)
            context.nrt.incref(builder, frozen_type.arguments, frozen.arguments)
            return frozen._getvalue()

        return frozen_type, emit_constructor

    def get_call_type(
        self, context: typing.Context, args: tuple[types.Type, ...], kws: Mapping[str, types.Type]
    ) -> typing.Signature | None:
        return self._constructor.get_call_type(context, args, kws)

    def get_call_signatures(self) -> tuple[Sequence[typing.Signature], bool]:
        return self._constructor.get_call_signatures()

    def get_impl_key(self, sig: typing.Signature) -> object:
        return self._constructor.get_impl_key(sig)


def _register_frozen_method(name: str) -> None:
    @overload_method(_FrozenType, name)
    def make_implementation(frozen: Any, x: Any) -> Callable:  # Numba requires the annotations of `call_method`
        method: Any = SimpleNamespace(_numba_type_=_get_method_type(frozen.family, name, frozen.parameter_names))

        def call_method(frozen: Any, x: Any) -> Any:
            return method(x, *frozen.arguments)

        return call_method


for _name in "logpdf", "pdf", "logpmf", "pmf", "logcdf", "cdf", "logsf", "sf":
    _register_frozen_method(_name)
make_attribute_wrapper(_FrozenType, "arguments", "arguments")
register_model(_FamilyType)(models.OpaqueModel)
typeof_impl.register(DistributionMethod, lambda method, context: _get_method_type(method.owner, method.__name__))
typeof_impl.register(Family, lambda family, context: _FamilyType(family))
typeof_impl.register(Distribution, lambda frozen, context: types.Module(frozen))  # frozen outside compiled code
