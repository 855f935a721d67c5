"""Run a convolution: first with one call on numpy arrays, then with a reusable plan on device tensors."""

import numpy as np

import clselect as cs

rng = np.random.default_rng(0)
x = rng.standard_normal((1, 64, 56, 56), np.float32)
w = rng.standard_normal((64, 64, 3, 3), np.float32) / 24
bias = rng.standard_normal(64, np.float32)

y = cs.conv(x, w, bias, padding=1, activation="relu")
print("cs.conv:", y.shape, y.dtype)

layer = cs.Conv(input=x.shape, weights=w.shape, padding=1, bias=True, activation="relu")
plan = cs.plan(layer, w, bias)  # Selects, compiles and packs the weights, once.
first_output = plan(cs.to_device(x))
second_output = plan(first_output)  # Calls are asynchronous: nothing has synchronized with the device yet.
print(f"{plan.kernel} returned {second_output}")

np.testing.assert_allclose(first_output.numpy(), y, atol=1e-5)
