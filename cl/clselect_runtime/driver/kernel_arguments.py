"""Checks a launch's arguments against its kernel's parameters, and sets its scalars."""

import numpy as np
import pyopencl as cl

from clselect_runtime.errors import BuildError
from clselect_runtime.launch import OFFSET, Launch

_SCALAR_DTYPES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}


def list_argument_kinds(launch: Launch) -> list[str]:
    """Return "tensor", "offset" or a scalar's type name for each argument of `launch`."""
    kinds = {name: "offset" if name.endswith(OFFSET) else "tensor" for name in launch.args}
    kinds |= {name: value.dtype.name for name, value in launch.scalars.items()}
    return [kinds[name] for name in launch.args]


def check_argument_kinds(kernel: cl.Kernel, launch: Launch) -> None:
    """Raise BuildError for a number in a pointer parameter, a tensor in a scalar one, or a scalar of the wrong type.

    Drivers compare only the sizes. On a CPU, the launch would then crash the process or misread the value.

    Raises:
        pyopencl.Error: The kernel has no argument information.
    """
    if kernel.num_args != len(launch.args):
        return
    for index, (argument, kind) in enumerate(zip(launch.args, list_argument_kinds(launch), strict=True)):
        address_space = kernel.get_arg_info(index, cl.kernel_arg_info.ADDRESS_QUALIFIER)
        is_scalar = address_space == cl.kernel_arg_address_qualifier.PRIVATE
        parameter = kernel.get_arg_info(index, cl.kernel_arg_info.NAME)
        if is_scalar == (kind == "tensor"):
            description = "scalar" if is_scalar else "pointer"
            raise BuildError(f"{launch.entry} takes the {description} {parameter}, but args[{index}] is {argument!r}")
        if argument in launch.scalars:
            # The name of a typedef is not resolved, so only the driver's size check applies to it.
            expected = _SCALAR_DTYPES.get(str(kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)), kind)
            if expected.removeprefix("u") != kind.removeprefix("u"):
                raise BuildError(f"{launch.entry} takes {parameter} as {expected}, but scalars[{argument!r}] is {kind}")


def set_scalar_arguments(kernel: cl.Kernel, launch: Launch) -> None:
    """Set each argument that names a scalar, or raise BuildError if the driver rejects its size."""
    for index, name in enumerate(launch.args):
        if name in launch.scalars:
            value = launch.scalars[name]
            try:
                kernel.set_arg(index, np.asarray(value).tobytes())
            except cl.Error as error:
                raise BuildError(f"{launch.entry} rejects the {value.dtype} scalars[{name!r}] ({error})") from None
