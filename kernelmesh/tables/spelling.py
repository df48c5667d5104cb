"""Numbers and dates whose meaning depends on where the file was saved.

A cell such as 2,6 or 31/01/2026 can be read only one way, and so settles how to read 1,234 or
01/02/2026. Its own column is asked first, then the rest of the file.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kernelmesh.errors import InputError
from kernelmesh.schema.times import YEAR_LAST, full_year
from kernelmesh.schema.values import Values, show
from kernelmesh.tables.reading import Dialect


class Question(NamedTuple):
    answers: tuple[str, str]
    doubt: str
    fix: str


DECIMAL = Question(
    ("point", "comma"),
    "could have a decimal mark or a thousands mark",
    "--decimal point or --decimal comma",
)
DATE_ORDER = Question(
    ("day-first", "month-first"),
    "could have the day or the month first",
    "--date-order day-first or --date-order month-first",
)
# Unlike the others, each column has its own answer.
DOTTED = Question(
    ("date", "clock"),
    "could be a date or a time of day",
    '--time-format "{name}=%d.%m.%y" or --time-format "{name}=%H.%M.%S"',
)
_QUESTIONS = (DECIMAL, DATE_ORDER, DOTTED)
Meanings = dict[str, tuple[Question, dict[str, str]]]

_GROUPED = r"[1-9]\d{{0,2}}(?:[{marks} \u00a0\u202f\u2009'’]\d{{3}})+"
_NUMBER = r"[-+−]?(?:{grouped}(?:[{decimal}]\d+)?|\d*[{decimal}]\d+(?:[eE][-+]?\d+)?)"
_NUMBERS = {
    "point": re.compile(_NUMBER.format(grouped=_GROUPED.format(marks=","), decimal=".")),
    "comma": re.compile(_NUMBER.format(grouped=_GROUPED.format(marks="."), decimal=",")),
}
_SPACING = dict.fromkeys(" \u00a0\u202f\u2009'’")
_TO_PLAIN = {
    "point": str.maketrans(_SPACING | {",": None}),
    "comma": str.maketrans(_SPACING | {".": None, ",": "."}),
}
_PROVES_POINT = re.compile(r"\.(?!\d{3}(?!\d))\d|(?<!\d)0?\.\d|\d{4}\.\d")
_DOTTED = re.compile(r"(\d\d?)\.(\d\d)\.(\d\d)")


class UndecidedError(InputError):
    """Nothing seen so far settles how to read a cell."""


def _meanings(cell: str) -> tuple[Question, dict[str, str]] | None:
    """Each answer under which a cell makes sense, with the cell's plain spelling under it."""
    cell = cell.strip()
    if found := {a: cell.translate(_TO_PLAIN[a]) for a in _NUMBERS if _NUMBERS[a].fullmatch(cell)}:
        return DECIMAL, found
    if match := YEAR_LAST.match(cell):
        year, first, second, rest = full_year(match[4]), match[1], match[3], cell[match.end() :]
        orders = zip(DATE_ORDER.answers, ((second, first), (first, second)), strict=True)
        found = {a: f"{year}-{int(m):02}-{int(d):02}{rest}" for a, (m, d) in orders if int(m) <= 12}
        return (DATE_ORDER, found) if found else None
    if match := _DOTTED.fullmatch(cell):
        first, second, third = match.groups()
        if int(first) >= 1 and 1 <= int(second) <= 12:
            found["date"] = f"{full_year(third)}-{second}-{first}"
        if int(first) < 24 and int(third) < 60:
            found["clock"] = ":".join(match.groups())
        return (DOTTED, found) if found else None
    return None


def _refuse_year_first(name: str, meanings: Meanings) -> None:
    """26/03/13 passes for a day in 2013, until the supposed year changes more than the rest."""
    dates = [date for text in meanings if (date := YEAR_LAST.match(text)) and len(date[4]) == 2]
    firsts, seconds, years = ({date[at] for date in dates} for at in (1, 3, 4))
    if len(years) > max(len(firsts), len(seconds)):
        raise InputError(
            f"the dates in {name!r} could have the year first; add a pattern such as "
            f'--time-format "{name}=%y/%m/%d %H:%M", or else {DATE_ORDER.fix}'
        )


def _is_text(cells: Sequence[object], meanings: Meanings) -> bool:
    key = Values().key
    return sum(c not in meanings and isinstance(key(c), str) for c in cells) > len(cells) / 2


class Spelling:
    """What one file's cells have shown so far."""

    def __init__(self, file: str, semicolons: bool, dialect: Dialect) -> None:
        self._file = file
        self._semicolons = semicolons
        self._in_column: defaultdict[str, set[str]] = defaultdict(set)
        self._in_file: set[str] = set()
        told = {DECIMAL: dialect.decimal, DATE_ORDER: dialect.date_order}
        self._told = {question: {answer} for question, answer in told.items() if answer}

    @property
    def is_plain(self) -> bool:
        """Whether whatever `float` accepts can be taken at face value."""
        answers = self._told.get(DECIMAL, self._in_file)
        return "comma" not in answers and ("point" in answers or not self._semicolons)

    def observe_numbers(self, name: str, cells: Sequence[object]) -> None:
        """Take evidence from a column that holds plain numbers only."""
        if "point" not in self._in_column[name]:
            text = " ".join([cell for cell in cells if isinstance(cell, str) and "." in cell])
            if _PROVES_POINT.search(text):
                self._learn(name, "point")

    def observe(self, name: str, cells: Sequence[object]) -> Meanings:
        texts = {cell for cell in cells if isinstance(cell, str) and not cell.isdecimal()}
        meanings = {text: found for text in texts if (found := _meanings(text))}
        if DATE_ORDER not in self._told:
            _refuse_year_first(name, meanings)
        for answer in {next(iter(found)) for _, found in meanings.values() if len(found) == 1}:
            self._learn(name, answer)
        return meanings

    def rewrite(
        self, name: str, cells: Sequence[object], meanings: Meanings, lines: Sequence[int]
    ) -> Sequence[object]:
        """Spell an observed column as the Encoder expects, or raise UndecidedError."""
        plain: dict[object, object] = {}
        undecided: dict[object, Question] = {}
        known = {question: self._answers(name, question) for question in _QUESTIONS}
        known_for_points = self._answers_for_points(name, cells)
        for text, (question, found) in meanings.items():
            answers = known_for_points if question is DECIMAL and "." in text else known[question]
            if len(set(found.values())) == 1:
                plain[text] = next(iter(found.values()))
            elif len(answers) == 1:
                plain[text] = found[next(iter(answers))]
            else:
                undecided[text] = question
        if undecided and not _is_text(cells, meanings):
            row = next(row for row, cell in enumerate(cells) if cell in undecided)
            raise self._undecided(name, cells[row], lines[row], undecided[cells[row]])
        return [plain.get(cell, cell) for cell in cells] if plain else cells

    def _learn(self, name: str, answer: str) -> None:
        self._in_column[name].add(answer)
        self._in_file.add(answer)

    def _answers(self, name: str, question: Question) -> set[str]:
        own = self._in_column[name].intersection(question.answers)
        others = self._in_file.intersection(question.answers) if question is not DOTTED else set()
        return self._told.get(question) or own or others

    def _answers_for_points(self, name: str, cells: Sequence[object]) -> set[str]:
        """1.234 is an ordinary number, so one stray comma must not make it a thousand."""
        if DECIMAL in self._told:
            return self._told[DECIMAL]
        answers = self._answers(name, DECIMAL)
        if answers == {"comma"}:
            return answers if self._semicolons and "point" not in self._in_file else set()
        if "comma" not in answers and "point" not in self._in_file and self._semicolons:
            # Among whole numbers, in a file that may well be European.
            return set() if any(str(cell).strip().isdecimal() for cell in cells) else {"point"}
        return {"point"}

    def _undecided(self, name: str, cell: object, line: int, question: Question) -> UndecidedError:
        fix = question.fix.format(name=name)
        return UndecidedError(
            f"line {line} of {self._file}: {name!r} is {show(cell)}, "
            f"which {question.doubt}; add {fix}"
        )
