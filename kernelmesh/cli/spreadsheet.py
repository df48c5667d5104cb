"""CSV cells that a spreadsheet will not run."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kernelmesh.predictions import Prediction, spelling

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠].", re.DOTALL)
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def as_text(text: str) -> str:
    """Keep a name, or a warning that starts with one, from being taken for a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def table_rows(predictions: Iterable[Prediction], header: Sequence[str]) -> Iterator[list[object]]:
    """Each prediction's cells under a header of `keys` and `probability_CLASS`, then warnings."""
    for prediction in predictions:
        cells = prediction.to_dict()
        for name, chance in (prediction.probabilities or {}).items():
            cells[f"probability_{spelling(name)}"] = chance
        row = [*map(cells.get, header), "; ".join(prediction.warnings)]
        yield [as_text(spelling(each)) if isinstance(each, str | bool) else each for each in row]
