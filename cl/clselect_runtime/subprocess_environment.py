"""The environment of child interpreters."""

import os
import sys


def make_child_environment(**overrides: str) -> dict[str, str]:
    """Return `os.environ` with `overrides`, and with a PYTHONPATH that reproduces this process's `sys.path`."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path)), **overrides}
