"""Tables as Markdown, and a page whose marked parts they replace."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from scipy.stats import sem

NOT_RUN = "not run"


def line(cells: Iterable[object]) -> str:
    """Lay out one row of a table."""
    return f"| {' | '.join(map(str, cells))} |"


def table_lines(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """Lay out rows that have the same keys, each as soon as it is known."""
    for number, row in enumerate(rows):
        if number == 0:
            yield line(row)
            yield line(["---"] * len(row))
        yield line(row.values())


def table(rows: Iterable[Mapping[str, object]]) -> str:
    """Lay out a whole table."""
    return "\n".join(table_lines(rows))


def print_table(title: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Print a table under its title while it is measured, or nothing if it has no rows."""
    for number, text in enumerate(table_lines(rows)):
        print(text if number else f"\n### {title}\n\n{text}", flush=True)


def mean_and_error(values: np.ndarray, digits: int) -> str:
    """Give the mean, with its standard error in brackets."""
    return f"{np.mean(values):.{digits}f} ({sem(values):.{digits}f})"


def change(values: np.ndarray, published: float) -> str:
    """Give the mean's difference from a published figure, in percent."""
    return f"{np.mean(values) / published - 1:+.1%}"


def refreshed(page: str, parts: Mapping[str, str]) -> str:
    """Replace what stands between ``<!-- name -->`` and ``<!-- end -->``, for the given parts."""

    def replacement(match: re.Match[str]) -> str:
        name = match[1]
        return f"<!-- {name} -->\n\n{parts[name]}\n\n<!-- end -->" if name in parts else match[0]

    return re.sub(r"<!-- (\S+) -->.*?<!-- end -->", replacement, page, flags=re.DOTALL)
