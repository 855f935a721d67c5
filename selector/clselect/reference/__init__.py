"""Reference results in numpy, and the tolerances of kernels. Only checks use them; no user's result comes from here."""

from clselect.reference.accuracy import Expectation
from clselect.reference.results import reference
from clselect.reference.samples import sample_operands

__all__ = ["Expectation", "reference", "sample_operands"]
