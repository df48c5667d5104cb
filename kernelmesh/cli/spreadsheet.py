"""CSV cells that a spreadsheet will not run."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠].", re.DOTALL)
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def as_text(text: str) -> str:
    """Keep a name, or a warning that starts with one, from being taken for a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
