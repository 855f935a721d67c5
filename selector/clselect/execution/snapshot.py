"""Host copies of the tensors that a plan holds, for pickling."""

from typing import TYPE_CHECKING, NamedTuple, Self

from clselect_runtime.tensor import Tensor
from clselect_runtime.tensor_spec import TensorSpec, get_array_spec
from clselect_runtime.type_aliases import HostArray

if TYPE_CHECKING:
    from clselect_runtime.driver.device import Device


class TensorSnapshot(NamedTuple):
    """A tensor on the host.

    Attributes:
        spec: The spec of the tensor.
        offset: Its offset in its buffer.
        data: The buffer up to the tensor's last element, including gaps and padding. For an image, its values as NCHW.
    """

    spec: TensorSpec
    offset: int
    data: HostArray

    @classmethod
    def download(cls, tensor: Tensor) -> Self:
        """Wait for `tensor`, and return its snapshot."""
        spec = tensor.spec
        if spec.storage != "buffer":
            return cls(spec, 0, tensor.to(layout="NCHW", storage="buffer").numpy())
        buffer_spec = TensorSpec((tensor.offset + spec.offset_range[1],), spec.dtype)
        return cls(spec, tensor.offset, Tensor(tensor.device, tensor.memory, buffer_spec).numpy())

    def upload(self, device: "Device") -> Tensor:
        """Return a tensor on `device` that equals the original."""
        uploaded = device.upload(self.data, get_array_spec(self.data.shape, self.data.dtype))
        if self.spec.storage != "buffer":
            return device.copy(uploaded, device.empty(self.spec))
        return Tensor(device, uploaded.memory, self.spec, self.offset)
