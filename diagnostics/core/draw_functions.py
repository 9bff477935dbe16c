"""Evaluate a user's function on every draw of a trace."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from diagnostics.core.draws import SAMPLE_DIMS, Draws, read_trace


def get_signature(f: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Return the signature of `f`, tolerating annotations that only a type checker can resolve."""
    return inspect.signature(f, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def map_draws(f: Callable[..., Any] | None, draws: Draws) -> Draws:
    """Return the trace of `f`, which is called once per draw. If `f` is None, return `draws`.

    For an array trace, `f` gets that draw's array. For a named trace it takes variables by name, or one mapping of
    them all if its single argument is not a variable's name. It returns a number, a bool or an array, which becomes
    the variable `f` of an unnamed trace; or a dict of them, which becomes a named trace.
    """
    if f is None:
        return draws
    if not callable(f):
        raise TypeError(f"f must be a function of one draw, got {f!r}. Pass other arguments by name, as in burn_in=100")
    names = [str(name) for name in draws.layout.data_vars]
    call = _bind_by_name(f, names) if draws.named else lambda draw: f(*draw.values())
    outputs: dict[str, list[np.ndarray]] = {}
    for draw in _iter_draws(draws):
        result = call(draw)
        named = isinstance(result, Mapping)
        for name, value in result.items() if named else [("f", result)]:
            outputs.setdefault(name, []).append(np.array(value))
    stacked = {name: _stack_outputs(values, draws.values.shape[:2]) for name, values in outputs.items()}
    return replace(read_trace(stacked, SAMPLE_DIMS), named=named, logp=draws.logp)


def _iter_draws(draws: Draws) -> Iterator[dict[str, Any]]:
    """Yield copies of the draws, which `f` may modify. Integer dtypes are restored, so that values can be indices."""
    dtypes = {
        name: variable.dtype if variable.dtype.kind in "biu" else float for name, variable in draws.layout.items()
    }
    for chain in draws.values:
        parts = {name: part.astype(dtypes[name]) for name, part in draws.split_variables(chain).items()}
        for values in zip(*parts.values(), strict=True):
            yield dict(zip(parts, values, strict=True))


def _bind_by_name(f: Callable[..., Any], names: list[str]) -> Callable[[dict[str, Any]], Any]:
    """Wrap `f` as a function of a dict of the variables `names`."""
    try:
        parameters = list(get_signature(f).parameters.values())
    except ValueError:
        parameters = [inspect.Parameter("draw", inspect.Parameter.POSITIONAL_ONLY)]
    explicit = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in explicit if p.name in names and p.kind is p.POSITIONAL_ONLY]
    keywords = [p.name for p in explicit if p.name in names and p.name not in positional]
    missing = [p.name for p in explicit if p.name not in names and p.default is p.empty]

    def call_with_dict(draw: dict[str, Any]) -> Any:
        try:
            return f(draw)
        except Exception as error:
            error.add_note(f"f got a dict of all the variables, as its argument is not named after one of {names}.")
            raise

    if not positional + keywords and len(missing) == 1:
        return call_with_dict
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        keywords = [name for name in names if name not in positional]
    if missing or not positional + keywords:
        raise ValueError(f"f must take variables of the trace by name: it needs {missing}, and the trace has {names}")
    return lambda draw: f(*[draw[name] for name in positional], **{name: draw[name] for name in keywords})


def _stack_outputs(values: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    if len(values) != shape[0] * shape[1] or len({value.shape for value in values}) > 1:
        raise ValueError("f must return the same shape, or the same keys, for every draw")
    if invalid := [value for value in values if value.dtype.kind not in "biuf" or not value.size]:
        raise TypeError(f"f must return real numbers, got {invalid[0].tolist()!r}")
    return np.array(values).reshape(shape + values[0].shape)
