"""Deciding a schema from a table of samples."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernelmesh.arrays import Integers
from kernelmesh.errors import InputError
from kernelmesh.limits import MAX_CLASSES
from kernelmesh.schema.columns import (
    COUNTER,
    MAYBE_TIMES,
    NUMBERS_AS_DATES,
    Contents,
    Unusable,
    has_unit,
    judge,
    suspect_codes,
    ticks_like_a_clock,
)
from kernelmesh.schema.encoding import Encoder
from kernelmesh.schema.schema import SAMPLE_ID, Input, Kind, Schema
from kernelmesh.schema.values import Column, Values, fold, show, show_all, spell

TASKS = ("regression", "classification")
NEVER_LABELLED = Unusable("it has no values on the rows that have a label")
_WORDS_TRIED = 20


@dataclass(frozen=True, slots=True)
class Inference:
    schema: Schema
    left_out: dict[str, str]  # each column that is not an input, and why
    notes: list[str]


def infer_schema(
    columns: Mapping[str, Column],
    target: str,
    *,
    missing: Sequence[str] = (),
    task: str | None = None,
    needs_inputs: bool = True,
    keeps_counters: bool = False,
    labels_apart: bool = False,
) -> Inference:
    """`columns` are of one length and include the target, unless that is "". Cells are hashable.

    `keeps_counters` leaves them in as numbers, so that an array keeps its width. A model gives
    them no weight. With `labels_apart`, labels have rows of their own. A target that
    `needs_inputs` must also vary; a forecast takes no scale from its sample.
    """
    values = Values(missing)
    verdicts: dict[str, Kind | Unusable] = {}
    suspects: defaultdict[str, list[str]] = defaultdict(list)
    untidy, clocks = [], []
    are_together = target and needs_inputs and not labels_apart
    labelled = np.flatnonzero(_are_present(columns[target], values)) if are_together else None
    for name, column in columns.items():
        contents = Contents.of(column, values)
        if name == target:
            verdict: Kind | Unusable = _target_kind(target, contents, task, needs_inputs)
        elif fold(name) == SAMPLE_ID:
            verdict = Unusable("the name is reserved for matching late labels")
        elif contents and labelled is not None and not _has_any(column, labelled, values):
            verdict = NEVER_LABELLED
        else:
            verdict = judge(name, contents, values)
            clocks += (
                [name]
                if contents.is_numeric() and ticks_like_a_clock(name, contents.numbers)
                else []
            )
        verdicts[name] = verdict
        if verdict == Kind.NUMBER:
            for code in suspect_codes(contents.numbers):
                suspects[f"{code:.10g}"].append(name)
        if verdict in (Kind.NUMBER, Kind.TIME) and contents.words:
            untidy.append(Input(name, Kind(verdict)))
            if word := _commonest_bad_word(contents, verdict, values):
                suspects[word].append(name)
    if Kind.TIME not in verdicts.values():
        verdicts |= dict.fromkeys(clocks[:1], Kind.TIME)
    if keeps_counters:
        verdicts |= {n: Kind.NUMBER for n, v in verdicts.items() if v in (COUNTER, MAYBE_TIMES)}
    target_kind = verdicts.pop(target, None)
    kinds = {name: verdict for name, verdict in verdicts.items() if isinstance(verdict, Kind)}
    if not kinds and needs_inputs:
        kinds = _last_resort(verdicts, target)

    # A row of units or a repeated header will be skipped, so it must add no category or class.
    listed = [n for n, kind in (*kinds.items(), (target, target_kind)) if kind == Kind.CATEGORY]
    bad_rows = _bad_rows(columns, untidy, missing) if listed else set()
    counts = {name: _count_choices(columns[name], values, bad_rows) for name in listed}
    classes: Counter[str] = Counter()
    if target in counts:
        classes = _classes(target, counts[target], columns[target], values)
    inputs = (Input(name, kind, tuple(counts.get(name, ()))) for name, kind in kinds.items())
    schema = Schema(tuple(inputs), target, tuple(classes), tuple(missing))

    left_out = {
        n: v.reason for n, v in verdicts.items() if isinstance(v, Unusable) and n not in kinds
    }
    notes = [
        f"{code} in {show_all(names, 4)} looks like a missing-value code; "
        f"if it is, add --missing {code}"
        for code, names in suspects.items()
    ]
    return Inference(schema, left_out, notes + _likely_typos(counts | {target: classes}))


def has_labels_apart(
    schema: Schema, left_out: Mapping[str, str], other_targets: Collection[str | None] = ()
) -> bool:
    """Whether a table has readings, and none of them on a row with a label."""
    measured = (each.name for each in schema.inputs if each.kind != Kind.TIME)
    return NEVER_LABELLED.reason in left_out.values() and set(measured) <= set(other_targets)


def _are_present(column: Column, values: Values) -> list[bool]:
    is_present = {cell: values.key(cell) is not None for cell in set(column) if cell == cell}
    return [is_present.get(cell, False) for cell in column]


def _has_any(column: Column, rows: Integers, values: Values) -> bool:
    return not len(rows) or any(values.key(column[row]) is not None for row in rows)


def _commonest_bad_word(contents: Contents, kind: Kind | Unusable, values: Values) -> str | None:
    """What a logger writes again and again in place of a reading, quoted for a shell."""
    read = values.time if kind == Kind.TIME else values.number
    for word, count in contents.words.most_common(_WORDS_TRIED):
        try:
            read(word)
        except ValueError:
            is_code = count > 1 and word.isprintable() and not has_unit(word)
            return shlex.quote(word) if is_code else None
    return None


def _likely_typos(counts: Mapping[str, Counter[str]]) -> list[str]:
    """A value that is seen once, in a column whose other values are common."""
    notes = []
    for name, seen in counts.items():
        lone = [value for value, count in seen.items() if count == 1]
        if lone and seen.total() >= 8 * len(seen):
            notes.append(f"{name!r} is {show_all(lone, 4)} in one row only; check the spelling")
    return notes


def _target_kind(target: str, contents: Contents, task: str | None, must_vary: bool) -> Kind:
    if task not in (None, *TASKS):
        raise InputError(f"the task must be {' or '.join(TASKS)}, not {task!r}")
    if not contents:
        raise InputError(f"the target {target!r} has no values")
    distinct = np.unique(contents.numbers)
    if must_vary and len(distinct) + len(contents.words) == 1:
        raise never_varies(target, [*distinct, *contents.words][0])
    if task is None and contents.has_numbers_as_dates(Values()):
        raise InputError(f"the target {target!r} cannot be used: {NUMBERS_AS_DATES.reason}")
    if task is None and not contents.is_numeric() and contents.has_units():
        raise InputError(
            f"the target {target!r} has units, as in "
            f"{show(next(iter(contents.words)))}; make it plain numbers, or add "
            "--task classification"
        )
    if task == "regression":
        if not len(distinct) and not contents.words.keys() <= {"true", "false"}:
            example = show(next(iter(contents.words)))
            raise InputError(f"regression needs numbers, and the target {target!r} is {example}")
        return Kind.NUMBER
    is_number = task is None and contents.is_numeric() and len(distinct) > 2
    return Kind.NUMBER if is_number else Kind.CATEGORY


def never_varies(target: str, value: object) -> InputError:
    return InputError(f"the target {target!r} never varies: it is always {show(spell(value))}")


def _last_resort(verdicts: Mapping[str, Kind | Unusable], target: str) -> dict[str, Kind]:
    """With nothing else to go on, 1, 2, 3 is the x of a curve."""
    kinds = {name: Kind.NUMBER for name, v in verdicts.items() if v is COUNTER}
    if not kinds:
        reasons = [f"; {n!r}: {v.reason}" for n, v in verdicts.items() if isinstance(v, Unusable)]
        purpose = f"predict {target!r} from" if target else "watch"
        raise InputError(f"no column is left to {purpose}{''.join(reasons[:3])}")
    return kinds


def _bad_rows(
    columns: Mapping[str, Column], untidy: Sequence[Input], missing: Sequence[str]
) -> set[int]:
    encoder = Encoder(Schema(tuple(untidy), "", missing_codes=tuple(missing)))
    encoded = encoder.columns({each.name: columns[each.name] for each in untidy}, labels=False)
    return {rejection.row for rejection in encoded.rejections}


def _count_choices(column: Column, values: Values, bad_rows: set[int]) -> Counter[str]:
    """Each distinct value under its commonest spelling, in an order that no shuffle changes."""
    cells = Counter(cell for row, cell in enumerate(column) if row not in bad_rows)
    spellings: defaultdict[float | str, Counter[str]] = defaultdict(Counter)
    for cell, count in cells.items():
        if (key := values.key(spell(cell))) is not None:
            spellings[key][spell(cell)] += count
    ordered = (spellings[key] for key in sorted(spellings, key=lambda k: (isinstance(k, str), k)))
    return Counter({max(sorted(each), key=each.__getitem__): each.total() for each in ordered})


def _classes(target: str, counts: Counter[str], column: Column, values: Values) -> Counter[str]:
    numeric = Counter({c: n for c, n in counts.items() if isinstance(values.key(c), float)})
    if len(numeric) > 1 and Contents.of(column, values).is_numeric():
        counts = numeric  # and the few words among them are bad cells
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"the target {target!r} has {len(counts):,} classes, such as {show_all(counts, 3)}, "
            f"and the limit is {MAX_CLASSES}; for regression it must hold plain numbers"
        )
    if len(counts) == 1:
        raise never_varies(target, next(iter(counts)))
    return counts
