"""Finds a function's statements in its source, and rewrites their calls, reads and writes to go through `Hooks`."""

import __future__

import ast
import copy
import functools
import inspect
import warnings
from types import CellType, CodeType, FunctionType
from typing import Any

from mcmc.utils.code_objects import get_assigned_globals, iter_instructions
from samplers.proposals.constants import iter_codes

HOOKS = "__interpreter__"
"""The variable in which rewritten code finds the hooks."""
VALUE = "__value__"
"""The variable in which the code of an assignment target finds the value to assign."""
_UNSUPPORTED_NODES = (ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await, ast.Match, ast.TryStar, ast.ClassDef)
_OPNAMES_COMPARED_BY_NAME = ("UNARY_", "POP_JUMP", "JUMP_IF", "RETURN_VALUE", "RAISE_")
_OPNAMES_COMPARED_BY_OPERAND = ("LOAD_", "STORE_", "BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP")


@functools.lru_cache(maxsize=256)
def get_statements(code: CodeType, filename: str) -> list[ast.stmt] | None:
    """The rewritten body of `code`, or None if its source is unavailable, ambiguous, outdated or unsupported.

    `filename` is part of the cache key, because code objects from different files can compare equal.
    """
    tree, recompiled_codes = _parse_source(_read_source(code), filename)
    key = code.co_name, code.co_firstlineno
    definitions = [node for node in ast.walk(tree) if _get_definition_key(node) == key]
    candidates = [other for other in recompiled_codes if (other.co_name, other.co_firstlineno) == key]
    if len(definitions) != 1 or len(candidates) != 1:
        return None
    if _compute_fingerprint(candidates[0]) != _compute_fingerprint(code):
        return None
    definition: Any = copy.deepcopy(definitions[0])
    _, *nested_codes = iter_codes(code)
    if any(map(_is_unsupported, ast.walk(definition))) or any(map(get_assigned_globals, nested_codes)):
        return None
    body = definition.body
    if isinstance(definition, ast.Lambda):
        body = [ast.copy_location(ast.Return(body), body)]
    rewritten = _Rewriter(code).visit(ast.Module(body, []))
    return ast.fix_missing_locations(rewritten).body


def compile_node(node: Any, filename: str) -> CodeType:
    """Compile a simple statement, an expression, or the assignment of `VALUE` to a target. `node` caches the code."""
    if not hasattr(node, "code"):
        source = node
        if isinstance(getattr(node, "ctx", None), ast.Store):
            source = ast.fix_missing_locations(ast.copy_location(ast.Assign([node], ast.Name(VALUE, ast.Load())), node))
        flags = __future__.annotations.compiler_flag
        if isinstance(source, ast.stmt):
            node.code = compile(ast.Module([source], []), filename, "exec", flags)
        else:
            node.code = compile(ast.Expression(source), filename, "eval", flags)
    return node.code


def _read_source(code: CodeType) -> str:
    """The text of the file, notebook cell, `-c` command or interactive input that defines `code`, or ""."""
    # `inspect` finds the last two only if it is given a function.
    function = FunctionType(code, {"__name__": "__main__"}, closure=tuple(CellType() for _ in code.co_freevars))
    try:
        return "".join(inspect.findsource(function)[0])
    except OSError:
        return ""


@functools.lru_cache(maxsize=16)
def _parse_source(text: str, filename: str) -> tuple[ast.Module, list[CodeType]]:
    """The syntax tree of `text`, and all the code objects that it compiles to."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            return tree, list(iter_codes(compile(tree, filename, "exec", dont_inherit=True)))
    except SyntaxError:
        return ast.Module([], []), []


def _get_definition_key(node: ast.AST) -> tuple[str, int] | None:
    """The `co_name` and `co_firstlineno` of the function that `node` defines, if any."""
    if isinstance(node, ast.FunctionDef):
        return node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    return ("<lambda>", node.lineno) if isinstance(node, ast.Lambda) else None


def _compute_fingerprint(code: CodeType) -> list[tuple]:
    """The names, constants, operators and jumps in `code`. These do not depend on the enclosing code."""
    fingerprint: list[tuple] = []
    for instruction in iter_instructions(code):
        if instruction.opname == "LOAD_CLOSURE" or isinstance(instruction.argval, CodeType):
            continue
        if instruction.opname.startswith(_OPNAMES_COMPARED_BY_NAME):
            fingerprint.append((instruction.opname, instruction.positions))
        elif instruction.opname.startswith(_OPNAMES_COMPARED_BY_OPERAND):
            fingerprint.append((repr(instruction.argval), instruction.positions))
    return fingerprint


def _is_unsupported(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(attr=name) | ast.Name(id=name):
            is_mangled = name.startswith("__") and not name.endswith("__")
            return is_mangled or name in ("eval", "locals")
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _has_assignment_expression(node)
        case ast.Try():
            return bool(node.finalbody)
    return isinstance(node, _UNSUPPORTED_NODES)


def _has_assignment_expression(node: ast.AST) -> bool:
    return any(isinstance(child, ast.NamedExpr) for child in ast.walk(node))


def _make_hook_call(name: str, location: ast.AST, *arguments: ast.expr) -> Any:
    """A call of the method `name` of `Hooks`, with the source position of `location`."""
    method = ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(method, list(arguments), []), location)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._nested_variables: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node  # it is rewritten when it is called

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)  # `Scope` redirects assignments to globals

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._nested_variables and isinstance(node.ctx, ast.Load):
            return _make_hook_call("load", node, node)
        return node

    def _visit_nested_scope(self, node: Any) -> ast.AST:
        """The variables of a lambda or comprehension bypass `Scope`, so each read of one needs a hook."""
        enclosing_variables = self._nested_variables
        children = list(ast.walk(node))
        parameters = {child.arg for child in children if isinstance(child, ast.arg)}
        targets = {child.id for child in children if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)}
        self._nested_variables = enclosing_variables | parameters | targets
        self.generic_visit(node)
        self._nested_variables = enclosing_variables
        return node

    visit_Lambda = visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_nested_scope

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        statement = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(ast.copy_location(statement, node))

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.AST]:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return [node]
        call = _make_hook_call("prepare_mutation", node, ast.Name(node.target.id, ast.Load()))
        return [ast.copy_location(ast.Expr(call), node), node]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", self._code.co_varnames[0])]
        self.generic_visit(node)
        node.func = _make_hook_call("adapt", node.func, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = _make_hook_call("wrap_target", node, node.value)
            return node
        if isinstance(node, ast.Attribute):
            return _make_hook_call("get_attribute", node, node.value, ast.Constant(node.attr))
        return _make_hook_call("get_item", node, node.value, node.slice)

    visit_Subscript = visit_Attribute

    def _visit_branching_expression(self, node: ast.expr) -> ast.AST:
        """Merge the paths of an expression that takes a truth value immediately, not at the end of its statement."""
        self.generic_visit(node)
        match node:
            case ast.Compare(ops=[ast.Is()]):
                return _make_hook_call("is_identical", node, node.left, *node.comparators)
            case ast.Compare(ops=[ast.IsNot()]):
                call = _make_hook_call("is_identical", node, node.left, *node.comparators)
                return ast.copy_location(ast.UnaryOp(ast.Not(), call), node)
            case ast.Compare(ops=[_]) | ast.UnaryOp(op=ast.UAdd() | ast.USub() | ast.Invert()):
                return node
        if _has_assignment_expression(node):  # inside a lambda, it would assign a different variable
            return node
        return _make_hook_call("evaluate_merged", node, ast.Lambda(ast.arguments(), node))

    visit_BoolOp = visit_IfExp = visit_Compare = visit_UnaryOp = _visit_branching_expression
