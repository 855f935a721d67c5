"""Devices, tensors, programs and launches. `clselect` re-exports what users and kernels need.

Only `driver` imports pyopencl at run time, and it is imported when a device is first opened.
"""
