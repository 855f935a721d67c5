"""The PyTorch integration, which needs the extra `torch`. Importing `clselect` alone does not import torch."""

from clselect.torch.backend import FallbackWarning
from clselect.torch.functional import conv, conv_transpose
from clselect.torch.modules import convert_module

__all__ = ["FallbackWarning", "conv", "conv_transpose", "convert_module"]
