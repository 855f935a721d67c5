"""Retargeting of NVIDIA binaries. The OpenCL compiler has no target option, but its binaries are PTX text."""

import re

from clselect_runtime.errors import BuildError

RETARGETED_PREFIX = b"//RETARGETED "
"""Comments out inline PTX that the original target rejects. Retargeting removes the prefix."""


def retarget_ptx(ptx: bytes, target: str) -> bytes:
    """Return `ptx` with `target` in its `.target` directive, or raise BuildError if it has none."""
    directive = b".target " + target.encode()
    ptx, match_count = re.subn(rb"^\.target sm_\w+", lambda _: directive, ptx, flags=re.MULTILINE)
    if match_count == 0:
        raise BuildError(f"the driver's binary is not PTX text, so it cannot be retargeted to ptx_target {target!r}")
    if b"setmaxnreg" in ptx:  # The assembler ignores setmaxnreg unless it can derive the register count at entry.
        ptx = re.sub(rb"^\.reqntid .*$", rb"\g<0>\n.minnctapersm 1", ptx, flags=re.MULTILINE)
    return ptx.replace(RETARGETED_PREFIX, b"")
