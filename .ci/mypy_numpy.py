"""A mypy plugin that omits NumPy's indexing overloads for arrays of a known rank.

mypy tries each of them again for every enclosing call, which takes minutes on this package. The
package annotates no array with a rank, and the overloads for an unknown rank remain.
"""

import re
from collections.abc import Callable

from mypy.nodes import Decorator, OverloadedFuncDef
from mypy.plugin import ClassDefContext, Plugin

RANKED_ARRAY = re.compile(r"ndarray\??\[_[0-9]D")


def has_ranked_self(overload: Decorator) -> bool:
    """`self` is annotated directly, or by the bound of a type parameter."""
    function = overload.func
    bounds = [parameter.upper_bound for parameter in function.type_args or ()]
    return any(RANKED_ARRAY.match(str(item)) for item in [function.type.arg_types[0], *bounds])


def remove_ranked_overloads(context: ClassDefContext) -> None:
    for statement in context.cls.defs.body:
        if isinstance(statement, OverloadedFuncDef) and statement.name == "__getitem__":
            kept = [item for item in statement.items if not has_ranked_self(item)]
            statement.items, statement.unanalyzed_items = kept, kept.copy()


class NumpyPlugin(Plugin):
    def get_customize_class_mro_hook(self, name: str) -> Callable[[ClassDefContext], None] | None:
        return remove_ranked_overloads if name == "numpy.ndarray" else None


def plugin(_: str) -> type[Plugin]:
    return NumpyPlugin
