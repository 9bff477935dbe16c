"""Generates random Python programs with branches, loops, early exits, handlers, helpers and mutation of objects."""

import linecache
import math
from functools import partial
from types import SimpleNamespace

import numpy as np

DIM = 4
_INNER_CLASS_SOURCE = """
class Inner:
    __slots__ = ("table",)

    def __init__(self):
        self.table = {"a": 0.25, "mode": None}

    @property
    def total(self):
        return 2 * self.table["a"]

    @total.setter
    def total(self, value):
        self.table["a"] = value / 2

"""


class ProgramGenerator:
    def __init__(self, seed, has_source):
        """Without source the paths do not merge after each statement, so the program must have fewer branches."""
        self.has_source = has_source
        self.rng = np.random.default_rng(seed)
        self.helper_count = 0

    def choose_option(self, *options):
        option = options[self.rng.integers(len(options))]
        return option() if callable(option) else option

    def generate_constant(self):
        return f"{self.rng.uniform(-1, 1):.3f}"

    def generate_index(self):
        return self.choose_option("0", "1", "2", "-1", "k")

    def generate_number(self, depth=2):
        if not depth or self.rng.random() < 0.3:
            leaves = (
                "a",
                "b",
                "box.value",
                f"x[{self.generate_index()}]",
                f"v[{self.generate_index()}]",
                "items[-1]",
                "tail[0]",
                "n",
            )
            leaves += "box.inner.total", "len(box.inner.table)", "(n // 2 - n % 3)", "(box.inner.table.get('b') or 0.5)"
            return self.choose_option(*leaves, self.generate_constant)
        operand = partial(self.generate_number, depth - 1)
        return self.choose_option(
            lambda: f"({operand()} {self.choose_option('+', '-', '*')} {operand()})",
            lambda: f"{self.choose_option('math.sin', 'np.tanh', 'float')}({operand()})",
            lambda: f"({operand()} if {self.generate_condition(depth - 1)} else {operand()})",
            lambda: f"{self.choose_option('max', 'min')}({operand()}, {operand()} + {self.generate_constant()})",
            lambda: f"np.sum(np.array([{operand()}, {operand()}]) * tail)",
            lambda: (
                f"helper{self.rng.integers(self.helper_count)}(np.sin(x + {operand()}), v, box)"
                if self.helper_count
                else operand()
            ),
            "sum(items)",
        )

    def generate_condition(self, depth=1):
        left = f"x[{self.rng.integers(DIM)}] + {self.generate_number(depth)}"
        comparison = f"{left} {self.choose_option('<', '>=')} {self.generate_constant()}1"
        if not depth:
            return comparison
        return self.choose_option(
            comparison,
            comparison,
            lambda: (
                f"({self.generate_condition(0)} {self.choose_option('and', 'or')} not {self.generate_condition(0)})"
            ),
            lambda: f"-1.2001 < {self.generate_number(0)} < x[{self.generate_index()}] + 0.5001",
            lambda: f"np.{self.choose_option('any', 'all')}(x > {self.generate_constant()})",
            lambda: f"any(t > {self.generate_constant()}1 for t in v)",
            "flag",
            "box.inner.table['mode'] is None",
            "n in (1, 3)",
        )

    def generate_block(self, depth, is_in_loop):
        return [
            "    " + line for _ in range(self.rng.integers(1, 4)) for line in self.generate_statement(depth, is_in_loop)
        ]

    def generate_statement(self, depth, is_in_loop):
        if depth and self.rng.random() < 0.45:
            if self.rng.random() < 0.25:
                return [f"for k in range({self.rng.integers(1, 3)}):", *self.generate_block(depth - 1, True)]
            if self.has_source and self.rng.random() < 0.15:
                failure = [f"    if {self.generate_condition(0)}:", "        raise KeyError(f'{a:.1f}')"]
                body = [
                    *self.generate_block(depth - 1, is_in_loop),
                    *failure,
                    *self.generate_block(depth - 1, is_in_loop),
                ]
                return ["try:", *body, "except KeyError:", *self.generate_block(depth - 1, is_in_loop)]
            lines = [f"if {self.generate_condition()}:", *self.generate_block(depth - 1, is_in_loop)]
            if self.rng.random() < 0.35:
                loop_exits = ["break", "continue"] if is_in_loop else []
                lines.append("    " + self.choose_option(f"return {self.generate_number(1)}", *loop_exits))
            return lines + (["else:", *self.generate_block(depth - 1, is_in_loop)] if self.rng.random() < 0.5 else [])
        value = f"np.sin({self.generate_number()})"
        return [
            self.choose_option(
                f"{self.choose_option('a', 'b', 'box.value', 'items[0]')} {self.choose_option('=', '+=')} {value}",
                f"a, b = b, {value}",
                f"v[{self.generate_index()}] {self.choose_option('=', '-=')} "
                f"{self.choose_option(value, self.generate_constant)}",
                f"{self.choose_option('v', 'tail', 'v[::2]')} *= {value}",
                f"items.append({value})",
                f"flag = {self.generate_condition()}",
                "n += 1",
                f"box.inner.total = {value}",
                f"box.inner.table['b'] = {value}",
                f"box.inner.table['mode'] = {self.choose_option('None', '1', repr('on'))}",
                f"k = {self.rng.integers(3)}",
            )
        ]

    def generate_function(self, name, depth):
        start = ["a, b = x[:2]", "n, k, flag, items, tail = 0, 0, False, [x[3]], v[1:]"]
        end = "return a - 2 * b + 0.3 * n + v @ [1, 2, 3] + box.value + np.sum(items) + flag"
        lines = [f"def {name}(x, v, box):", *("    " + line for line in start)]
        blocks = [line for _ in range(2 if self.has_source else 1) for line in self.generate_block(depth, False)]
        return "\n".join([*lines, *blocks, "    " + end, ""])


def generate_program(seed, with_source):
    """A scalar function of a vector of `DIM` elements."""
    generator = ProgramGenerator(seed, with_source)
    text = _INNER_CLASS_SOURCE + generator.generate_function("helper0", depth=1)
    generator.helper_count = 1
    text += generator.generate_function("body", depth=2 if with_source else 1)
    text += "def main(x):\n    return body(x, np.ones(3), SimpleNamespace(value=0.5, inner=Inner()))\n"
    filename = f"program_{seed}_{with_source}"
    namespace = {"np": np, "math": math, "SimpleNamespace": SimpleNamespace}
    if with_source:
        linecache.cache[filename] = len(text), None, text.splitlines(True), filename
    exec(compile(text, filename, "exec"), namespace)
    return namespace["main"]
