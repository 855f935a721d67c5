"""The keys of the filtering kernels."""

from collections.abc import Collection

import clselect as cs

from ..common.keys import ALL_FLOAT_DTYPES, get_padding_features, make_key


def make_filter_key(
    op: str,
    correlate_dtypes: Collection[str],
    *,
    precision: str = "exact",
    ranks: Collection[int] = (1, 2, 3),
    extra_features: Collection[str] = (),
    excluded_features: Collection[str] = (),
) -> cs.ParamsKey:
    """Return the key of a kernel that uses problem.h.

    Args:
        op: "correlate", or "conv" for float convolutions with unit strides and dilations.
        correlate_dtypes: The types of a correlation's input and result. Its weights may have any type.
        precision: The kernel's accuracy.
        ranks: The numbers of the window's axes.
        extra_features: Features to add for a correlation.
        excluded_features: Features to remove for a convolution.
    """
    if op == "conv":
        return make_key(
            op,
            ALL_FLOAT_DTYPES,
            extra_features=get_padding_features(op),
            excluded_features={"stride", *excluded_features},
            dilation=False,
            precision=precision,
            ranks=ranks,
        )
    return cs.ParamsKey(
        op,
        dtypes=correlate_dtypes,
        out_dtypes=correlate_dtypes,
        weight_dtypes=cs.DTYPES,
        features={"views", *extra_features},
        precision=precision,
        ranks=ranks,
    )
