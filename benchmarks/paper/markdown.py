"""Tables as Markdown, and a page whose marked parts they replace."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import sem

NOT_RUN = "not run"


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """Lay out rows that have the same keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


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
