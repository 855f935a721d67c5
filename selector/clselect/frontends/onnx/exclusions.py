"""The kinds of ONNX operator that networks do not run. A plugin's converter for one of them still applies."""

from fnmatch import fnmatchcase

EXCLUDED_OPERATORS = {
    "data-dependent shapes": ("Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"),
    "loops": ("Loop", "Scan"),
    "recurrent operators": ("GRU", "LSTM", "RNN"),
    "strings": ("RegexFullMatch", "String*", "TfIdfVectorizer"),
    "sequences": ("*Sequence*",),
    "optional values": ("Optional*",),
}
"""The glob patterns of the operators of each kind."""


def find_exclusion_reason(op: str) -> str | None:
    """Return the reason to reject an operator of an excluded kind, or None for any other operator."""
    if "::" not in op and op != "ReverseSequence":  # Its operands are tensors.
        for kind, patterns in EXCLUDED_OPERATORS.items():
            if any(fnmatchcase(op, pattern) for pattern in patterns):
                return f"is not a supported operator: networks have no {kind}"
    return None
