"""Generates catalogue.md from the keys of the built-in kernels."""

from itertools import groupby

import clselect as cs
from docs.tables import format_table

_INTRODUCTION = """# Kernel catalogue

This page lists what the key of each built-in kernel accepts. A `validate` hook may still reject a layer, and
[Built-in kernels](kernels.md) says when each kernel is selected. "Unsupported" is relative to the operator's reference
kernel, which accepts every valid layer. `python -m docs.generate` writes this page."""
_COLUMNS = ("Kernel", "Types", "Layouts", "Reorders other layouts to", "Quantization", "Requires", "Unsupported")


def render_catalogue() -> str:
    """Return the text of the page."""
    builtin_kernels = [kernel for kernel in cs.kernels() if kernel.package == "clselect"]
    builtin_kernels.sort(key=lambda kernel: (kernel.key.op, kernel.name))
    blocks = [_INTRODUCTION]
    for op, kernels in groupby(builtin_kernels, lambda kernel: kernel.key.op):
        keys = {kernel.name: kernel.key for kernel in kernels}
        rows = [_format_kernel(name, key, keys[f"{op}.reference"]) for name, key in keys.items()]
        blocks += [f"## {op}", format_table(_COLUMNS, rows)]
    return "\n\n".join(blocks) + "\n"


def _format_kernel(name: str, key: cs.ParamsKey, reference_key: cs.ParamsKey) -> list[str]:
    unsupported = {*reference_key.features} - {*key.features}
    unsupported |= {*reference_key.activations} - {*key.activations}
    unsupported |= {f"{rank}-D" for rank in reference_key.ranks if rank not in key.ranks}
    if reference_key.dilation and not key.dilation:
        unsupported.add("dilation")
    requirements = set(key.device_features)
    if key.precision == "fast":
        requirements.add('`precision="fast"`')
    columns = (key.dtypes, key.layouts, [key.reorder or ""], key.quantization, requirements, unsupported)
    return [f"`{name}`", *(", ".join(sorted(values)) for values in columns)]
