"""The object graph names each reference, and its traversal terminates on cycles."""

import functools
from types import SimpleNamespace

from mcmc.utils.introspection import is_user_function
from mcmc.utils.object_graph import Relation, get_cell_contents, get_named_members, iter_references, walk_graph

OFFSET = 1.5


def collect_references(value, should_inspect=is_user_function):
    groups = iter_references(value, should_inspect)
    return {
        (relation, key): child for relation, keys, values in groups for key, child in zip(keys, values, strict=False)
    }


def test_function_references():
    scale = 2.5

    def transform(x, power=3, *, shift=4):
        return (lambda: OFFSET)() + scale * x**power + shift

    references = collect_references(transform)
    assert get_cell_contents(references.pop((Relation.VARIABLE, "scale"))) == scale
    assert references == {
        (Relation.ARGUMENT, "power"): 3,
        (Relation.ARGUMENT, "shift"): 4,
        (Relation.GLOBAL, "OFFSET"): 1.5,
    }
    assert list(collect_references(transform, lambda value: False)) == [(Relation.VARIABLE, "scale")]


def test_partial_references():
    expected = {(Relation.WRAPPED, 0): max, (Relation.ARGUMENT, 0): 7, (Relation.ARGUMENT, "key"): abs}
    assert collect_references(functools.partial(max, 7, key=abs)) == expected


def test_named_members_do_not_evaluate_properties():
    class Fit:
        inherited = 1
        unnamed = 2
        failing = property(lambda self: 1 / 0)

    assert get_named_members(Fit(), {"inherited", "failing", "absent"}) == {"failing": Fit.failing, "inherited": 1}


def test_walk_visits_each_object_of_a_cycle_once():
    root = SimpleNamespace(items=[])
    root.items += [root, "leaf"]
    visited = walk_graph([root], lambda value: collect_references(value, lambda other: other is root).values())
    assert list(map(id, visited)) == [id(root), id(root.items), id(root.items[1])]
