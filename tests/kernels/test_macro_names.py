"""The macros of built-in kernels do not redefine the generated constants."""

import re

from clselect.core.post_op_code import assign_rows
from clselect.core.post_ops import PostOp
from clselect.core.scalar_functions import SCALAR_FUNCTIONS
from helpers import ROOT

ROW_MACRO_PATTERN = re.compile(r'(?:#define |")ROW_(\w+?)(?:_\d+)?(?:_CONTINUED)?\b')


def test_kernel_macros_do_not_redefine_post_op_rows():
    row_names = {
        parameter.row
        for name, function in SCALAR_FUNCTIONS.items()
        for _, _, parameters in assign_rows([PostOp(name, *[1] * len(function.parameters))], "float32")
        for parameter in parameters
    }
    assert "OFFSET" in row_names
    for path in (*(ROOT / "plugins").rglob("*"), *(ROOT / "cl").rglob("*")):
        if path.suffix in (".cl", ".h", ".py"):
            assert row_names.isdisjoint(ROW_MACRO_PATTERN.findall(path.read_text(encoding="utf-8"))), path
