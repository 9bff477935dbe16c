"""A PyMC model as a `Model`: its translation, with the data and shapes of one fit."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from scipy import sparse

from diagnostics.core.draws import SAMPLE_DIMS
from mcmc.backends.reference import ReferenceDensity
from mcmc.backends.selection import PROBE_COUNT
from mcmc.backends.traced import compile_traced_target
from mcmc.backends.validation import compare_with_reference
from mcmc.compiler.frontend.tracer import TraceError
from mcmc.integrations.pymc.batch import evaluate_batch
from mcmc.integrations.pymc.densities import TraceableDensity, make_fallback_density
from mcmc.integrations.pymc.dimensions import Dimensions
from mcmc.integrations.pymc.formula import Formula
from mcmc.integrations.pymc.transforms import Angle, Transformed
from mcmc.integrations.pymc.translation import FreeVariable, Translation, translate_model
from mcmc.model.missing_data import describe_degenerate_values
from mcmc.model.model import Model
from mcmc.model.parameters import integer, interval
from mcmc.model.transforms import Parameter
from mcmc.utils.datasets import make_dataset
from mcmc.utils.names import check_name, read_labels


class PymcModel(Model):
    is_translated = True

    def __init__(self, source: pm.Model) -> None:
        self._load_translation(source, translate_model(source))
        while names := self._find_mismatched_transforms():
            self._load_translation(source, translate_model(source, self.translation.unconstrained_names | names))
        self._data_groups = {"observed_data": find_observations(source), "constant_data": find_constants(source)}
        self._check_names(source)
        if not self.translation.is_traceable:
            self._choose_density()

    def _load_translation(self, source: pm.Model, translation: Translation) -> None:
        self.translation = translation
        initial_values = dict(
            zip((variable.name for variable in translation.free_variables), translation.initial_point(), strict=True)
        )
        coords = {
            dim: read_labels(dim, pd.Index(labels, tupleize_cols=False), require_unique=False)
            for dim, labels in source.coords.items()
            if labels is not None
        }
        self._dimensions = Dimensions(source.named_vars_to_dims, coords, source.named_vars)
        params = {
            variable.name: self._make_parameter(variable, initial_values) for variable in translation.free_variables
        }
        super().__init__(TraceableDensity(translation.logp), params)
        self.coords = self._dimensions.coords
        initial_point = self.unconstrain_flat(
            np.concatenate([value.ravel() for value in initial_values.values()]).astype(float)
        )
        self._initial_point = np.where(np.isfinite(initial_point), initial_point, 0)

    def _check_names(self, source: pm.Model) -> None:
        """Check the names that `Model` does not see: those of Deterministics and of data."""
        for name in self.translation.deterministic_names:
            if name in SAMPLE_DIMS:
                raise ValueError(f"the Deterministic name {name!r} is a dimension of the result. Choose another name")
        for name in [name for arrays in self._data_groups.values() for name in arrays]:
            check_name(name, "data")
            for dim in filter(None, source.named_vars_to_dims.get(name, ())):
                check_name(dim, "dimension")

    def _make_probes(self) -> np.ndarray:
        """The seed is fixed, so that every fit of a model falls back to PyTensor for the same parts."""
        jitter = np.random.default_rng(0).uniform(-1, 1, (PROBE_COUNT, self.dim))
        return self.fill_random_starts(np.full(jitter.shape, np.nan), jitter)

    def _find_mismatched_transforms(self) -> set[str]:
        """Return the variables whose transform does not compile or differs from PyTensor's. All backends compile it."""
        transformed = {name: parameter for name, parameter in self.params.items() if isinstance(parameter, Transformed)}
        if not transformed:
            return set()
        probes = self._make_probes()
        values = self.constrain(probes)
        return {
            name
            for name, parameter in transformed.items()
            if not parameter.matches_pytensor(probes[:, self.slots[name].coordinates], values, name)
        }

    def _choose_density(self) -> None:
        """Fall back to PyTensor's compiled density unless the traced one agrees with it. Our code is cached."""
        density = ReferenceDensity(self)
        probes = self._make_probes()
        try:
            compare_with_reference(
                density, compile_traced_target(self, density.evaluate_constrained, with_gradient=True), probes
            )
        except TraceError as error:
            reason = str(error)
        except Exception as error:
            try:
                density(probes)
            except Exception:  # the model itself raises, and backend selection reports that if it persists
                return
            reason = f"the translation differs from PyTensor's graph ({str(error).partition(';')[0]})"
        else:
            self.translation.is_traceable = True
            return
        self.fn = make_fallback_density(self.translation.logp, reason)

    def _make_parameter(self, variable: FreeVariable, initial_values: Mapping[str, np.ndarray]) -> Parameter:
        shape = initial_values[variable.name].shape
        dims = self._dimensions.assign_dims(variable.name, shape)
        if not math.prod(shape):
            return Parameter(shape, dims)
        if variable.bounds:
            lower, upper = variable.bounds()
            return (integer if variable.is_integer else interval)(lower, upper, shape, dims=dims)
        if variable.transform is None:
            return Angle(shape, dims)
        dependency_values = [initial_values[name] for name in variable.transform.dependencies]
        (unconstrained,) = variable.transform.forward(initial_values[variable.name], *dependency_values)
        return Transformed(
            shape, dims, variable.transform, unconstrained.shape, tuple(value.shape for value in dependency_values)
        )

    def fill_random_starts(self, given: np.ndarray, u: np.ndarray) -> np.ndarray:
        """Fill the NaN entries of `given` as PyMC does: with its initial point, plus the jitter `u`."""
        return np.where(np.isnan(given), self._initial_point + u * ~self.is_integer, given)

    def compute_derived(self, values: Mapping[str, np.ndarray]) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        names = self.translation.deterministic_names
        if not names:
            return {}
        batch_shape = next(iter(values.values())).shape[:1]
        describe_point = partial(self._describe_derived_failure, values)
        results = evaluate_batch(self.translation.deterministics, batch_shape, list(values.values()), describe_point)
        return {
            name: (self._dimensions.assign_dims(name, result.shape[1:]), result)
            for name, result in zip(names, results, strict=True)
        }

    def _describe_derived_failure(self, values: Mapping[str, np.ndarray], index: int) -> str:
        """Format row `index` of `values`, with the name of the first Deterministic that raises there, if any."""
        point = {name: value[index] for name, value in values.items()}
        description = ", ".join(f"{name}={np.array2string(value, separator=', ')}" for name, value in point.items())
        formula = self.translation.deterministics
        for name, output in zip(self.translation.deterministic_names, formula.outputs, strict=True):
            try:
                Formula(formula.inputs, [output], formula.check_bounds)(*point.values())
            except Exception:
                return f"{description}, where the Deterministic {name!r} raises this exception"
        return description

    def describe_invalid_terms(self, x: np.ndarray) -> str:
        values, _, in_support = self.constrain_with_jacobian(x)
        if not in_support:
            return ""
        names, terms = zip(*self.translation.terms, strict=True)
        formula = Formula(self.translation.inputs, terms, self.translation.logp.check_bounds)
        logps = formula(*values.values())
        invalid_names = [name for name, logp in zip(names, logps, strict=True) if not np.isfinite(logp)]
        if not invalid_names:
            return ""
        observed = {name: array for name, array in self._data_groups["observed_data"].items() if name in invalid_names}
        data = observed | self._data_groups["constant_data"]
        cause = describe_degenerate_values(lambda: None, data, include_zeros=True)
        advice = "check its parameters, such as a sigma of 0, and that its values are in its support"
        details = f"{cause}; {advice}" if cause else advice
        return f"the log density of {', '.join(map(repr, invalid_names))} is not finite: {details}"

    def make_data_groups(self) -> dict[str, xr.Dataset]:
        """Sparse matrices are left out, because netCDF cannot store them."""
        groups = {}
        for group, arrays in self._data_groups.items():
            variables = {
                name: (self._dimensions.assign_dims(name, np.shape(array)), np.array(array))
                for name, array in arrays.items()
                if not sparse.issparse(array)
            }
            if variables:
                groups[group] = make_dataset(variables, self.coords)
        return groups
