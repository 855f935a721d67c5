"""Escaping of untrusted text for terminal output."""

import re

# C0 and C1 controls, line separators, bidirectional controls, and the surrogates of undecodable file names.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: object, *, multiline: bool = False) -> str:
    """Return `str(text)` with each control character replaced by its Python escape sequence.

    Escaping is idempotent, because backslashes are not escaped.

    Args:
        text: The value to display, such as a name or a path from a user's file.
        multiline: Whether to keep line feeds and tabs, as in a build log or a complete report.

    Returns:
        Text that a terminal displays literally.
    """
    preserved = "\n\t" if multiline else ""

    def escape_match(match: re.Match[str]) -> str:
        return match[0] if match[0] in preserved else match[0].encode("unicode_escape").decode("ascii")

    return _CONTROL_CHARACTER.sub(escape_match, str(text))
