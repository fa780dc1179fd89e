"""Loop unrolling in the source. Numba has no pragma for it, and NVVM leaves long bodies rolled."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

unrolled = range


def unroll(function: Callable[..., Any]) -> Callable[..., Any]:
    """Write out each `for i in unrolled(...)`, whose bounds are constants, with i as a literal."""
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    lines, first_line = inspect.getsourcelines(function)
    tree = ast.parse(textwrap.dedent("".join(lines)))
    ast.increment_lineno(tree, first_line - 1)
    definition: Any = tree.body[0]
    definition.decorator_list = []
    tree = ast.fix_missing_locations(_Unroller(scope).visit(tree))
    exec(compile(tree, function.__code__.co_filename, "exec"), scope)
    return scope[function.__name__]


class _Unroller(ast.NodeTransformer):
    """The transformer of the syntax tree that writes the loops out."""

    def __init__(self, scope: dict[str, Any], index: str = "", value: int = 0) -> None:
        self.scope, self.index, self.value = scope, index, value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.copy_location(ast.Constant(self.value), node) if node.id == self.index else node

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        match node:
            case ast.For(ast.Name(index), ast.Call(ast.Name("unrolled"))):
                return [
                    _Unroller(self.scope, index, value).visit(copy.deepcopy(statement))
                    for value in eval(ast.unparse(node.iter), self.scope)
                    for statement in node.body
                ]
        return node
