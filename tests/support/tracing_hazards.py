"""Functions of four numbers whose meaning a tracer could easily change. It must preserve the meaning or reject them."""

import collections
import contextlib
import functools
import heapq
import logging
import math
import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.linalg

HAZARDS = {}
"""By name, each function and the values of `with_source` for which it must trace."""
LEVEL = 0.0
RNG = np.random.default_rng(0)


def expect_traceable(function):
    HAZARDS[function.__name__] = function, (True, False)
    return function


def expect_traceable_with_source(function):
    HAZARDS[function.__name__] = function, (True,)
    return function


def expect_rejected(function):
    HAZARDS[function.__name__] = function, ()
    return function


def set_level(value):
    global LEVEL
    LEVEL = 1.0
    if value > 1:
        LEVEL = value


def read_level():
    return LEVEL


@expect_traceable
def set_global_in_helper(x):
    set_level(x[0])
    return read_level() * x[1]


class Slotted:
    __slots__ = ("extra", "value")


def increment_value(instance, x):
    if x[0] > 1:
        instance.value += 1


@expect_traceable
def modify_slots(x):
    instance = Slotted()
    instance.value = x[1]
    increment_value(instance, x)
    return instance.value


def append_to_inner(outer, x):
    if x[0] > 1:
        outer.parts["a"][0].append(x[1])


@expect_traceable
def modify_nested_containers(x):
    outer = SimpleNamespace(parts={"a": [[1.0]]})
    append_to_inner(outer, x)
    return sum(len(row) + sum(row) for row in outer.parts["a"]) + sum(map(len, outer.parts["a"]))


class Scaled:
    def __init__(self):
        self.store = {"scale": 1.0, "kind": None}

    @property
    def scale(self):
        return self.store["scale"] if self.store["kind"] is None else 7.0

    @scale.setter
    def scale(self, value):
        self.store["scale"] = value

    def __setitem__(self, key, value):
        self.store[key] = value


@expect_traceable
def modify_through_property_and_operator(x):
    instance = Scaled()
    if x[0] > 1:
        instance.scale = x[1]
    if x[2] > 1:
        instance["kind"] = "fixed"
    return instance.scale


class Settings:
    factor = 1.0

    def __call__(self, value):
        return self.factor * value


SETTINGS = Settings()


@expect_traceable
def set_attribute_of_callable(x):
    SETTINGS.factor = 2.0
    if x[0] > 1:
        SETTINGS.factor = x[1]
    return SETTINGS(x[2])


class Shared:
    factor = 1.0


@expect_traceable
def set_class_attribute(x):
    Shared.factor = 1.0
    if x[0] > 1:
        Shared.factor = 3.0
    return Shared().factor * x[1]


def clear_option(options, x):
    if x[0] > 1:
        options["cut"] = None


@expect_traceable
def store_none_in_dict(x):
    options = {"cut": 2.0}
    clear_option(options, x)
    return sum([x[1] if value is None else value for value in options.values()])


@expect_traceable
def modify_library_containers(x):
    queue = collections.deque([1.0])
    heap = [3.0]
    counts = collections.defaultdict(float)
    if x[0] > 1:
        queue.appendleft(x[1])
        heapq.heappush(heap, 2.0)
    if x[2] > 1:
        counts["seen"]
    return queue[0] + heap[0] + len(counts)


@expect_traceable
def write_through_library_calls(x):
    a = np.arange(3.0)
    b = np.arange(3.0)
    instance = SimpleNamespace(value=1.0)
    if x[0] > 1:
        np.putmask(a, np.array([True, False, True]), 5.0)
        np.add(b, b, b)
        setattr(instance, "value", 4.0)  # noqa: B010
    return (a + b) @ x[1:] + instance.value


def is_in_bounds(x):
    if x[0] > 1:  # noqa: SIM103
        return False
    return True


@expect_traceable
def compare_boolean_identity(x):
    return x[1] if is_in_bounds(x) is False else x[2]


@expect_rejected
def add_python_booleans(x):
    a, b = x[:2].tolist()
    return x[2] * ((a > 1) + (b > 1))


@expect_traceable
def add_numpy_booleans(x):
    return x[2] * ((x[0] > 1) + (x[1] > 1)) + sum([x[0] > 0, x[1] > 0])


def choose_count(x):
    return 2 if x[0] > 1 else 3


@expect_traceable
def use_merged_integer(x):
    n = choose_count(x)
    total = sum([x[1]] * n) + n // 2 + -n % 2 + {"2": 1.0}.get(f"{n}", 0.0)
    return total + (x[2] if isinstance(n, int) else 0.0)


@expect_traceable
def inspect_types(x):
    has_numpy_types = isinstance(x, np.ndarray) and isinstance(x[0], float) and type(x) is np.ndarray
    return x[0] * has_numpy_types + x[1] * hasattr(x[0], "__len__")


@expect_traceable
def break_out_of_iterator(x):
    values = [1.0, 2.0, 3.0]
    total = 0.0
    for k, value in enumerate(values):
        if x[k] > 1:
            break
        total += value
    return total + x[3]


def advance_iterator(values, x):
    for value in values:
        if x[0] > value:
            break


@expect_rejected
def reuse_iterator_after_break(x):
    values = iter([1.0, 0.0, -1.0])
    advance_iterator(values, x)
    return sum(values)


@expect_traceable
def modify_later_items_in_loop(x):
    values = [1.0, 2.0]
    array = np.ones(3)
    total = 0.0
    for value in values:
        if value == 1 and x[0] > 1:
            values.append(5.0)
        total += value
    for value in array:
        if x[1] > 1:
            array[2] = x[2]
        total += value
    return total


def yield_and_count(seen, x):
    for value in x[:2]:
        if value > 1:
            seen.append(1.0)
        yield value


@expect_traceable
def consume_generator_with_side_effect(x):
    seen = []
    total = sum(yield_and_count(seen, x))
    return total + len(seen)


@expect_rejected
def draw_from_global_generator(x):
    return x[1] + np.where(x[0] > 1.9, np.random.normal(), 0.0)


@expect_rejected
def draw_from_existing_generator(x):
    return x[1] + RNG.normal() if x[0] > 1.9 else x[1]


@expect_rejected
def draw_from_unseeded_generator(x):
    return x[1] + np.where(x[0] > 1.9, np.random.default_rng().normal(), 0.0)


@expect_rejected
def draw_from_unseeded_bit_generator(x):
    return x[1] + np.where(x[0] > 1.9, np.random.Generator(np.random.Philox()).normal(), 0.0)


@expect_rejected
def draw_from_python_generator(x):
    return x[1] if random.random() < 0.999 else 0.0


@expect_traceable
def draw_from_seeded_generator(x):
    return np.random.default_rng(1).normal(size=4) @ x


@expect_traceable
def catch_failed_factorisation(x):
    try:
        return np.linalg.cholesky(np.eye(2) * 1.5 + x[0] * (1 - np.eye(2)))[1, 1]
    except np.linalg.LinAlgError:
        return x[1]


@expect_traceable
def catch_failed_positive_solve(x):
    try:
        return scipy.linalg.solve(np.eye(2) * 1.5 + x[0] * (1 - np.eye(2)), x[2:], assume_a="pos")[0]
    except np.linalg.LinAlgError:
        return x[1]


@expect_traceable
def suppress_error(x):
    value = x[1]
    with contextlib.suppress(ValueError):
        value = math.sqrt(x[0] + 1)
    return value


@expect_rejected
def catch_floating_point_trap(x):
    try:
        with np.errstate(invalid="raise"):
            return np.sqrt(x[0] + 1)
    except FloatingPointError:
        return x[1]


def raise_if_out_of_range(x):
    if x[0] > 1:
        raise ValueError("high")
    if x[0] < -1:
        raise ValueError("low")


@expect_traceable
def read_exception_message(x):
    try:
        raise_if_out_of_range(x)
    except ValueError as error:
        return x[1] if "high" in str(error) else x[2]
    return x[3]


@expect_traceable
def format_messages(x):
    try:
        if x[0] > 1:
            print(f"{x[0]:.2f}", "{:.1f}".format(x[1]), "%.2f %d" % (x[2], x[3]))  # noqa: UP031, UP032
            logging.getLogger("hazards").debug(f"{x[0]:.2f}")
            raise ValueError(f"{x[0]:.2f} is too high")
    except ValueError as error:
        print(error)
        return x[1]
    return x[2]


@expect_rejected
def round_by_formatting(x):
    return float(f"{x[0]:.1f}")


@expect_rejected
def modify_conditional_alias(x):
    first = x[:2] * 2
    second = x[2:] * 3
    selected = select_array(x, first, second)
    selected += 1
    return first[0] if x[1] > 1.9 else 0.0


def select_array(x, first, second):
    return first if x[0] > 0 else second


@expect_rejected
def modify_conditionally_aliased_constant(x):
    first = np.ones(2)
    selected = select_array(x, first, np.zeros(2))
    first[0] = 5.0
    return selected[0] * x[1]


@expect_traceable
def write_through_traced_slice(x):
    values = x * 2
    head = values[: int(x[0] + 2)]
    head += 1
    return values.sum() + np.dot(x[x > 0], 2.0).sum()


@expect_traceable
def bind_closure_late(x):
    functions = [lambda: k * x[k] for k in range(3)]  # noqa: B023
    scale = 1.0

    def apply_scale():
        return scale * x[0]

    if x[1] > 1:
        scale = 3.0
    return sum(f() for f in functions) + apply_scale()


@expect_traceable
def sort_with_key(x):
    pairs = [(x[0], 1.0), (x[1], 2.0), (x[2], 3.0)]
    return sorted(pairs, key=lambda pair: -pair[0])[0][1] + 5 * min(pairs)[1] + max(x[:2], key=abs)


@expect_traceable
def branch_on_nan(x):
    root = np.sqrt(x[0])
    return (x[1] if root > 1 else x[2] if root <= 1 else x[3]) + max(0.5, root) + (not root < 1)


class Base:
    def __init__(self, a):
        self.__a = a

    def get_value(self, x):
        return self.__a if x[1] > 1 else x[2]


class Derived(Base):
    def __init__(self, a):
        super().__init__(2 * a)

    def get_value(self, x):
        return super().get_value(x) + math.sin(x[3])


@expect_traceable_with_source
def call_super(x):
    return Derived(x[0]).get_value(x)


@dataclass
class Record:
    a: float
    kind: str = "low"

    def __post_init__(self):
        if self.a > 1:
            self.kind = "high"


def double_result(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@functools.cache
def get_weights(n):
    return np.arange(float(n))


@double_result
def compute_decorated_sum(x, seen=[]):  # noqa: B006
    seen.clear()
    if x[0] > 1:
        seen.append(x[1])
    return get_weights(4) @ x + sum(seen)


@expect_traceable
def call_decorator_and_dataclass(x):
    return compute_decorated_sum(x) + len(Record(x[2]).kind)


@expect_rejected
def modify_dataframe_in_branch(x):
    TABLE["y"] = [1.0, 2.0]
    if x[0] > 1:
        TABLE.loc[0, "y"] = 5.0
    return TABLE["y"].to_numpy() @ x[:2]


TABLE = pd.DataFrame({"y": [1.0, 2.0]})


@expect_traceable
def read_variables_by_name(x):
    a, b = x[:2]
    return eval("a") * locals()["b"] if x[2] > 0 else 0.0


def add_in_place(array, x):
    array += x[:2]


@expect_traceable_with_source
def write_constant_array_in_helper(x):
    total = np.array([1.0, 2.0])
    add_in_place(total, x)
    return total.sum() if x[2] > 1.9 else 0.0


@expect_traceable
def discard_nan_branch(x):
    if x[0] <= 0:
        return x[1]
    return np.log(x[0]) * np.sqrt(x[0]) + np.sum(np.log(x[x > 0]))
