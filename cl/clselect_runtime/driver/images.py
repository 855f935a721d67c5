"""Allocation of the images that store NCHW4c tensors."""

import pyopencl as cl

from clselect_runtime.dtypes import DTYPES
from clselect_runtime.jit_constants import get_texture_size
from clselect_runtime.tensor_spec import TEXEL_CHANNELS, TensorSpec


def allocate_image(context: cl.Context, spec: TensorSpec) -> cl.Image:
    """Allocate the texture or image buffer for `spec`. It has at least one texel."""
    channel_type = DTYPES[spec.dtype].image_channel_type
    assert channel_type is not None  # TensorSpec rejects the other types.
    image_format = cl.ImageFormat(cl.channel_order.RGBA, getattr(cl.channel_type, channel_type))
    flags = cl.mem_flags.READ_WRITE
    if spec.storage == "texture":
        shape = tuple(max(size, 1) for size in get_texture_size(spec))
        return cl.create_image(context, flags, image_format, shape=shape)
    texel_count = max(spec.extent // TEXEL_CHANNELS, 1)
    buffer = cl.Buffer(context, flags, texel_count * TEXEL_CHANNELS * spec.itemsize)
    image = cl.create_image(context, flags, image_format, shape=(texel_count,), buffer=buffer)
    vars(image)["parent_buffer"] = buffer  # Keeps the handle valid, which overlap tests identify the image by.
    return image
