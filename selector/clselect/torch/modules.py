"""`convert_module`, and the subclasses of PyTorch's convolution modules that it installs."""

from functools import cache
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from clselect.core import arguments
from clselect.core.key import PRECISIONS
from clselect.torch.functional import conv, conv_transpose

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class _ConvertedModule(nn.Module):
    """The OpenCL settings of a converted module. They are not part of the state dict."""

    precision: str = "exact"
    opencl_device: str | None = None

    def _get_name(self) -> str:
        return f"clselect.{type(self).__name__}"


class _Conv(_ConvertedModule):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        options = (self.stride, self.padding, self.dilation, self.groups)
        return conv(
            input,
            weight,
            bias,
            *options,
            padding_mode=self.padding_mode,
            precision=self.precision,
            device=self.opencl_device,
        )


class _ConvTranspose(_ConvertedModule):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError(f"padding_mode of a transposed convolution must be 'zeros', got {self.padding_mode!r}")
        output_padding = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
        )
        options = (self.stride, self.padding, output_padding, self.groups, self.dilation)
        return conv_transpose(
            input, self.weight, self.bias, *options, precision=self.precision, device=self.opencl_device
        )


class Conv1d(_Conv, nn.Conv1d):
    """An `nn.Conv1d` that runs on clselect."""


class Conv2d(_Conv, nn.Conv2d):
    """An `nn.Conv2d` that runs on clselect."""


class Conv3d(_Conv, nn.Conv3d):
    """An `nn.Conv3d` that runs on clselect."""


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """An `nn.ConvTranspose1d` that runs on clselect."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """An `nn.ConvTranspose2d` that runs on clselect."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """An `nn.ConvTranspose3d` that runs on clselect."""


_CONVERTED_TYPES: dict[type, type] = {
    each.__bases__[-1]: each for each in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
}


def convert_module(module: ModuleT, *, precision: str = "exact", device: str | None = None) -> ModuleT:
    """Make each `nn.ConvNd` and `nn.ConvTransposeNd` in `module` run on clselect, in place.

    Only the class of each module changes, so its parameters, hooks and parametrizations, and every reference to it,
    stay valid. A subclass keeps its own methods.

    Args:
        module: A model, or a single convolution.
        precision: "exact", or "fast" to allow TF32 and Winograd.
        device: The OpenCL device: "cpu", "gpu" or a substring of its name.

    Returns:
        `module`.

    Raises:
        TypeError: If `module` is not an `nn.Module`, or `device` is not a string.
        ValueError: If `precision` is invalid.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if not isinstance(device, str | None):
        raise TypeError(f"device must be 'cpu', 'gpu' or a substring of an OpenCL device's name, got {device!r}")
    precision = arguments.parse_choice("precision", precision, PRECISIONS)
    for submodule in module.modules():
        if issubclass(type(submodule), tuple(_CONVERTED_TYPES)) and not isinstance(submodule, _ConvertedModule):
            _replace_class(submodule)
        if isinstance(submodule, _ConvertedModule):
            submodule.precision, submodule.opencl_device = precision, device
    return module


def _replace_class(module: nn.Module) -> None:
    original: type = type(module)
    if parametrize.is_parametrized(module):
        # The generated class holds the parametrized properties, and removing them restores its first base.
        base = _get_converted_type(original.__bases__[0])
        module.__class__ = type(original.__name__, (base,), dict(vars(original)))
        return
    if isinstance(module, LazyModuleMixin) and module.cls_to_become is not None:
        module.cls_to_become = _get_converted_type(module.cls_to_become)
    module.__class__ = _get_converted_type(original)


@cache
def _get_converted_type(original: type) -> type:
    """Return the class that replaces `original`. A subclass's methods precede clselect's, which precede PyTorch's."""
    base = next(converted for each, converted in _CONVERTED_TYPES.items() if issubclass(original, each))
    if original in _CONVERTED_TYPES:
        return base

    def reduce_module(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        # pickle cannot import a generated class by name.
        return _create_converted_module, (original,), module.__getstate__()

    return type(original.__name__, (original, base), {"__reduce_ex__": reduce_module})


def _create_converted_module(original: type) -> object:
    return object.__new__(_get_converted_type(original))
