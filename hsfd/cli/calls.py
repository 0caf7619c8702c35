"""Terms, spaces and folds, written on the command line as they are in Python.

The text is parsed and never run: it may call one known class, with literal arguments.
"""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from hsfd.io.schema import SPACES, TERMS
from hsfd.selection.folds import Blocks
from hsfd.terms.functional import Functional
from hsfd.terms.interaction import Interaction

_TERMS = (*TERMS, Functional)


def read_terms(texts: Sequence[str]) -> Any:
    """Read ``NAME=TERM`` items, or one bare term for all continuous predictors.

    Examples
    --------
    >>> read_terms(["season=Periodic(year, degree=0)", "a:b=interaction"])
    {'season': Periodic(degree=0, period='year'), ('a', 'b'): Interaction()}
    """
    terms = {}
    for text in texts:
        name, equals, call = text.partition("=")
        if not equals or ("(" in name and ")" not in name):
            if len(texts) > 1:
                raise ValueError(f"Among several, --term {text!r} needs a name: --term NAME=TERM.")
            return _read_call("--term", text, _TERMS)
        term = _read_call("--term", call, _TERMS)
        key = tuple(name.split(":")) if isinstance(term, Interaction) else name
        if key in terms:
            raise ValueError(f"--term is given twice for {name!r}. Keep one.")
        terms[key] = term
    return terms or None


def read_space(text: str) -> Any:
    """Read a space such as ``Simplex(fuel, total=100)``. A bare name is left for ``fit``."""
    return _read_call("--space", text, SPACES) if "(" in text else text.lower()


def read_cv(text: str | None, variable: Callable[[str], Any]) -> Any:
    """Read a number of folds, ``loo``, ``Blocks(size)``, or the name of a `variable` of labels."""
    if text is None or text == "loo":
        return text
    if text.lstrip("-").isdecimal():
        return int(text)
    return _read_call("--cv", text, (Blocks,)) if "(" in text else variable(text)


def _read_call(flag: str, text: str, classes: Sequence[type]) -> Any:
    try:
        node = ast.parse(text.strip(), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        build = {kind.__name__.lower(): kind for kind in classes}[ast.unparse(call.func).lower()]
        arguments = [_literal(argument) for argument in call.args]
        keywords = {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}
    except (KeyError, SyntaxError, ValueError):
        raise ValueError(
            f"Cannot read {flag} {text!r}. Write {' or '.join(kind.__name__ for kind in classes)}, "
            "with any arguments in brackets: numbers, words, lists or 'quoted text' such as '7D'."
        ) from None
    return build(*arguments, **keywords)


def _literal(node: ast.expr) -> Any:
    """Read a constant or a sequence. A bare word is text, which spares a level of quotes."""
    if isinstance(node, ast.List | ast.Tuple):
        return tuple(map(_literal, node.elts))
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)
