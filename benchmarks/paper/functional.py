"""The rivals of Table 3 that hsfd does not have. Both are for two predictors."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_EXPLAINED = 0.99
_ANGLES = np.radians(np.arange(0, 180, 5))
_BANDWIDTHS = np.geomspace(0.1, 3, 8)
# The paper's 100 take hours for one fit, and the curves come from 24 hourly values.
_PFFR_BASIS = 24


def multiple_index(X: np.ndarray, curves: np.ndarray, X_new: np.ndarray) -> np.ndarray:
    """Predict each principal-component score from an index of its own (Chiou et al. 2003).

    The links are local linear. Each score's direction and bandwidth minimise its leave-one-out
    error. `curves` is ``(n, points)`` on an even grid.
    """
    mean = curves.mean(axis=0)
    _, singular, modes = np.linalg.svd(curves - mean, full_matrices=False)
    modes = modes[: 1 + np.searchsorted(np.cumsum(singular**2) / np.sum(singular**2), _EXPLAINED)]
    scores = (curves - mean) @ modes.T

    indexes = (np.r_[X, X_new] / X.std(axis=0)) @ [np.cos(_ANGLES), np.sin(_ANGLES)]
    indexes /= indexes[: len(X)].std(axis=0)
    fitted = np.concatenate([_local_lines(index, scores) for index in indexes.T])
    best = np.square(fitted[:, : len(X)] - scores).sum(axis=1).argmin(axis=0)
    return mean + fitted[best, len(X) :, np.arange(len(modes))].T @ modes


def _local_lines(index: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Fit at every `index`, ``(bandwidths, points, k)``; the first n leave their own score out."""
    offsets = index[: len(scores)] - index[:, None]
    # The floor keeps a line determined at a point far from all samples.
    weights = np.exp(-0.5 * (offsets / _BANDWIDTHS[:, None, None]) ** 2) + 1e-12
    weights *= 1 - np.eye(*offsets.shape)
    weights /= weights.sum(axis=2, keepdims=True)
    centre = np.sum(weights * offsets, axis=2, keepdims=True)
    tilt = weights * (offsets - centre)
    return (weights - tilt * centre / np.sum(tilt * offsets, axis=2, keepdims=True)) @ scores


def has_refund() -> bool:
    """Whether R is on the PATH with the package refund."""
    probe = ["Rscript", "-e", "library(refund)"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode
    )


def pffr_leave_one_out(X: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """Predict each curve from the others with refund's additive splines."""
    script = Path(__file__).with_name("pffr.R")
    with tempfile.TemporaryDirectory() as folder:
        X.tofile(Path(folder, "X"))
        curves.tofile(Path(folder, "Y"))
        subprocess.run(["Rscript", script, folder, str(_PFFR_BASIS)], check=True)
        return np.fromfile(Path(folder, "predictions")).reshape(curves.shape)
