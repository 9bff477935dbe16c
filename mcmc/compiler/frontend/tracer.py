"""An array type that records the NumPy operations applied to it."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mcmc.compiler.constants import is_sentinel
from mcmc.compiler.errors import TraceError, TraceLimitError
from mcmc.compiler.frontend.base import TracedBase
from mcmc.compiler.frontend.buffers import Buffer
from mcmc.compiler.frontend.composites import COMPOSITES
from mcmc.compiler.frontend.dtypes import (
    BOOL,
    FLOAT,
    INT,
    clear_zero_sign,
    correct_integer_result,
    get_exact_dtype,
    has_narrow_dtype,
    is_narrow,
    resolve_dtype,
    widen_dtype,
    wrap_integers,
)
from mcmc.compiler.frontend.heap import Conflict, Heap, Variables
from mcmc.compiler.frontend.messages import is_formatting_message
from mcmc.compiler.ir.graph import Graph
from mcmc.compiler.ir.index_map import IndexMap, Shape
from mcmc.compiler.ir.nodes import get_op
from mcmc.compiler.ir.ops import OPERATIONS, extend_differentiable
from mcmc.compiler.ir.term import Term
from mcmc.compiler.special import incomplete
from mcmc.utils.introspection import LIBRARY_PATHS

MAX_NODES = 50_000
"""Python loops are unrolled, and longer graphs than this take too long to record."""
MAX_TRACED_VALUES = 400_000
"""The same limit, counting the operations that are traced again for the other side of a branch."""
_NODES_PER_DEFERRED_ERROR = 8
"""Both limits grow by this for each `Tape.defer_error`, so that they count only the function's own operations."""
MAX_COPIED_ELEMENTS = 500_000_000
"""Recording an assignment takes time for each element of the whole array."""

TRACING_RULES: dict[Any, Callable] = {}
"""How to trace each NumPy function that is more than one elementwise operation, given the tape and its arguments.
The other keys are the names of ufuncs' methods, and `operator.getitem` and `setitem` for traced indices.

A rule declares only the arguments that it implements, in the original's order. `Tape.call_rule` rejects all others."""

type Array = Any
"""A traced value that passes through NumPy's functions, whose own annotations know only of plain arrays."""

_ESCAPED_VALUE = "a parameter that was stored by an earlier call"
_SYNONYMS = {"fabs": "absolute", "float_power": "power"}
_BOOLEAN_OPS = {
    **dict.fromkeys(["bitwise_and", "multiply", "minimum"], "logical_and"),
    **dict.fromkeys(["bitwise_or", "add", "maximum"], "logical_or"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


def register_rule(*functions: Any) -> Callable[[Callable], Callable]:
    def register(implementation: Callable) -> Callable:
        TRACING_RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


class Tape:
    """The state of one trace. It stores the first `TraceError`, which the traced function may catch and hide.

    Attributes
    ----------
    decide_condition
        Returns the value of a traced condition on the current path. It is None unless the interpreter runs.
    on_elementwise
        Called before each elementwise operation is recorded.
    try_depth
        The number of the user's `try` blocks that are open.
    scan_depth
        The number of open `suppress_errors` blocks, such as loops that are recorded without unrolling.
    """

    def __init__(self, dim: int) -> None:
        self.graph = Graph.with_input(dim)
        self.heap = Heap(self.graph)
        self.unsupported_error: TraceError | None = None
        self.decide_condition: Callable[[Traced], bool] | None = None
        self.on_elementwise: Callable[[], None] | None = None
        self.try_depth = 0
        self.suppression_depth = 0
        self.copied_element_count = 0
        self.value_count = 0
        self.extra_node_limit = 0
        self._is_differentiable: list[bool] = []
        self._path_state = Variables(has_deferred_error=False)  # journaled and merged like the user's variables

    def raise_unsupported(
        self,
        description: str,
        error_type: type[TraceError] = TraceError,
        source_location: tuple[str, int] | None = None,
    ) -> NoReturn:
        error = error_type(f"{description} cannot be traced")
        error.source_location = source_location
        self.unsupported_error = self.unsupported_error or error
        raise error

    def call_rule(self, rule: Callable, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call the `rule` that traces the function `name`. Raises `TraceError` for arguments that it rejects."""
        try:
            return rule(self, *args, **kwargs)
        except TypeError as error:
            if isinstance(error, TraceError):
                raise
            self.raise_unsupported(f"this call of {name}")

    @contextmanager
    def enter_try_block(self, catches: bool = True) -> Iterator[None]:
        self.try_depth += catches
        try:
            yield
        finally:
            self.try_depth -= catches

    @contextmanager
    def suppress_errors(self) -> Iterator[None]:
        """Inside this block, an operation that would raise for some parameter values gives NaN or infinity."""
        outer_try_depth = self.try_depth
        self.try_depth = 0
        self.suppression_depth += 1
        try:
            yield
        finally:
            self.try_depth = outer_try_depth
            self.suppression_depth -= 1

    def lift(self, value: Any) -> Traced:
        """`value` if it is traced already, or else a copy of it as data."""
        if isinstance(value, Traced):
            if value.tape is not self:  # either of the two may be the recording in progress
                with suppress(TraceError):
                    value.tape.raise_unsupported(_ESCAPED_VALUE)
                self.raise_unsupported(_ESCAPED_VALUE)
            return value
        if isinstance(value, float):
            node = self.graph.add_literal(value) if is_sentinel(value) else self.graph.add_data(np.asarray(value))
            return Traced(self, node)
        if isinstance(value, list | tuple) and find_traced(value) is not None:
            return TRACING_RULES[np.stack](self, value)
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or isinstance(value, np.ma.MaskedArray | np.matrix):
            self.raise_unsupported(f"arithmetic with {type(value).__name__} of dtype {array.dtype}")
        if (
            array is value
            and (buffer := self.heap.get_buffer(array, create=False))
            and buffer.traced_contents is not None
        ):
            return Traced.from_buffer(self, buffer, array)
        return Traced(self, self.graph.add_data(array)).with_dtype(array.dtype)

    def lift_writable(self, array: Any) -> Traced:
        """Return `array` as a target for traced values. A user's array holds placeholders until the trace ends."""
        if isinstance(array, Traced):
            return self.lift(array)
        buffer = self.decide_condition and isinstance(array, np.ndarray) and self.heap.get_buffer(array)
        if not buffer or array.dtype != float or buffer.root.dtype != float or not array.flags.writeable:
            self.raise_unsupported(f"writing parameters into an array of dtype {np.asarray(array).dtype}")
        return Traced.from_buffer(self, buffer, array)

    def lift_view(self, array: Any) -> Traced:
        """Like `lift`, but a user's array is not copied, so that views of the result alias it."""
        is_float_array = self.decide_condition and type(array) is np.ndarray and array.dtype == float
        buffer = self.heap.get_buffer(array) if is_float_array else None
        return Traced.from_buffer(self, buffer, array) if buffer else self.lift(array)

    def apply_elementwise(self, operation: str, *values: Any) -> Traced:
        nodes = [self.lift(value).node for value in values]
        if self.on_elementwise:
            self.on_elementwise()
        return Traced(self, self.graph.elementwise(operation, *nodes), OPERATIONS[operation].is_boolean)

    def is_differentiable(self, value: Traced) -> bool:
        """Whether `value` changes smoothly with the parameters, and not just in steps."""
        node = value.node  # which may add to the graph
        return extend_differentiable(self._is_differentiable, self.graph.nodes)[node]

    def raise_where(self, condition: Array, error: Exception) -> None:
        """Raise as the original function would, on the path where `condition` holds anywhere."""
        if condition.any() if condition.shape else condition:
            error.is_genuine = True  # type: ignore[attr-defined]
            raise error

    def defer_error(self, condition: Term, error: Exception) -> None:
        """Like `raise_where` for a scalar `condition`, but with no new path unless a handler could catch `error`.

        The trace continues with NaN or infinity, and `apply_deferred_errors` then overrides the result.
        """
        if self.try_depth:
            self.raise_where(Traced(self, condition.node, True), error)
        elif not self.suppression_depth:
            self.extra_node_limit += _NODES_PER_DEFERRED_ERROR
            if isinstance(previous := self.has_deferred_error, Traced):
                condition = condition.apply("logical_or", previous.term)
            self.has_deferred_error = Traced(self, condition.node, True)

    @property
    def has_deferred_error(self) -> Traced | bool:
        """Whether the original function would have raised by this point of the current path."""
        return self._path_state["has_deferred_error"]

    @has_deferred_error.setter
    def has_deferred_error(self, value: Traced | bool) -> None:
        self.heap.record_object(self._path_state)
        self._path_state["has_deferred_error"] = value

    def apply_deferred_errors(self, log_density: Traced) -> Traced:
        """Return `log_density`, or +inf where an error was deferred, and clear the deferred errors."""
        has_error = self.has_deferred_error
        if has_error is False:
            return log_density
        self.has_deferred_error = False
        return self.apply_elementwise("where", has_error, math.inf, log_density)


def find_traced(value: Any) -> Traced | None:
    """The first traced value in nested lists, tuples and slices."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    for item in value if isinstance(value, list | tuple) else ():
        if not isinstance(item, float | int) and (found := find_traced(item)) is not None:
            return found
    return value if isinstance(value, Traced) else None


def resolve_choice(value: Any) -> Any:
    """Of the values that were merged into `value`, return that of the current path."""
    while isinstance(value, Traced) and value.choice:
        value = value.choice.first if value.choice.condition else value.choice.second
    return value


def is_python_scalar(value: Any) -> bool:
    """Whether `value` may be a Python number, as opposed to a NumPy scalar."""
    return value.is_python_scalar if isinstance(value, Traced) else type(value) in (bool, int, float)


def _make_method(function: Any) -> Callable:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _make_unsupported_method(description: str) -> Callable:
    return lambda self, *args, **kwargs: self.tape.raise_unsupported(description)


def _make_arithmetic_method(op: str, method_name: str) -> Callable:
    """An operator that bypasses NumPy's dispatch if an operand is a float, which speeds up long Python loops."""
    fallback = getattr(NDArrayOperatorsMixin, method_name)
    is_reflected = method_name.startswith("__r")

    def apply_operator(self: Traced, other: Any) -> Any:
        is_float = isinstance(other, float) or (type(other) is Traced and other.dtype is FLOAT)
        if not is_float or self.narrow_dtype is not None or type(self) is not Traced:  # a subclass has its own ufuncs
            return fallback(self, other)
        operands = (other, self) if is_reflected else (self, other)
        result = self.tape.apply_elementwise(op, *operands)
        return result.as_python(is_python_scalar(other)) if self.is_python_scalar else result

    return apply_operator


class Traced(TracedBase):
    """An array of doubles, integers or booleans that depends on the parameters.

    It refers to a node, which changes on an assignment to the buffer that it shares with its views.
    What would be a NumPy scalar cannot be assigned to, and `a += b` only rebinds it.
    """

    __pandas_priority__ = 10_000  # pandas then defers `series * traced` to this class
    _choice: Conflict | None = None
    _buffer: Buffer | None = None
    _cached_contents: Any = None

    def __init__(self, tape: Tape, node: int, boolean: bool = False) -> None:
        if node > MAX_NODES + tape.extra_node_limit:
            tape.raise_unsupported(f"a loop or function of more than {MAX_NODES:,} operations", TraceLimitError)
        tape.value_count += 1
        if tape.value_count > MAX_TRACED_VALUES + tape.extra_node_limit:
            tape.raise_unsupported(
                f"a loop or function whose paths add up to more than {MAX_TRACED_VALUES:,} operations", TraceLimitError
            )
        self.tape = tape
        self._node = node
        self.is_boolean = boolean
        self.shape: Shape = tape.graph.nodes[node].shape
        self.is_array = bool(self.shape)

    @classmethod
    def from_buffer(cls, tape: Tape, buffer: Buffer, view: np.ndarray, boolean: bool = False) -> Traced:
        """The array that reads a buffer through a view of its root."""
        array = cls(tape, 0, boolean)
        array.shape = view.shape
        array.is_array = True
        array._buffer = buffer
        array.view = view
        return array

    @property
    def choice(self) -> Conflict | None:
        """The two values that this one was merged from."""
        return self._choice

    @choice.setter
    def choice(self, choice: Conflict) -> None:
        self._choice = choice
        self.with_dtype(np.promote_types(get_exact_dtype(choice.first), get_exact_dtype(choice.second)))

    @property
    def buffer(self) -> Buffer:
        if self._buffer is None:
            root = np.empty(self.size, bool)
            self._buffer = Buffer(self.tape.graph, root, self._node)
            self._cached_contents = self._node
            self.view: np.ndarray = root.reshape(self.shape)
        return self._buffer

    def _is_stale(self) -> bool:
        return self._buffer is not None and (
            self._buffer.traced_contents is not self._cached_contents or self._cached_contents is None
        )

    @property
    def node(self) -> int:
        if self._buffer is not None and self._is_stale():
            self._node = self._read_elements(self.buffer.get_flat_indices(self.view))
            self._cached_contents = self.buffer.traced_contents
        return self._node

    @property
    def term(self) -> Term:
        """This value as an expression that builds nodes directly. It bypasses NumPy's dispatch and dtype rules."""
        return Term(self.tape.graph, self.node)

    def _read_elements(self, indices: np.ndarray) -> int:
        return self.buffer.read_elements(
            indices, self.buffer.root if self.buffer.traced_contents is None else self.buffer.traced_contents
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        if self.narrow_dtype is not None:
            return self.narrow_dtype
        if self.is_boolean:
            return BOOL
        return INT if self.is_integer else FLOAT

    def with_dtype(self, dtype: np.dtype) -> Traced:
        """Set the dtype of a new result, without converting its values."""
        if dtype is not FLOAT or self.dtype is not FLOAT:  # the common case needs no work
            self.is_boolean = dtype.kind == "b"
            self.is_integer = dtype.kind in "iu"
            self.narrow_dtype = dtype.newbyteorder("=") if is_narrow(dtype) else None
        return self

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>"

    def __len__(self) -> int:
        return self.shape[0] if self.shape else len(np.empty(()))

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def rearrange(self, select: Callable[[Any], Any]) -> Traced:
        """The result of a NumPy function that only selects and arranges elements."""
        selected = select(self.view if self.is_array and self.buffer else np.False_)
        is_view = self.is_array and np.may_share_memory(selected, self.view)
        if not self._is_stale():
            result = Traced(self.tape, self.tape.graph.rearrange(self._node, select), self.is_boolean)
            if is_view:
                result._buffer = self._buffer
                result._cached_contents = self._cached_contents
                result.view = selected
        elif is_view:
            result = Traced.from_buffer(self.tape, self.buffer, selected, self.is_boolean)
        else:
            result = Traced(
                self.tape,
                self._read_elements(np.asarray(select(self.buffer.get_flat_indices(self.view)))),
                self.is_boolean,
            )
        result.with_dtype(self.dtype)
        return result.as_array() if isinstance(selected, np.ndarray) else result

    def as_array(self) -> Traced:
        """Mark a new result as an array, which can change in place even if it has no axes."""
        self.is_array = True
        return self

    def as_python(self, is_python: bool) -> Traced:
        self.is_python_scalar = is_python and not self.is_array and self.narrow_dtype is None
        return self

    def __getitem__(self, key: Any) -> Traced:
        if type(key) is int and self.ndim == 1 and 0 <= key < self.shape[0] and not self._is_stale():
            source, index = self.tape.graph.resolve_view(self._node)  # a fast path for Python loops
            if index.table is None:
                element = IndexMap((), (), index.offset + key * index.strides[0])
                return Traced(self.tape, self.tape.graph.gather(source, element)).with_dtype(self.dtype)
        if find_traced(key) is not None:
            return TRACING_RULES[operator.getitem](self.tape, self, key)
        return self.rearrange(lambda indices: indices[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.is_array:
            self.tape.raise_unsupported("assigning into a scalar")
        if find_traced(key) is not None:
            return TRACING_RULES[operator.setitem](self.tape, self, key, value)
        value = self.tape.lift(value)
        buffer = self.buffer
        if self.is_boolean and not value.is_boolean:
            self.tape.raise_unsupported(f"writing values of dtype {value.dtype} into a boolean array")
        if self.is_integer or self.narrow_dtype is not None:
            value = value.astype(self.dtype, copy=False)
        node = value.node
        indices = np.asarray(buffer.get_flat_indices(self.view)[key])
        self.tape.copied_element_count += buffer.root.size
        if self.tape.copied_element_count > MAX_COPIED_ELEMENTS:
            self.tape.raise_unsupported(
                f"a loop that assigns into an array of {buffer.root.size:,} elements this many times", TraceLimitError
            )
        self.tape.heap.record_write(buffer)
        buffer.contents = buffer.assign_elements(indices, node, buffer.contents)

    def fill(self, value: Any) -> None:
        self[...] = self.tape.lift(value).item()

    def reshape(self, *shape: Any, **options: Any) -> Traced:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)  # type: ignore[return-value]

    def transpose(self, *axes: Any) -> Traced:
        return self.rearrange(lambda indices: indices.transpose(*axes))

    def flatten(self, *args: Any, **kwargs: Any) -> Traced:
        return self.ravel(*args, **kwargs).copy()

    def copy(self, order: str = "C") -> Traced:
        if order != "C":
            self.tape.raise_unsupported(f"copy with order={order!r}")
        result = Traced(self.tape, self.node).with_dtype(self.dtype)
        return result.as_array() if self.is_array else result

    __copy__ = copy

    def __deepcopy__(self, memo: dict) -> Traced:
        return self.copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Traced:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self.copy() if copy else self
        is_integer_cast = dtype.kind in "iu" and self.dtype.kind != "f"
        wraps = is_integer_cast and is_narrow(dtype) and not np.can_cast(self.dtype, dtype)
        is_supported = is_integer_cast or dtype in (BOOL, FLOAT, INT, np.int32)
        if not is_supported or (wraps and dtype == np.uint64):  # doubles cannot hold 2**64 - 1
            self.tape.raise_unsupported(f"converting a parameter from {self.dtype} to {dtype}")
        node = self.node  # which may add to the graph
        if dtype == BOOL:
            result = self != 0
        elif wraps:
            result = wrap_integers(self, dtype)
        elif dtype == FLOAT or is_integer_cast or get_op(self.tape.graph.nodes[node]) == "floor":
            result = Traced(self.tape, self.node)
        else:
            result = clear_zero_sign(self.tape.apply_elementwise("trunc", self))
        result.is_array = self.is_array
        return result.with_dtype(dtype)

    def item(self) -> Traced:
        return self.reshape(())[()].with_dtype(widen_dtype(self.dtype)).as_python(True)

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.shape else self.item()

    T = property(transpose)
    real = property(lambda self: self)
    all = _make_method(np.all)
    any = _make_method(np.any)
    argmax = _make_method(np.argmax)
    argmin = _make_method(np.argmin)
    clip = _make_method(np.clip)
    cumprod = _make_method(np.cumprod)
    cumsum = _make_method(np.cumsum)
    diagonal = _make_method(np.diagonal)
    dot = _make_method(np.dot)
    max = _make_method(np.max)
    mean = _make_method(np.mean)
    min = _make_method(np.min)
    prod = _make_method(np.prod)
    ravel = _make_method(np.ravel)
    repeat = _make_method(np.repeat)
    round = _make_method(np.round)
    squeeze = _make_method(np.squeeze)
    std = _make_method(np.std)
    sum = _make_method(np.sum)
    swapaxes = _make_method(np.swapaxes)
    take = _make_method(np.take)
    trace = _make_method(np.trace)
    var = _make_method(np.var)

    def __round__(self, ndigits: int | None = None) -> Traced:
        if self.is_array:
            self.tape.raise_unsupported("the built-in round of an array")
        if ndigits is None:
            return self.round().astype(INT).as_python(True)
        return self.round(ndigits).as_python(self.is_python_scalar)

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.zeros(self.shape))  # NumPy's error
        if not self.tape.decide_condition:
            self.tape.raise_unsupported("a branch on a parameter's value")
        return self.tape.decide_condition(self.item() if self.shape else self)

    def __index__(self) -> int:
        if isinstance(value := resolve_choice(self), Traced):
            self.tape.raise_unsupported("using a parameter as a count or an index")
        return operator.index(value)

    def __float__(self) -> float:
        if not is_formatting_message("%"):
            self.tape.raise_unsupported("converting a parameter to a Python number")
        return math.nan

    def __int__(self) -> int:
        if not is_formatting_message("%"):
            self.tape.raise_unsupported("converting a parameter to a Python number")
        return 0

    __add__ = _make_arithmetic_method("add", "__add__")
    __radd__ = _make_arithmetic_method("add", "__radd__")
    __sub__ = _make_arithmetic_method("subtract", "__sub__")
    __rsub__ = _make_arithmetic_method("subtract", "__rsub__")
    __mul__ = _make_arithmetic_method("multiply", "__mul__")
    __rmul__ = _make_arithmetic_method("multiply", "__rmul__")
    __trunc__ = __int__
    __array__ = _make_unsupported_method("converting a parameter to a NumPy array")
    __hash__ = _make_unsupported_method("using a parameter as a key")
    __reduce_ex__ = _make_unsupported_method("pickling a parameter")

    def __format__(self, specification: str) -> str:
        if is_formatting_message():
            return repr(self)
        if not self.is_array and not isinstance(value := resolve_choice(self), Traced):
            return format(value, specification)
        return self.tape.raise_unsupported("formatting a parameter") if specification else repr(self)

    def __str__(self) -> str:
        return format(self)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and (hasattr(np.ndarray, name) or hasattr(np.float64, name)):
            self.tape.raise_unsupported(f"the array attribute .{name}")
        raise AttributeError(name)

    def __array_function__(self, function: Callable, types: Any, args: tuple, kwargs: dict) -> Any:
        return self.call_rule(function, f"{function.__module__}.{function.__name__}", *args, **kwargs)

    def call_rule(self, key: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if key not in TRACING_RULES:
            self.tape.raise_unsupported(name)
        return self.tape.call_rule(TRACING_RULES[key], name, *args, **kwargs)

    def _repeat_sequence(self, inputs: tuple) -> Any:
        """A list times an integer is a longer list, with the `*` operator but not with `np.multiply`."""
        items = None if self.is_array else next((value for value in inputs if isinstance(value, list | tuple)), None)
        if items is None or not _is_operator(sys._getframe(2)):
            return None
        return items * operator.index(self) if self.choice or not self.tape.is_differentiable(self) else None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: tuple = (), **kwargs: Any) -> Any:
        name = _get_operation_name(ufunc) or self.tape.raise_unsupported(f"the function {ufunc.__name__}")
        if method != "__call__":
            result = self.call_rule(method, f"{name}.{method}", ufunc, *inputs, **kwargs)
        elif kwargs:
            self.tape.raise_unsupported(f"{name} with keywords")
        elif name == "multiply" and (items := self._repeat_sequence(inputs)) is not None:
            return items
        elif any(map(has_narrow_dtype, inputs)):
            result = self._apply_typed_ufunc(ufunc, name, inputs, is_python_operator=False)
        elif not (out or self.is_integer or self.is_boolean) or any(map(_is_float, inputs)):
            result = self._apply_ufunc(ufunc, name, inputs)
        elif name in _BOOLEAN_OPS and all(map(is_boolean, inputs)):
            # The frames in between are this method's and that of the operator.
            if name in ("add", "invert") and all(map(is_python_scalar, inputs)) and _is_user_frame(sys._getframe(2)):
                self.tape.raise_unsupported("`+` or `~` on booleans that may be of Python's type bool")
            result = self.tape.apply_elementwise(_BOOLEAN_OPS[name], *inputs)
        else:
            is_python_operator = _is_operator(sys._getframe(1)) and all(map(is_python_scalar, inputs))
            result = self._apply_typed_ufunc(ufunc, name, inputs, is_python_operator)
        if not out or not (target := self.tape.lift_writable(out[0])).is_array:
            if self.is_python_scalar and result is not self:
                return result.as_python(all(map(is_python_scalar, inputs)))
            return result
        if np.broadcast_shapes(result.shape, target.shape) != target.shape:
            raise ValueError(
                f"a result of shape {result.shape} cannot be broadcast to an output of shape {target.shape}"
            )
        if not np.can_cast(result.dtype, target.dtype):
            self.tape.raise_unsupported(
                f"writing a result of dtype {result.dtype} into an output of dtype {target.dtype}"
            )
        target[...] = result
        return target

    def _apply_ufunc(self, ufunc: np.ufunc, name: str, inputs: tuple) -> Traced:
        if ufunc in TRACING_RULES:
            return TRACING_RULES[ufunc](self.tape, *inputs)
        if name in COMPOSITES:
            return COMPOSITES[name](self.tape, *inputs)
        if name not in OPERATIONS:
            self.tape.raise_unsupported(f"the function {name}")
        return self.tape.apply_elementwise(name, *inputs)

    def _apply_typed_ufunc(self, ufunc: np.ufunc, name: str, inputs: tuple, is_python_operator: bool) -> Traced:
        """Apply a ufunc whose result may not be a double: its inputs are integers and booleans, or one is narrow."""
        inputs = tuple(value if find_traced(value) is None else self.tape.lift(value) for value in inputs)
        result = self._apply_ufunc(ufunc, name, inputs)
        dtype = resolve_dtype(self.tape, ufunc, inputs, is_python_operator)
        if name == "power" and is_python_operator and (isinstance(inputs[1], Traced) or inputs[1] < 0):
            # Python's result is a float if the exponent is negative.
            return self.tape.apply_elementwise("where", inputs[1] < 0, result, np.rint(result))
        if dtype.kind in "iu":
            result = correct_integer_result(name, result, inputs, dtype)
        return Traced(self.tape, result.node).with_dtype(dtype)


@functools.lru_cache(maxsize=256)
def _get_operation_name(ufunc: np.ufunc) -> str | None:
    """The key of a ufunc in the tables, or None for a third-party ufunc, which may have the same name as a key."""
    name = ufunc.__name__
    modules = np, sys.modules.get("scipy.special._ufuncs")
    if any(getattr(module, name, None) is ufunc for module in modules) or ufunc in incomplete.UFUNCS:
        return _SYNONYMS.get(name, name)
    return None


def _is_float(value: Any) -> bool:
    if isinstance(value, Traced):
        return not (value.is_integer or value.is_boolean)
    return isinstance(value, float) or getattr(value, "dtype", None) is FLOAT


def _is_operator(frame: FrameType) -> bool:
    """Whether the caller of a ufunc is an operator method such as `__mul__`, as opposed to an explicit call."""
    return frame.f_globals.get("__name__") == NDArrayOperatorsMixin.__module__


def _is_user_frame(frame: FrameType) -> bool:
    if frame.f_code is Traced.__add__.__code__:  # which only forwarded the call
        frame = frame.f_back or frame
    return not frame.f_code.co_filename.startswith(LIBRARY_PATHS)


def is_boolean(value: Any) -> bool:
    if (traced := find_traced(value)) is not None:
        return traced.tape.lift(value).is_boolean
    return np.asarray(value).dtype == bool
