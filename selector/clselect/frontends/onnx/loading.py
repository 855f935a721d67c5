"""Loads a model. A file that was parsed before is parsed only on demand, because importing onnx is slow."""

import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib import import_module, metadata
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from clselect.core.dataflow import ValueType
from clselect.graph.cache.keys import ModelSource, compute_model_key
from clselect.graph.ir import Graph
from clselect.graph.network import DeclaredType, Model
from clselect_runtime import disk_cache
from clselect_runtime.errors import Error
from clselect_runtime.type_aliases import HostArray


class _Signature(BaseModel):
    """The cached inputs and outputs of a model that is valid, has no external data, and takes no parameters."""

    model_config = ConfigDict(defer_build=True)

    inputs: dict[str, DeclaredType]
    outputs: list[str]


class _DeferredModel:
    """A model that holds the bytes of its file until a graph is needed, which a cached network never does."""

    def __init__(self, data: bytes, signature: _Signature, source: ModelSource) -> None:
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.parameter_names: Collection[str] = ()
        self.source: ModelSource | None = source
        self._content: bytes | Model = data

    def build_graph(self, types: Mapping[str, ValueType], parameters: Mapping[str, HostArray]) -> Graph:
        """Return a new graph for the input `types`."""
        content = self._content
        if isinstance(content, bytes):
            content = self._content = load_model(content)
        return content.build_graph(types, parameters)


def load_model(model: object) -> Model:
    """Return the Model for any form of model that `load_onnx` takes."""
    if isinstance(model, str | os.PathLike):
        return _load_model_file(Path(model).expanduser())
    _require_onnx()
    from clselect.frontends.onnx.reading import read_model
    from clselect.frontends.onnx.resolving import OnnxModel

    return OnnxModel(read_model(model))


def _load_model_file(path: Path) -> Model:
    try:
        data, is_private = path.read_bytes(), not path.stat().st_mode & stat.S_IROTH
    except OSError as error:
        _require_onnx()
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    source = None
    with suppress(metadata.PackageNotFoundError):
        source = ModelSource(f"{metadata.version('onnx')} {sha256(data).hexdigest()}", is_private)
    key = source and compute_model_key(source)
    if source and key and (entry := disk_cache.load_entry(key)):
        return _DeferredModel(data, _Signature.model_validate_json(entry), source)

    _require_onnx()
    from clselect.frontends.onnx.reading import decode_proto, parse_model_file
    from clselect.frontends.onnx.resolving import OnnxModel

    proto = decode_proto(data, str(path))
    del data  # Parsing makes another copy of the weights.
    definition, has_external_data = parse_model_file(proto, path)
    model = OnnxModel(definition)
    if key and not has_external_data and not model.parameter_names:
        model.source = source
        disk_cache.store_entry(key, _Signature(inputs=model.inputs, outputs=model.outputs).model_dump_json().encode())
    return model


def _require_onnx() -> None:
    try:
        import_module("onnx")
    except ImportError as error:
        raise Error(f"ONNX models need the package onnx: install clselect with the extra 'onnx' ({error})") from None
