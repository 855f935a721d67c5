"""Third-party operators that share no operand name, and few conventions, with the built-in ones."""

from contextlib import contextmanager
from typing import Literal

import numpy as np
from pydantic import Field

import clselect as cs

MIX_SOURCE = """
kernel void mix_rows(global int *signs, global float *total, global const float *left, global const float *source,
                     global const float *bias, global const float *gain, global const float *table) {
  const int i = get_global_id(0);
  total[i] = left[i] * gain[0] + FACTOR * source[i] + bias[i] + table[i];
  signs[i] = left[i] > 0;
}
"""


class Mix(cs.Layer):
    """It has three inputs, a per-call and a held constant, a float and an integer output, and no generator."""

    op: Literal["mix"] = "mix"
    shape: tuple[int, ...] = Field(description="The shape of every operand but gain.")
    kernel: int = Field(1, description="The factor of source.")  # Commands have their own --kernel and --source.
    stride: Literal["even", "odd"] = "even"  # The --stride of conv takes integers.
    is_signs_first: bool = False
    is_enabled: bool = True

    @property
    def default_constants(self):
        return ("table",)

    def get_operands(self):
        spec = cs.TensorSpec(self.shape, self.dtype)
        outputs = [cs.Operand("total", spec, "output"), cs.Operand("signs", spec.dense(dtype="int32"), "output")]
        return [
            *(cs.Operand(name, spec) for name in ("left", "source", "bias")),
            cs.Operand("gain", cs.TensorSpec((1,), self.dtype), "constant"),
            cs.Operand("table", spec, "constant"),
            *(reversed(outputs) if self.is_signs_first else outputs),
        ]


def compute_mix(layer, arrays):
    total = arrays["left"] * arrays["gain"][0] + layer.kernel * arrays["source"] + arrays["bias"] + arrays["table"]
    return {"total": total, "signs": arrays["left"] > 0}


class MixKernel:
    name = "acme.mix"

    def __init__(self, source=MIX_SOURCE):
        self.source = source

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey(op="mix", dtypes={"float32"})

    @cs.hookimpl
    def dispatch_data(self, layer):
        launch = cs.Launch(
            source=self.source,
            entry="mix_rows",
            defines={"FACTOR": layer.kernel},
            args=("signs", "total", "left", "source", "bias", "gain", "table"),
            global_size=(layer.primary_output.spec.size,),
        )
        return cs.DispatchData(launches=[launch])


class Lrn(cs.Layer):
    """Local response normalization along the last axis. Its generator ignores the key."""

    op: Literal["lrn"] = "lrn"
    input: tuple[int, ...]
    size: int = 5

    def get_operands(self):
        spec = cs.TensorSpec(self.input, self.dtype)
        return [cs.Operand("x", spec, role="input"), cs.Operand("y", spec, role="output")]


def compute_lrn(layer, arrays):
    x, radius = arrays["x"], layer.size // 2
    sums = [np.square(x[..., max(i - radius, 0) : i + radius + 1]).sum(-1) for i in range(x.shape[-1])]
    return {"y": x / (1 + np.stack(sums, -1))}


class LrnKernel:
    name = "acme.lrn"
    source = """
    kernel void lrn(global const float *x, global float *y) {
      const int i = get_global_id(0), column = i % LENGTH;
      float sum = 1;
      for (int j = max(-RADIUS, -column); j <= min(RADIUS, LENGTH - 1 - column); j++) sum += x[i + j] * x[i + j];
      y[i] = x[i] / sum;
    }
    """

    def __init__(self, **key_fields):
        self.key_fields = {"dtypes": {"float32"}} | key_fields

    @cs.hookimpl
    def supported_key(self):
        return cs.ParamsKey(op="lrn", **self.key_fields)

    @cs.hookimpl
    def dispatch_data(self, layer):
        defines = {"LENGTH": layer.input[-1], "RADIUS": layer.size // 2}
        size = (layer.primary_output.spec.size,)
        launch = cs.Launch(source=self.source, entry="lrn", defines=defines, args=("x", "y"), global_size=size)
        return cs.DispatchData(launches=[launch])


@contextmanager
def register_custom_operators():
    """Register Mix and Lrn with their kernels, and remove them on exit."""
    operators = [
        cs.Operator(layer_type=Mix, compute_reference=compute_mix),
        cs.Operator(
            layer_type=Lrn,
            compute_reference=compute_lrn,
            generate_layer=lambda key, random: Lrn(input=(2, random.choice((3, 7)))),
        ),
    ]
    kernels = [MixKernel(), LrnKernel()]
    for operator, kernel in zip(operators, kernels, strict=True):
        cs.register_operator(operator)
        cs.register(kernel)
    try:
        yield
    finally:
        for operator, kernel in zip(operators, kernels, strict=True):
            cs.unregister(kernel.name)
            cs.unregister_operator(operator.name)
