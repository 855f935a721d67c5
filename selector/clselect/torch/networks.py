"""The networks of one exported model: one for each set of weight tensors, rebuilt when their values change."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np
import onnx_ir
import torch
import xxhash
from torch import Tensor

from clselect.frontends.onnx import load_onnx
from clselect.graph.network import Network
from clselect.torch.tensors import view_as_array
from clselect_runtime.devices import DeviceLike
from clselect_runtime.tensor_creation import to_device
from clselect_runtime.type_aliases import HostArray


@dataclass(frozen=True)
class BackendOptions:
    """The `options` of `torch.compile`.

    Attributes:
        device: The OpenCL device.
        dtype: "float16" or "bfloat16" runs a float32 graph in that type.
        precision: "exact", or "fast" to allow TF32 and Winograd.
        freeze: Whether the caller guarantees that the values of weights never change, so that calls do not hash them.
    """

    device: DeviceLike = None
    dtype: str = "float32"
    precision: str = "exact"
    freeze: bool = False


class _CacheEntry(NamedTuple):
    network: Network
    digest: bytes
    references: list[weakref.ref[Tensor]]  # Their callbacks remove the entry.


class NetworkCache:
    """Runs a model whose inputs at `weight_indices` become constants of the network.

    TorchDynamo reuses a graph for every instance of a module class, so each set of weight tensors has its own network,
    which is released with any of them.
    """

    def __init__(self, program: torch.onnx.ONNXProgram, weight_indices: Sequence[int], options: BackendOptions) -> None:
        self._program, self._weight_indices, self._options = program, weight_indices, options
        inputs = program.model.graph.inputs
        self._data_names = {index: value.name for index, value in enumerate(inputs) if index not in weight_indices}
        self._entries: dict[tuple[int, ...], _CacheEntry] = {}
        self._lock = Lock()

    def run(self, tensors: Sequence[Tensor]) -> list[HostArray]:
        """Return the model's outputs for the current values of `tensors`."""
        weights = [tensors[index] for index in self._weight_indices]
        key = tuple(map(id, weights))
        inputs = {
            name: to_device(view_as_array(tensors[index]), device=self._options.device)
            for index, name in self._data_names.items()
        }
        if entry := self._entries.get(key):
            outputs = entry.network.run(inputs)  # The device runs while the host hashes the weights.
            if self._options.freeze or _compute_digest(weights) == entry.digest:
                return [np.asarray(output) for output in outputs]
        return [np.asarray(output) for output in self._load_network(key, weights).run(inputs)]

    def _load_network(self, key: tuple[int, ...], weights: Sequence[Tensor]) -> Network:
        options, entries = self._options, self._entries
        with self._lock:
            entries.pop(key, None)
            digest = _compute_digest(weights)
            self._set_initializers(dict(zip(self._weight_indices, weights, strict=True)))
            try:
                network = load_onnx(
                    self._program, dtype=options.dtype, precision=options.precision, device=options.device
                )
            finally:
                self._clear_initializers()
            references = [weakref.ref(weight, lambda _: entries.pop(key, None)) for weight in weights]
            entries[key] = _CacheEntry(network, digest, references)
        return network

    def _set_initializers(self, weights: Mapping[int, Tensor]) -> None:
        graph = self._program.model.graph
        for index, weight in weights.items():
            value = graph.inputs[index]
            value.const_value = onnx_ir.Tensor(view_as_array(weight), name=value.name)
            graph.register_initializer(value)

    def _clear_initializers(self) -> None:
        graph = self._program.model.graph
        for index in self._weight_indices:
            graph.initializers.pop(graph.inputs[index].name, None)
            graph.inputs[index].const_value = None


def _compute_digest(weights: Sequence[Tensor]) -> bytes:
    """Return a 128-bit hash of every byte of `weights`. Writes through `.data` or numpy do not change `_version`."""
    hasher = xxhash.xxh3_128()
    for weight in weights:
        hasher.update(view_as_array(weight).ravel(order="K").view(np.uint8).data)
    return hasher.digest()
