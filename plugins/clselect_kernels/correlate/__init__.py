"""Correlation kernels."""

from ..filtering.direct import DirectFilter
from ..filtering.fft import FftFilter
from .reference import CorrelateReference

KERNELS = [CorrelateReference(), DirectFilter("correlate"), FftFilter("correlate")]
