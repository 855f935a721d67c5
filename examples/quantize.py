"""Quantize a layer of a pretrained ResNet-18 to 8 bits, and print its error and speedup on a photograph."""

import argparse
import time
from pathlib import Path

import numpy as np
from pretrained import fold_batch_norm, load_photograph, load_weights

import clselect as cs


def measure_microseconds(plan: cs.Plan, x: np.ndarray) -> float:
    """Return the time per call of `plan`, as the minimum over 10 rounds of 20 calls."""
    tensor = cs.to_device(x, layout="NHWC")
    rounds = []
    for _ in range(10):
        start = time.perf_counter()
        for _ in range(20):
            plan(tensor)
        tensor.device.finish()
        rounds.append((time.perf_counter() - start) / 20 * 1e6)
    return min(rounds)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--weights", type=Path, help="a safetensors file, instead of the download")
weights = load_weights(parser.parse_args().weights)

# The layer's input is the output of the network's stem for the photograph, repeated to a batch of 8.
stem_w, stem_bias = fold_batch_norm(weights, "conv1", "bn1")
x = cs.conv(load_photograph(), stem_w, stem_bias, stride=2, padding=3, layout="NHWC", activation="relu")
x = cs.max_pool(x, 3, stride=2, padding=1, layout="NHWC").repeat(8, axis=0)
w, bias = fold_batch_norm(weights, "layer1.0.conv1", "layer1.0.bn1")
layer = cs.Conv(input=x.shape, layout="NHWC", weights=w.shape, padding=1, bias=True, activation="relu")
float_plan = cs.plan(layer, w, bias)
y = float_plan(x)

qx = cs.quantize(x, "uint8")
qy = cs.quantize(y, "uint8")  # The float result calibrates the output's range.
qw = cs.quantize(w, "int8", axis=0, symmetric=True)
qbias = cs.quantize(bias, "int32", scale=qx.scale * qw.scale, axis=0)
quant = cs.Affine(x_scale=qx.scale, x_zero=qx.zero, w_scale=qw.scale, y_scale=qy.scale, y_zero=qy.zero)
integer_layer = layer.replace(dtype="uint8", weight_dtype="int8", out_dtype="uint8", quant=quant)
integer_plan = cs.plan(integer_layer, qw.values, qbias.values)

error = np.linalg.norm(cs.dequantize(integer_plan(qx.values), qy.scale, qy.zero) - y) / np.linalg.norm(y)
float_time = measure_microseconds(float_plan, x)
integer_time = measure_microseconds(integer_plan, qx.values)
print(f"float32: {float_time:.0f} us on {float_plan.kernel}")
print(f"8 bits:  {integer_time:.0f} us on {integer_plan.kernel}, {float_time / integer_time:.1f} times as fast")
print(f"relative error: {error:.2%}")
