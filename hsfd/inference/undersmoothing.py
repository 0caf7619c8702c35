"""The undersmoothed fit on which bands are centred (Hall 1992)."""

import math
from dataclasses import replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, split_evenly
from hsfd.inference.components import Components
from hsfd.inference.sandwich import Sandwich
from hsfd.inference.series_fit import SeriesFit

# The prior variance of the undersmoothed fit, over the one that fits best. Squared bias falls as
# its inverse, while the standard error of a curve rises only as its sixteenth root.
_UNDERSMOOTHING = 8.0
# Any roughness whose log-likelihood is within this of the best might be the true one. A
# simultaneous band must hold even where bias is greatest, so it allows for more.
_PLAUSIBLE = {"pointwise": 0.75, "simultaneous": 2.5}


def undersmoothed(fit: SeriesFit) -> dict[str, SeriesFit]:
    """For each kind of band, give the fit much less penalty than the best one would have."""
    series, roughness = fit.series, fit.series.of_modes("roughness")[:, None]
    prior, penalties = np.zeros(roughness.shape), np.zeros((len(_PLAUSIBLE), *roughness.shape))
    for term, part in enumerate(series.parts):
        if len(rough := part[roughness[part, 0] > 0]):
            likely, generous = _prior_scales(Components.of(fit, term, rough=True))
            penalties[:, rough] = roughness[rough] / generous[:, None, None]
            prior[rough] = likely / roughness[rough]
    return {
        kind: replace(fit, penalty=penalty[series.free], prior=prior[series.free])
        for kind, penalty in zip(_PLAUSIBLE, penalties, strict=True)
    }


def _prior_scales(components: Components) -> tuple[float, FloatArray]:
    """Return the prior variance of greatest marginal likelihood, and the generous ones."""
    errors, signal, probes = components.fit.errors, components.signal, components.probes
    parts = split_evenly(probes.shape[1], budgets.CACHE_VALUES // len(probes))
    sandwich = Sandwich.joined(errors, components.term, (probes[:, s].astype(float) for s in parts))
    # From a penalty that leaves nothing to one that takes nothing.
    least = signal[signal > 1e-12 * signal.max()].min()
    scales = np.geomspace(1e-2 / signal.max(), 1e6 / least, 96)
    variances = 1 + np.outer(scales, signal)
    volumes = components.levels * np.log(variances).sum(axis=1)[:, None]
    tolerated = math.log(len(errors.noisy)) + 1
    total, needed, count = np.zeros(len(scales)), 0, 0
    for cells, values in components.values():
        noise = components.pooled(sandwich.at(cells)[0]).clip(TINY)
        fit = -0.5 * ((1 / variances) @ np.nan_to_num(np.sum(values**2, axis=0) / noise) + volumes)
        total += fit @ errors.noisy[cells]
        count += int(errors.noisy[cells].sum())
        # A few cells with a strong effect must not be smoothed as the many without are.
        needed = max(needed, int(np.argmax(fit >= fit.max(axis=0) - tolerated, axis=0).max()))
    likely = scales[max(int(total.argmax()), needed)]
    plausible = [scales[total >= total.max() - drop * count][-1] for drop in _PLAUSIBLE.values()]
    return likely, np.maximum(_UNDERSMOOTHING * likely, plausible)
