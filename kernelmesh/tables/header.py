"""Finding where a table starts, by looking for the names that the caller expects."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from kernelmesh.errors import InputError
from kernelmesh.schema.names import fold_name
from kernelmesh.schema.values import as_number, show_all
from kernelmesh.tables.delimited import LINES_IN_A_ROW, split
from kernelmesh.tables.lines import UNDECODABLE, Lines

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 100
# The start of a date, a clock, or a number with a decimal comma.
_READING = re.compile(r"-?\d+[-/.:,]\d+(?:$|[-/.:T ])")
_ANNOTATION = re.compile(r"#(group|datatype|default),")  # InfluxDB's, above its header
# Campbell's loggers put a row of units under the header, and then one of Smp, Avg and the like.
_TOA5, _TOA5_UNITS = re.compile(r'"?TOA5\b'), re.compile(r'"?TS\b')
_JSON_ARRAY = re.compile(r"\s*\[\s*(\{|\]|$)")
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')


class Header(NamedTuple):
    delimiter: str
    names: list[str]

    def readings(self) -> int:
        return sum(as_number(name) is not None or bool(_READING.match(name)) for name in self.names)

    def words(self) -> int:
        return sum(map(bool, self.names)) - self.readings()

    def is_numbers(self) -> bool:
        return any(self.names) and not self.words()


def find_header(lines: Lines, expected: Sequence[str]) -> Header | None:
    """Take the lines down to the header. For JSON Lines, take none and return None.

    If no row has an expected name, the header is the row with the most words.
    """
    wanted = set(map(fold_name, expected))
    texts: list[str] = []
    _refuse_json_document("".join(lines.peek(1)), lines.name)
    matches, end, header = 0, 0, None
    while not matches and (more := lines.take(_LINES_SEARCHED - len(texts))):
        texts += more
        above_json = list(takewhile(lambda text: not _JSON_OBJECT.match(text), texts))
        matches, end, header = _best_header(above_json, wanted)
        if len(above_json) < len(texts) and not (matches and header and len(header.names) > 1):
            lines.give_back(texts)
            return None
        if any(len(each.names) > 1 and each.is_numbers() for each in _splits(texts[-1])):
            break  # The rows have begun, and a slow pipe should not be waited on.
    shown = "".join(header.names if header and matches else texts)
    if UNDECODABLE in shown or "\0" in shown:
        raise InputError(f"{lines.name} cannot be read as text; name its encoding with --encoding")
    if header is None:
        raise InputError(f"{lines.name} is empty")
    if not matches and header.is_numbers():
        raise InputError(f"{lines.name} has no header; add a first line that names its columns")
    lines.give_back(texts[end:])
    if _TOA5.match(texts[0]) and _TOA5_UNITS.match("".join(lines.peek(1))):
        lines.take(1)
        lines.take(1)
    return header


def _best_header(texts: Sequence[str], wanted: set[str]) -> tuple[int, int, Header | None]:
    """How many of the names it has, and where it ends. A title may have one, but fewer words."""
    best, best_end, best_rank = None, 0, (0, -1)
    headed: set[tuple[str, int]] = set()  # the shapes of the rows of words so far
    for at in range(len(texts)):
        end = _end_of_row(texts, at)
        for row in [] if _ANNOTATION.match(texts[at]) else _splits("\n".join(texts[at:end])):
            shape = row.delimiter, len(row.names)
            if not row.readings():
                headed |= {shape} if row.words() > max(1, len(row.names) / 2) else set()
            elif shape in headed:  # It is data, even if a cell has one of the names.
                is_under_best = best and shape == (best.delimiter, len(best.names))
                if is_under_best and best_rank[0] and best_rank[1] > 2:  # which is no key and value
                    return best_rank[0], best_end, best
                continue
            rank = len(wanted.intersection(map(fold_name, row.names))), row.words()
            if any(row.names) and rank > best_rank:
                best, best_end, best_rank = row, end, rank
    return best_rank[0], best_end, best


def _end_of_row(texts: Sequence[str], at: int) -> int:
    """A spreadsheet's heading may wrap, as a line break inside quotes."""
    ends = range(at + 1, min(at + LINES_IN_A_ROW, len(texts)) + 1)
    return next((end for end in ends if "".join(texts[at:end]).count('"') % 2 == 0), at + 1)


def find_name(asked: str, names: Collection[str]) -> str | None:
    """The name that matches exactly, or else but for case and spacing."""
    alike = (
        [asked]
        if asked in names
        else [name for name in names if fold_name(name) == fold_name(asked)]
    )
    if len(alike) > 1:
        raise InputError(f"{asked!r} could be any of the columns {show_all(alike)}")
    return alike[0] if alike else None


def no_such_columns(file: str, expected: Sequence[str], names: Sequence[str]) -> InputError:
    lacks = "no column" if len(expected) == 1 else "none of the columns"
    listed = show_all(filter(None, names), 40)
    return InputError(f"{file} has {lacks} {show_all(expected)}; its columns are {listed}")


def _splits(text: str) -> list[Header]:
    text = text.removeprefix("# ")  # as numpy.savetxt writes a header
    present = [delimiter for delimiter in _DELIMITERS if delimiter in text] or [","]
    return [
        Header(each, [" ".join(name.split()) for name in split(text, each)]) for each in present
    ]


def _refuse_json_document(first: str, file: str) -> None:
    if _JSON_ARRAY.match(first) or first.strip() == "{":
        raise InputError(
            f"{file} is one JSON document; write one object on each line, as `jq -c '.[]'` does"
        )
