"""The padding modes of padding.h."""

from clselect_runtime.errors import format_unknown_name

PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
"""The names of the padding modes.

The first four are PyTorch's. "symmetric" is that of `np.pad`: like "reflect", but it repeats the edge element.
"""


def format_padding_mode(mode: str) -> str:
    """Return the constant of padding.h for `mode`, or raise ValueError if it is not in PADDING_MODES."""
    if mode not in PADDING_MODES:
        raise ValueError(format_unknown_name("padding mode", mode, PADDING_MODES))
    return f"PADDING_{mode}"
