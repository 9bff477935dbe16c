"""The graphs of a PyMC model that a fit needs, all as functions of its free variables' constrained values."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.pytensorf import find_rng_nodes, rewrite_pregrad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, explicit_graph_inputs

from mcmc.integrations.pymc.formula import Formula
from mcmc.integrations.pymc.supports import find_bounds, get_transform_name, is_discrete
from mcmc.integrations.pymc.validation import check_free_variables, is_random


class Transform(NamedTuple):
    """Each formula takes a value, and then the variables named in `dependencies`."""

    dependencies: tuple[str, ...]
    forward: Formula
    backward: Formula
    log_jacobian: Formula


class FreeVariable(NamedTuple):
    name: str
    is_integer: bool
    bounds: Formula | None
    """Computes the lower and the upper bound, if the transform only imposes bounds that depend on no variable."""
    transform: Transform | None
    """An angle has neither `bounds` nor `transform`."""


class Translation:
    """A translation holds no data and no shapes, so it stays valid when `pm.set_data` changes those.

    A free variable named in `unconstrained_names` is replaced by PyMC's value variable, such as `x_ordered__`. Its
    transform and Jacobian become part of the density, and the variable itself becomes a Deterministic.
    """

    def __init__(self, model: pm.Model, unconstrained_names: frozenset[str]) -> None:
        check_free_variables(model)
        self.is_traceable = False
        """Whether the density is known to trace, and to agree with PyTensor's."""
        self.unconstrained_names = unconstrained_names
        self._values = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self._values |= {rv: rv.type(name=rv.name) for rv in model.free_RVs}
        self._substitutions: dict[Variable, Variable] = {}
        self.inputs: list[Variable] = []
        self.free_variables: list[FreeVariable] = []
        log_jacobians = self._add_free_variables(model)
        terms = transformed_conditional_logp(
            model.basic_RVs, rvs_to_values=self._values, rvs_to_transforms=dict.fromkeys(model.basic_RVs)
        )
        terms = [*self._apply_substitutions(terms), *self._replace_rvs(model.potentials), *log_jacobians.values()]
        names = [variable.name for variable in [*model.basic_RVs, *model.potentials, *log_jacobians]]
        self.terms = [(name, _convert_to_tensor(term).sum()) for name, term in zip(names, terms, strict=True)]
        """The summands of the log density, each with the name of its variable."""
        total = rewrite_pregrad(pt.add(0.0, *(term for _, term in self.terms)))
        if is_random([total]):
            raise ValueError(
                "the model's density draws random numbers, as Minibatch and Simulator do, so it has no exact "
                "posterior to sample"
            )
        self.logp = Formula(self.inputs, [total], model.check_bounds)
        derived = [*log_jacobians, *model.deterministics]
        self.deterministic_names = [variable.name for variable in derived]
        deterministics = self._replace_rvs(derived)
        if is_random(deterministics):
            named_graphs = zip(self.deterministic_names, deterministics, strict=True)
            name = next(name for name, graph in named_graphs if is_random([graph]))
            raise ValueError(
                f"the Deterministic {name!r} draws random numbers. Give the distribution in it a name, or add it to "
                "the model after sampling and call pm.sample_posterior_predictive"
            )
        for variable in explicit_graph_inputs([total, *deterministics]):
            if variable not in self.inputs:
                raise ValueError(f"the model reads the symbolic input {variable}, which is not one of its variables")
        self.deterministics = _make_formula(self.inputs, deterministics, model.check_bounds)
        starts = _make_initial_point(model, transformed=False)
        if log_jacobians:
            transformed_starts = _make_initial_point(model, transformed=True)
            starts |= {rv: transformed_starts[rv] for rv in log_jacobians}
        self.initial_point = _make_formula([], _seed_generators(list(starts.values())))
        del self._substitutions, self._values  # they would keep the random variables alive, and be sent to workers

    def _add_free_variables(self, model: pm.Model) -> dict[Variable, Variable]:
        """Fill `inputs` and `free_variables`. Return the log Jacobians of the variables that are left unconstrained."""
        referenced = set(ancestors([*model.basic_RVs, *model.potentials, *model.deterministics]))
        log_jacobians = {}
        for rv in model.free_RVs:
            value = self._values[rv]
            value_variable = model.rvs_to_values[rv]
            transform = model.rvs_to_transforms[rv]
            is_referenced = value_variable in referenced
            # The value variable of an angle cannot be recovered from the angle.
            if rv.name in self.unconstrained_names or (is_referenced and get_transform_name(transform) == "circular"):
                arguments = (value_variable, *rv.owner.inputs)
                graphs = [transform.backward(*arguments), transform.log_jac_det(*arguments)]
                self._substitutions[value], log_jacobians[rv] = self._replace_rvs(graphs)
                self.inputs.append(value_variable)
                self.free_variables.append(
                    FreeVariable(value_variable.name, False, _make_formula([], _make_infinite_bounds()), None)
                )
                continue
            self.inputs.append(value)
            self.free_variables.append(self._make_free_variable(rv, transform))
            if is_referenced:
                forward = value if transform is None else transform.forward(value, *rv.owner.inputs)
                (self._substitutions[value_variable],) = self._replace_rvs([forward])
        return log_jacobians

    def _replace_rvs(self, graphs: Sequence[Variable]) -> list[Variable]:
        return self._apply_substitutions(replace_rvs_by_values(graphs, rvs_to_values=self._values)) if graphs else []

    def _apply_substitutions(self, graphs: Sequence[Variable]) -> list[Variable]:
        pairs = {old: old.type.filter_variable(new, allow_convert=True) for old, new in self._substitutions.items()}
        return graph_replace(list(graphs), pairs, strict=False) if pairs else list(graphs)

    def _find_dependencies(self, graphs: Sequence[Variable]) -> list[Variable]:
        reached = set(ancestors(graphs))
        return [value for value in self.inputs if value in reached]

    def _make_free_variable(self, rv: Variable, transform: Any) -> FreeVariable:
        if bounds := find_bounds(rv, transform):
            bounds = self._replace_rvs(bounds)
            pairs = zip(bounds, _make_infinite_bounds(), strict=True)
            constant_bounds = [infinity if self._find_dependencies([bound]) else bound for bound, infinity in pairs]
            if is_discrete(rv) or not self._find_dependencies(bounds):
                return FreeVariable(rv.name, is_discrete(rv), _make_formula([], constant_bounds), None)
        if get_transform_name(transform) == "circular":
            return FreeVariable(rv.name, False, None, None)
        value = rv.type()
        unconstrained = transform.forward(value, *rv.owner.inputs).type()
        graphs = [
            transform.forward(value, *rv.owner.inputs),
            transform.backward(unconstrained, *rv.owner.inputs),
            transform.log_jac_det(unconstrained, *rv.owner.inputs).sum(),
        ]
        graphs = self._replace_rvs(graphs)
        dependencies = self._find_dependencies(graphs)
        formulas = (
            _make_formula([argument, *dependencies], [graph])
            for argument, graph in zip((value, unconstrained, unconstrained), graphs, strict=True)
        )
        names = tuple(variable.name for variable in dependencies)
        return FreeVariable(rv.name, False, None, Transform(names, *formulas))


def _make_infinite_bounds() -> list[Variable]:
    return [pt.as_tensor(-np.inf), pt.as_tensor(np.inf)]


def _make_initial_point(model: pm.Model, transformed: bool) -> dict[Variable, Variable]:
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=transformed,
    )
    return dict(zip(model.free_RVs, graphs, strict=True))


def _seed_generators(graphs: list[Variable]) -> list[Variable]:
    """Fix the draw of an initial point from the prior, so that `seed` alone determines a run."""
    streams = {rng: pytensor.shared(np.random.default_rng(k)) for k, rng in enumerate(find_rng_nodes(graphs))}
    return clone_replace(graphs, streams) if streams else graphs


def _convert_to_tensor(variable: Variable) -> Variable:
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def _make_formula(inputs: Sequence[Variable], outputs: Sequence[Variable], check_bounds: bool = True) -> Formula:
    """Rewriting is slow, and needed only to turn `pymc.dims` into plain tensors."""
    outputs = [_convert_to_tensor(output) for output in outputs]
    has_named_dims = any(hasattr(variable.type, "dims") for variable in ancestors(outputs))
    if has_named_dims:
        outputs = rewrite_graph(outputs, include=("lower_xtensor", "canonicalize"))
    return Formula(inputs, outputs, check_bounds)


_translations: WeakKeyDictionary[pm.Model, tuple[list, Translation]] = WeakKeyDictionary()


def translate_model(model: pm.Model, unconstrained_names: frozenset[str] = frozenset()) -> Translation:
    """Reuse the cached translation, unless `model` has changed or it lacks some `unconstrained_names`."""
    components = [*model.named_vars.values(), *model.rvs_to_transforms.values(), *model.rvs_to_initial_values.values()]
    components.append(model.check_bounds)
    cached_components, translation = _translations.get(model, ([], None))
    is_current = list(map(id, cached_components)) == list(map(id, components))
    if translation is None or not is_current or not unconstrained_names <= translation.unconstrained_names:
        with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):  # or folding a constant would compile code
            translation = Translation(model, unconstrained_names)
        _translations[model] = components, translation
    return translation
