"""The device and the memory format of torch tensors, and numpy views of their memory."""

import ml_dtypes
import torch

from clselect_runtime.type_aliases import HostArray


def require_cpu_tensor(name: str, tensor: torch.Tensor) -> None:
    """Raise unless the argument `name` is a torch tensor in host memory."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(tensor).__name__}")
    if tensor.device.type != "cpu":
        raise ValueError(
            f"{name} must be a CPU tensor, got one on {tensor.device}: move the model and its inputs with .cpu(), "
            "and select the OpenCL device with clselect's option device, such as device='gpu'"
        )


def get_memory_format(tensor: torch.Tensor) -> torch.memory_format:
    """Return the memory format of an image or a volume, which need not be dense."""
    if tensor.dim() < 4 or tensor.stride(1) != 1 or tensor.stride(2) <= 1:
        return torch.contiguous_format
    return torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d


def view_as_array(tensor: torch.Tensor) -> HostArray:
    """Return an array that shares the memory and the strides of a CPU tensor."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)
