"""Shares read-only device tensors between the programs that a network builds for different input shapes."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from clselect_runtime.tensor import Tensor


class WeightTable:
    """The read-only tensors of one program.

    A tensor is compared byte for byte with its counterpart in each of the `peers`, so sharing holds for any kernel's
    packing and never changes a result. The first program has no peers, and reads nothing back from the device.
    """

    def __init__(self, peers: Iterable["WeightTable"] = ()) -> None:
        self._peers = list(peers)
        self._tensors: dict[Hashable, Tensor] = {}
        self._occurrences: Counter[Hashable] = Counter()

    @property
    def nbytes(self) -> int:
        """The total size of the tensors."""
        return sum(tensor.spec.nbytes for tensor in self._tensors.values())

    def deduplicate_tensor(self, label: Hashable, tensor: Tensor) -> Tensor:
        """Record and return an equal tensor that a peer has under `label`, or else `tensor` itself."""
        kind = (label, tensor.device, tensor.spec)
        key = (kind, self._occurrences[kind])  # Node names need not be unique.
        self._occurrences[kind] += 1
        candidates = dict.fromkeys(peer._tensors[key] for peer in self._peers if key in peer._tensors)
        if candidates:
            data = _read_bytes(tensor)
            tensor = next((other for other in candidates if np.array_equal(_read_bytes(other), data)), tensor)
        self._tensors[key] = tensor
        return tensor

    def release_peers(self) -> None:
        """Drop the references to the peers, so that an evicted program's own tensors are freed."""
        self._peers.clear()


def _read_bytes(tensor: Tensor) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    return tensor.numpy().reshape(-1).view(np.uint8)
