"""The kinds of term, and how each turns predictors into candidate bases."""

from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import Functional
from hsfd.terms.interaction import Interaction
from hsfd.terms.linear import Linear
from hsfd.terms.linear_functional import LinearFunctional
from hsfd.terms.metric import Metric
from hsfd.terms.periodic import Periodic
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import BoundTerm, Term

__all__ = [
    "BoundTerm",
    "Categorical",
    "Functional",
    "Interaction",
    "Linear",
    "LinearFunctional",
    "Metric",
    "Periodic",
    "Smooth",
    "Term",
]
