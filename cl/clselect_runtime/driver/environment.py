"""The environment variables that drivers read on loading, which must be set before the first OpenCL call."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from importlib import metadata
from uuid import uuid4

_POCL_CACHE_PREFIX = "clselect-pocl-"


def prepare_environment() -> None:
    """Configure PoCL, and register Intel's CPU runtime if it is installed. The user's settings take precedence."""
    os.environ.setdefault("POCL_AFFINITY", "1")  # Without affinity, kernels take up to 50% longer.
    # PoCL includes machine code in a binary only for the listed work-group sizes. CPU kernels use size 1.
    os.environ.setdefault("POCL_BINARY_SPECIALIZE_WG", "1-1-1-goffs0-smallgrid")
    with suppress(OSError):  # Without a temporary directory, PoCL uses its default cache.
        _set_private_pocl_cache()
    if library := _find_intel_runtime():
        libraries = [name for name in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if name]
        if library not in libraries:
            os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*libraries, library])


def _set_private_pocl_cache() -> None:
    """Point PoCL at a cache directory that only this process uses, and that is deleted at exit.

    PoCL aborts on a corrupt cache entry, and reports no devices if its cache is not writable. Its binaries persist in
    clselect's cache instead, which has checksums.
    """
    parent_directory = tempfile.gettempdir()
    is_set_by_user = _POCL_CACHE_PREFIX not in os.environ.get("POCL_CACHE_DIR", _POCL_CACHE_PREFIX)
    # PoCL loads shared libraries from its cache, which fails on a file system that is mounted noexec.
    if is_set_by_user or not hasattr(os, "ST_NOEXEC") or os.statvfs(parent_directory).f_flag & os.ST_NOEXEC:
        return
    directory = os.path.join(parent_directory, _POCL_CACHE_PREFIX + uuid4().hex)
    os.environ["POCL_CACHE_DIR"] = directory
    owner_pid = os.getpid()

    @atexit.register
    def remove_directory() -> None:
        if os.getpid() == owner_pid:  # A forked child inherits the exit handlers.
            shutil.rmtree(directory, ignore_errors=True)


def _find_intel_runtime() -> str | None:
    """Return the path of the driver that the extra `cpu` installs. Its .icd file contains only a placeholder."""
    try:
        package = metadata.distribution("intel-opencl-rt")
    except metadata.PackageNotFoundError:
        return None
    paths = (str(file.locate()) for file in package.files or () if file.name == "libintelocl.so")
    return next(map(os.path.realpath, paths), None)
