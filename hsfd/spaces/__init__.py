"""Hilbert spaces of labelled arrays, and the domain of a response in one of them."""

from hsfd.spaces.density import Density
from hsfd.spaces.domain import Domain
from hsfd.spaces.l2 import L2
from hsfd.spaces.positive import Positive
from hsfd.spaces.quantiles import Quantiles
from hsfd.spaces.simplex import Simplex
from hsfd.spaces.sobolev import Sobolev
from hsfd.spaces.space import Space

__all__ = ["L2", "Density", "Domain", "Positive", "Quantiles", "Simplex", "Sobolev", "Space"]
