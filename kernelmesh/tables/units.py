"""Numbers as people type them: 21 °C, $5, + 24.1, and (3.5) or 3.5- for a negative."""

import re
from collections import Counter
from collections.abc import Sequence

from kernelmesh.schema.values import Values, as_number, show_all

_DIGITS = r"[.,]?\d(?:[\d.,'’ \u00a0\u202f\u2009]*\d)?(?:[eE][-+]?\d+)?"
_UNIT = r"(?:[^\W\d_]|[°%‰$€£¥′″℃℉]|/(?=[a-z]))(?:\D|[23](?!\d)|(?<=[a-z])(?:-1|/100)){0,11}?"
_TYPED = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+−]?) ?(?P<currency>[$€£¥]?) ?(?P<digits>{_DIGITS})"
    rf"(?P<minus>-?)\s?(?P<unit>{_UNIT})?(?(bracket)\))"
)
# These make a number a clock or a rank.
_NOT_A_UNIT = re.compile(r"[ap]\.?m\.?|[AP]\.?M\.?|st|nd|rd|th")
_MOST_CODES = 10


class Units:
    """A column has one unit. A cell with another stays text, so that its row is refused."""

    def __init__(self, values: Values, notes: list[str]) -> None:
        self._values, self._notes = values, notes
        self._mixed: set[str] = set()
        self._of_column: dict[str, str] = {}

    def strip(self, name: str, cells: Sequence[object]) -> Sequence[object]:
        counts = Counter(cell for cell in cells if cell is not None)
        typed = {cell: found for cell in counts if (found := _take_apart(cell))}
        if name not in self._of_column:
            units: Counter[str] = Counter()
            for cell, (_, unit) in typed.items():
                units[unit] += counts[cell] * (self._values.key(cell) is not None)
            present = sum(n for cell, n in counts.items() if self._values.key(cell) is not None)
            unit, count = max(units.items(), key=lambda pair: pair[1], default=("", 0))
            # Otherwise they are codes, such as 1a, 1b and 2a, or their units differ.
            if count <= present / 2 or count < 0.9 * units.total():
                if len(typed) > max(_MOST_CODES, len(counts) / 2):
                    self._note_if_mixed(name, [unit for unit, n in units.most_common() if n])
                return cells
            self._of_column[name] = unit
        allowed = ("", self._of_column[name])
        bare = {cell: number for cell, (number, unit) in typed.items() if unit in allowed}
        others = (unit for cell, (_, unit) in typed.items() if cell not in bare)
        self._note_if_mixed(name, [self._of_column[name], *dict.fromkeys(others)])
        return [bare.get(cell, cell) for cell in cells]

    def _note_if_mixed(self, name: str, units: Sequence[str]) -> None:
        if len(units) > 1 and name not in self._mixed:
            self._mixed.add(name)
            found = show_all(filter(None, units), 4) + " with plain ones" * ("" in units)
            self._notes.append(
                f"{name!r} mixes numbers in {found}; units are not converted, so write all in one"
            )


def _take_apart(cell: object) -> tuple[object, str] | None:
    """The number, still with the file's own decimal mark, and its unit."""
    if as_number(cell) is not None:
        return cell, ""
    match = _TYPED.fullmatch(str(cell).strip())
    if not match or _NOT_A_UNIT.fullmatch(match["unit"] or ""):
        return None
    is_negative = match["bracket"] or match["minus"] or match["sign"] in ("-", "−")
    unit = match["currency"] + "".join((match["unit"] or "").split())
    return "-" * bool(is_negative) + match["digits"], unit
