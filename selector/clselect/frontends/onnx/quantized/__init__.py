"""The converters of quantized nodes, including those in ONNX Runtime's domain com.microsoft."""

from clselect.core.onnx_node import Converter
from clselect.frontends.onnx.quantized import dynamic, linear, qoperator

CONVERTERS: dict[str, Converter] = {**linear.CONVERTERS, **qoperator.CONVERTERS, **dynamic.CONVERTERS}
