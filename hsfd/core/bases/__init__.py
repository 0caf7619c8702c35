"""Terms at a fixed tuning, as the linear system sees them."""

from hsfd.core.bases.basis import Basis
from hsfd.core.bases.local import Local
from hsfd.core.bases.modified import PerLevel, Varying
from hsfd.core.bases.parametric import Constant, Indicators, Slope
from hsfd.core.bases.two_way import TwoWay

__all__ = ["Basis", "Constant", "Indicators", "Local", "PerLevel", "Slope", "TwoWay", "Varying"]
