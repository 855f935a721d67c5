"""Conformance checks for kernels, and the numpy reference that they compare with."""

from clselect.reference import Expectation, reference, sample_operands
from clselect.testing.conformance import Conformance, check_kernel
from clselect.testing.failure import ConformanceError
from clselect.testing.generation import generate_layer
from clselect.testing.oclgrind import sanitize_kernel

__all__ = [
    "Conformance",
    "ConformanceError",
    "Expectation",
    "check_kernel",
    "generate_layer",
    "reference",
    "sample_operands",
    "sanitize_kernel",
]
