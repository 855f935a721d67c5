"""The logger "clselect". If CLSELECT_VERBOSE is set at import, its INFO records are printed to standard error."""

import logging
import os

LOGGER = logging.getLogger("clselect")

if os.environ.get("CLSELECT_VERBOSE", "").lower() not in ("", "0", "false", "no", "off"):
    _handler = logging.StreamHandler()
    _handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    LOGGER.addHandler(_handler)
    LOGGER.setLevel(logging.INFO)
