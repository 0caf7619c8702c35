"""Tables 3 and 4: prediction errors on the electricity and election data."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
from tqdm import tqdm

from benchmarks.markdown import NOT_RUN, change, mean_and_error, table
from benchmarks.paper import compositional, functional, protocol, published
from benchmarks.paper.protocol import Study

_DEFAULT = "hsfd by default"
_PAPER = "B-SBF with CBS"


def electricity_table(*, every: int, with_r: bool) -> str:
    """Leave out one month at a time; only `every` so many months are scored."""
    study = protocol.electricity()
    masks = np.eye(len(study), dtype=bool)[::every]
    errors = _held_out_errors(study, masks, {"Multiple-index model": functional.multiple_index})
    for name, method in {"k-NN": "knn", "Nadaraya-Watson": "nw", "Linear model": "linear"}.items():
        errors[name] = study.yardstick_errors(method, "loo", seed=0)[::every]
    if with_r and functional.has_refund():
        predicted = functional.pffr_leave_one_out(_matrix(study), study.response.values)
        errors["Additive splines (pffr)"] = study.errors(slice(None), predicted)[::every]
    return _compared(errors, published.ELECTRICITY, digits=2)


def election_table(*, splits: int) -> str:
    """Average each district's error over several divisions into ten folds."""
    study = protocol.election()
    rivals = {
        "Alpha regression": compositional.alpha_regression,
        "Kullback-Leibler regression": compositional.kullback_leibler,
        "Dirichlet regression": compositional.dirichlet,
        "Least-squares logit": partial(compositional.power_least_squares, alpha=1),
    }
    divisions = [protocol.shuffled(len(study), seed) for seed in range(splits)]
    runs = [
        _held_out_errors(study, np.equal.outer(range(protocol.FOLDS), folds), rivals)
        for folds in divisions
    ]
    errors = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
    return _compared(errors, published.ELECTION, digits=3)


def _held_out_errors(
    study: Study, masks: Iterable[np.ndarray], rivals: Mapping[str, Callable[..., np.ndarray]]
) -> dict[str, np.ndarray]:
    """Give the errors of B-SBF and of the rivals, at the samples that are ever held out."""
    X, responses = _matrix(study), study.response.values
    errors = {name: np.full(len(study), np.nan) for name in (_PAPER, _DEFAULT, *rivals)}
    for seed, held in enumerate(tqdm(masks, "Folds", leave=False, disable=None)):
        predicted = {
            _PAPER: study.fit(~held, **study.paper_options(~held, seed))[0],
            _DEFAULT: study.fit(~held)[0],
            **{name: rival(X[~held], responses[~held], X[held]) for name, rival in rivals.items()},
        }
        for name, prediction in predicted.items():
            errors[name][held] = study.errors(held, prediction)
    return {name: values[np.any(masks, axis=0)] for name, values in errors.items()}


def _matrix(study: Study) -> np.ndarray:
    return np.column_stack(list(study.X.values()))


def _compared(errors: Mapping[str, np.ndarray], paper: Mapping[str, float], digits: int) -> str:
    def row(name: str) -> dict[str, object]:
        ours, theirs = errors.get(name), paper.get(name)
        return {
            "method": name,
            "ASPE, quoted": "" if theirs is None else f"{theirs:.2f}",
            "ASPE": NOT_RUN if ours is None else mean_and_error(ours, digits),
            "difference": "" if ours is None or theirs is None else change(ours, theirs),
        }

    return table([row(name) for name in (*paper, _DEFAULT)])
