"""Finding where a table starts, by looking for the names that the caller expects."""

import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from kernelmesh.errors import InputError
from kernelmesh.model.values import as_number, fold, show_all
from kernelmesh.tables.delimited import split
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


def find_header(lines: Lines, expected: Sequence[str]) -> Header | None:
    """Take the lines down to the header. For JSON Lines, take none and return None."""
    wanted = set(map(fold, expected))
    passed: list[str] = []
    while len(passed) < _LINES_SEARCHED and (texts := lines.take(_LINES_SEARCHED)):
        best: tuple[tuple[int, int, int], Header] | None = None
        for at, text in enumerate(texts):
            if best is None and _JSON_OBJECT.match(text):
                lines.give_back(passed + texts)
                return None
            if not passed and not at:
                _refuse_other_formats(text, lines.name)
            for header in _readings(text):
                if matches := len(wanted.intersection(map(fold, header.names))):
                    # A title may hold a name too, but a header holds more.
                    rank = (matches, header.words(), -at)
                    best = (rank, header) if best is None or rank > best[0] else best
        if best is not None:
            (_, _, rise), header = best
            lines.give_back(texts[1 - rise :])
            _refuse_undecodable(texts[-rise], lines.name)
            return header
        passed += texts
        if any(len(each.names) > 1 and _is_numbers(each) for each in _readings(texts[-1])):
            break  # The rows have begun, and a slow pipe should not be waited on.
    _refuse(passed, expected, lines.name)


def no_such_columns(file: str, expected: Sequence[str], names: Sequence[str]) -> InputError:
    lacks = "no column" if len(expected) == 1 else "none of the columns"
    listed = show_all(filter(None, names), 40)
    return InputError(f"{file} has {lacks} {show_all(expected)}; its columns are {listed}")


def _readings(text: str) -> list[Header]:
    text = text.removeprefix("# ")  # as numpy.savetxt writes a header
    present = [delimiter for delimiter in _DELIMITERS if delimiter in text] or [","]
    return [Header(each, [name.strip() for name in split(text, each)]) for each in present]


def _is_numbers(header: Header) -> bool:
    return any(header.names) and not header.words()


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


def _refuse(texts: list[str], expected: Sequence[str], file: str) -> NoReturn:
    _refuse_undecodable("".join(texts), file)
    headers = [header for text in texts for header in _readings(text) if any(header.names)]
    if not headers:
        raise InputError(f"{file} is empty")
    likeliest = max(headers, key=Header.words)
    if _is_numbers(likeliest):
        raise InputError(f"{file} has no header; add a first line that names its columns")
    raise no_such_columns(file, expected, likeliest.names)
