"""Finding where a table starts, by looking for the names that the caller expects."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from kernelmesh.errors import InputError
from kernelmesh.schema.values import as_number, fold, show_all
from kernelmesh.tables.delimited import LINES_IN_A_ROW, split
from kernelmesh.tables.lines import UNDECODABLE, Lines

_DELIMITERS = ",;\t|"
_LINES_SEARCHED = 100
_JSON_ARRAY = re.compile(r"\s*\[\s*(\{|\]|$)")
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')


class Header(NamedTuple):
    delimiter: str
    names: list[str]

    def words(self) -> int:
        return sum(bool(name) and as_number(name) is None for name in self.names)

    def is_numbers(self) -> bool:
        return any(self.names) and not self.words()


def find_header(lines: Lines, expected: Sequence[str]) -> Header | None:
    """Take the lines down to the header. For JSON Lines, take none and return None."""
    wanted = set(map(fold, expected))
    passed: list[str] = []
    _refuse_other_formats("".join(lines.peek(1)), lines.name)
    while len(passed) < _LINES_SEARCHED and (texts := lines.take(_LINES_SEARCHED)):
        above_json = list(takewhile(lambda text: not _JSON_OBJECT.match(text), texts))
        found = _best_header(above_json, wanted)
        if len(above_json) < len(texts) and (found is None or len(found[1].names) == 1):
            lines.give_back(passed + texts)
            return None
        if found is not None:
            end, header = found
            _refuse_undecodable("".join(header.names), lines.name)
            lines.give_back(texts[end:])
            return header
        passed += texts
        if any(len(each.names) > 1 and each.is_numbers() for each in _readings(texts[-1])):
            break  # The rows have begun, and a slow pipe should not be waited on.
    raise _no_header(passed, expected, lines.name)


def _best_header(texts: Sequence[str], wanted: set[str]) -> tuple[int, Header] | None:
    """Where the header ends. A title may hold one of the names too, but a header holds more."""
    best, best_rank = None, (1, -1)
    for at in range(len(texts)):
        end = _end_of_row(texts, at)
        for header in _readings("\n".join(texts[at:end])):
            matches = len(wanted.intersection(map(fold, header.names)))
            if matches and (rank := (matches, header.words())) > best_rank:
                best, best_rank = (end, header), rank
    return best


def _end_of_row(texts: Sequence[str], at: int) -> int:
    """A spreadsheet's heading may wrap, as a line break inside quotes."""
    ends = range(at + 1, min(at + LINES_IN_A_ROW, len(texts)) + 1)
    return next((end for end in ends if "".join(texts[at:end]).count('"') % 2 == 0), at + 1)


def find_name(asked: str, names: Collection[str]) -> str | None:
    """The name that matches exactly, or else but for case and spacing."""
    alike = [asked] if asked in names else [name for name in names if fold(name) == fold(asked)]
    if len(alike) > 1:
        raise InputError(f"{asked!r} could be any of the columns {show_all(alike)}")
    return alike[0] if alike else None


def no_such_columns(file: str, expected: Sequence[str], names: Sequence[str]) -> InputError:
    lacks = "no column" if len(expected) == 1 else "none of the columns"
    listed = show_all(filter(None, names), 40)
    return InputError(f"{file} has {lacks} {show_all(expected)}; its columns are {listed}")


def _readings(text: str) -> list[Header]:
    text = text.removeprefix("# ")  # as numpy.savetxt writes a header
    present = [delimiter for delimiter in _DELIMITERS if delimiter in text] or [","]
    return [
        Header(each, [" ".join(name.split()) for name in split(text, each)]) for each in present
    ]


def _refuse_other_formats(first: str, file: str) -> None:
    if first.startswith("PK\x03\x04"):
        raise InputError(f"{file} is a workbook or a zip archive; save the table as CSV")
    if _JSON_ARRAY.match(first) or first.strip() == "{":
        raise InputError(
            f"{file} is one JSON document; write one object on each line, as `jq -c '.[]'` does"
        )


def _refuse_undecodable(text: str, file: str) -> None:
    if UNDECODABLE in text or "\0" in text:
        raise InputError(f"{file} is not UTF-8 text; save it as CSV UTF-8")


def _no_header(texts: list[str], expected: Sequence[str], file: str) -> InputError:
    _refuse_undecodable("".join(texts), file)
    headers = [header for text in texts for header in _readings(text) if any(header.names)]
    if not headers:
        return InputError(f"{file} is empty")
    likeliest = max(headers, key=Header.words)
    if likeliest.is_numbers():
        return InputError(f"{file} has no header; add a first line that names its columns")
    return no_such_columns(file, expected, likeliest.names)
