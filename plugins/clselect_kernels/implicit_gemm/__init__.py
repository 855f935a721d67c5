"""Implicit GEMM: an operator describes itself as a `Problem`, and a core computes it on one kind of device.

    problem.py       the description: grouped matrix products whose A operand is gathered through a window
    phases.py        the output phases of a transposed convolution, which become groups
    operators.py     one `Problem` constructor per operator
    transforms.py    equivalent problems: staged input, merged groups, folded window, swapped operands
    defines.py       the JIT constants of problem.h
    dispatch.py      kernel arguments, packing of B, and the order of launches
    split_k.py       the launch that reduces split-K partial sums
    zero_points.py   zero-point corrections for cores that multiply raw 8-bit values
    plugin.py        the adapter from a core to the kernel hooks

The cores are in cpu/, gpu/ (portable OpenCL C) and tensor_core/ (NVIDIA PTX).
"""
