"""The commands' flags and help, and the reading of terms, spaces and folds.

Those are written as they are in Python. The text is parsed and never run: it may call one known
class, with literal arguments.
"""

import argparse
import ast
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

from hsfd import __version__
from hsfd.inputs.alignment import ALIGNMENTS, Stamps
from hsfd.io.schema import SPACES, TERMS
from hsfd.sbf.evaluation import Extrapolation
from hsfd.selection.folds import Blocks
from hsfd.terms.functional import Functional

_TERMS = (*TERMS, Functional)

_EXAMPLES = {
    "demo": """\
  hsfd demo -o demo.nc
""",
    "fit": """\
  hsfd fit load.nc -y demand -x temperature -x weekday -o fit.nc
  hsfd fit sst_*.nc -y sst -X indices.nc -x enso -x season=time -x trend=time \\
      -t 'season=Periodic(year)' -t trend=Linear --align month -o fit.nc
  hsfd fit mix.nc -y output -x wind --space 'Simplex(fuel, zeros=0.001)' -o fit.nc
""",
    "predict": """\
  hsfd predict fit.nc future.nc -o predicted.nc
  hsfd predict fit.nc future.nc -x enso=nino34 --extrapolate linear -o predicted.nc
""",
    "forecast": """\
  hsfd fit load.nc -y demand -x temperature -x weekday --infer -o model.nc
  hsfd forecast model.nc recent.nc weather.nc --last 1 --level 0.9 -o tomorrow.nc
""",
    "show": """\
  hsfd show fit.nc
""",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        """Report a mistake in one line, without the usage."""
        self.exit(2, f"hsfd: error: {message}. See '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser, whose result has the name of the ``command``."""
    parser = _Parser(
        prog="hsfd",
        description="Additive regression for curves, fields, densities and compositions.",
        epilog="examples:\n" + "".join(_EXAMPLES.values()),
    )
    parser.add_argument("--version", action="version", version=f"hsfd {__version__}")
    subparsers = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        epilog = "examples:\n" + _EXAMPLES[name]
        return subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)

    _add_demo_flags(command("demo", "fit generated load curves and save the fit"))
    _add_fit_flags(command("fit", "fit a variable of netCDF files and save the fit"))
    _add_predict_flags(command("predict", "write a saved fit's predictions as netCDF"))
    _add_forecast_flags(command("forecast", "write forecasts from a history of responses"))
    command("show", "print a saved fit's summary").add_argument("fit", **_file("FIT"))
    return parser


def _file(metavar: str) -> dict[str, Any]:
    return {"type": lambda text: Path(text).expanduser(), "metavar": metavar}


def _add_demo_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", **_file("FILE"), default="hsfd-demo.nc", help="default: %(default)s")
    add("--force", action="store_true", help="replace a file that is not from an earlier demo")


def _add_shared_flags(parser: argparse.ArgumentParser, *, fitting: bool) -> None:
    add = parser.add_argument
    add("inputs", **_file("INPUT"), nargs="+", help="netCDF files, joined by their coordinates")
    add("-o", "--output", **_file("FILE"), required=True, help="the netCDF file to write")
    add(
        "-x",
        "--predictor",
        dest="predictors",
        action="append",
        default=[],
        required=fitting,
        metavar="NAME[=VARIABLE]",
        help="a predictor, and the variable or coordinate to read it from; repeat for each",
    )
    add(
        "--dim",
        action="extend",
        type=lambda text: text.split(","),
        help="the sample dimension, if the files do not show it; repeat for several",
    )
    add("--stamps", choices=get_args(Stamps), help="what times mark if their bounds are lost")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see the same files")


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-y", "--response", required=True, metavar="VARIABLE", help="the variable to model")
    _add_shared_flags(parser, fitting=True)
    add(
        "-X",
        "--predictors-from",
        **_file("FILE"),
        dest="predictor_files",
        action="extend",
        nargs="+",
        default=[],
        help="other netCDF files that hold predictors",
    )
    add(
        "-t",
        "--term",
        dest="terms",
        action="append",
        default=[],
        metavar="[NAME=]TERM",
        help="Smooth, Periodic, Linear, Categorical, Functional, LinearFunctional, Metric, "
        "A:B=Interaction or LAT:LON=Metric(space=sphere), with arguments as in Python; repeat "
        "for each. Without a name: for all continuous predictors",
    )
    add(
        "--space",
        default="l2",
        help="l2 (default), positive, density, simplex, or such as 'L2(bounds=(0, None))'",
    )
    add("--groups", metavar="VARIABLE", help="labels, or a dimension, of independent groups")
    add("--weights", metavar="VARIABLE", help="one weight per sample, or per sample and cell")
    add("--cv", help="a number of folds, loo, 'Blocks(SIZE)', or a variable of fold labels")
    for flag, choices, purpose in [
        ("--align", ALIGNMENTS, "how times are matched"),
        ("--search", ("cbs", "grid"), "try one term's candidates at a time, or all combinations"),
        ("--loss", ("squared", "huber"), "huber downweights outlying values"),
        ("--solver", ("direct", "backfitting"), "how the equations are solved"),
    ]:
        add(flag, choices=choices, default=choices[0], help=f"{purpose} (default: %(default)s)")
    add("--seed", type=int, default=0, help="fixes the folds (default: %(default)s)")
    add("--infer", action="store_true", help="save the inference too, for 'hsfd forecast'")
    add("--lazy", action="store_true", help="stream a fit that is too large for memory to disk")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: for long passes")


def _add_predict_flags(parser: argparse.ArgumentParser, model: str = "a saved fit") -> None:
    parser.add_argument("fit", **_file("FIT"), help=model)
    _add_shared_flags(parser, fitting=False)
    parser.add_argument(
        "--extrapolate",
        choices=get_args(Extrapolation),
        default="auto",
        help="what to do outside the training range (default: %(default)s)",
    )


def _add_forecast_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_predict_flags(parser, "a saved inference")
    add("-y", "--response", metavar="VARIABLE", help="the history (default: the fitted variable)")
    add("--lead", type=int, default=1, help="time steps ahead (default: %(default)s)")
    add("--last", type=int, metavar="N", help="write only the last N time steps")
    add("--level", type=float, help="add the limits of a prediction band, such as 0.9")
    add("--draws", type=int, metavar="N", help="add so many simulated responses")
    add("--seed", type=int, default=0, help="fixes the draws (default: %(default)s)")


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
        is_joint = ":" in name and term.takes_several
        key = tuple(name.split(":")) if is_joint else name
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
