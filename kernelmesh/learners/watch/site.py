"""One watched site: it checks each reading, and decides which to learn.

A block of readings is learned one block late, and without any input that alarmed through most of it
or of a block beside it. So a fault and its onset stay out of what is normal, while a passing alarm
is learned like any other reading.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kernelmesh.arrays import Floats, Integers
from kernelmesh.learners.base import ALARM_SCORE
from kernelmesh.learners.watch.checks import Checks, Findings, Trail
from kernelmesh.learners.watch.clock import Clock, Place
from kernelmesh.learners.watch.gaussian import Regression
from kernelmesh.learners.watch.limits import make_checks
from kernelmesh.learners.watch.normal import YOUTH, Normal, without_spikes
from kernelmesh.learners.watch.tally import KEPT, Block, Tally
from kernelmesh.model.scaling import Mask

# Until it has this many readings, a site is judged by the fleet's normal, in that one's deviations.
WARM_UP, _FLEET_OUTLIER = 64, 4.5
# A block is this share of the site's life, up to KEPT hours.
_BLOCK_SHARE, _SHORTEST_BLOCK = 1 / 8, 16
_HOURS_A_MONTH = 28 * 24
_CYCLE_HOURS = 8 * 24  # by when a site has seen each hour of its week
# Of a block: an input that alarms in more of it is faulty, and one missing from more is absent.
_FAULTY_SHARE, _ABSENT_SHARE = 0.6, 0.9
# So many readings in a row must agree before a site counts as alarming, or as quiet again.
_AGREEING_READINGS = 3


class Verdicts(NamedTuple):
    """Each is (rows,)."""

    scores: Floats
    culprits: Integers
    turns: Integers  # 1 where the site begins to count as alarming, and -1 where it stops
    is_blind: Mask  # there is no normal yet to judge by

    @classmethod
    def of(cls, scores: Floats, culprits: Integers, is_blind: bool = False) -> "Verdicts":
        blind = (np.ones if is_blind else np.zeros)(len(scores), bool)
        return cls(scores, culprits, np.zeros(len(scores), np.int64), blind)

    @classmethod
    def join(cls, parts: Sequence["Verdicts"]) -> "Verdicts":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(slots=True)
class Site:
    trail: Trail
    tally: Tally
    is_unsound: Mask  # (2, inputs): faulty or absent, in each of the last two blocks
    is_culprit: Mask  # (inputs,): faulty, and not merely upset by another that is
    alarming_for: Floats  # (inputs,): in readings, by whole blocks
    clock: Clock = field(default_factory=Clock)
    normal: Normal | None = None  # once the warm-up is over
    checks: Checks | None = None
    waiting: Block | None = None  # to be learned
    age: int = 0  # in readings, by whole blocks
    is_alarming: bool = False
    dissent: int = 0  # the readings in a row that disagree with `is_alarming`
    culprit: int = 0  # of the last reading that alarmed
    has_alarmed: bool = False  # for over an hour of its first week
    is_accepted: bool = False  # by a person, so the fleet's normal does not apply

    @classmethod
    def empty(cls, inputs: int) -> "Site":
        return cls(
            trail=Trail.empty(inputs),
            tally=Tally.empty(WARM_UP, inputs),
            is_unsound=np.zeros((2, inputs), bool),
            is_culprit=np.zeros(inputs, bool),
            alarming_for=np.zeros(inputs),
        )

    def accepted(self) -> "Site":
        return replace(Site.empty(len(self.is_culprit)), clock=self.clock, is_accepted=True)

    def judge(self, row: Floats, time_s: float, fleet: Regression | None) -> Verdicts:
        """What `watch` would say of a (1, inputs) row. Nothing changes."""
        site = replace(self, clock=replace(self.clock))
        place = site.clock.place(time_s, row.tobytes() == self.trail.last.tobytes())
        if place is Place.AFTER_SEASON:
            site._resume()
        return site._check(row, place, fleet)[0]

    def watch(self, rows: Floats, times: Sequence[float], fleet: Regression | None) -> Verdicts:
        """Score and take in one or more readings, in runs that follow one another in a block."""
        parts, start, room = [], 0, self.tally.room
        clock, in_turn = self.clock, Place.NEXT
        for at, time_s in enumerate(times):
            is_repeat = time_s == clock.newest_s and (
                rows[at].tobytes() == (rows[at - 1] if at > start else self.trail.last).tobytes()
            )
            place = clock.place(time_s, is_repeat)
            if place is in_turn and at + 1 - start < room:
                continue
            if place is not in_turn and start < at:
                parts.append(self._take(rows[start:at], in_turn, fleet))
                start = at
            parts.append(self._take(rows[start : at + 1], place, fleet))
            start, room = at + 1, self.tally.room
        if start < len(rows):
            parts.append(self._take(rows[start:], in_turn, fleet))
        return Verdicts.join(parts)

    def _check(
        self, rows: Floats, place: Place, fleet: Regression | None
    ) -> tuple[Verdicts, Findings | None]:
        if self.checks:
            findings = self.checks.run(rows, self.trail, place)
            return Verdicts.of(findings.scores, findings.culprits), findings
        if fleet is None or self.is_accepted:
            return Verdicts.of(np.zeros(len(rows)), np.zeros(len(rows), np.int64), True), None
        residuals = fleet.residuals(fleet.filled(rows, np.isnan(rows)))
        scores = np.abs(residuals) / (_FLEET_OUTLIER * fleet.deviations)
        return Verdicts.of(scores.max(axis=1), scores.argmax(axis=1)), None

    def _take(self, rows: Floats, place: Place, fleet: Regression | None) -> Verdicts:
        """The rows fit in the block, and all but the first follow one another."""
        if place is Place.AFTER_SEASON:
            self._resume()
        verdicts, findings = self._check(rows, place, fleet)
        if place is Place.ASIDE:
            return verdicts
        known = findings.known if findings else self.trail.carried(rows)
        self.trail.advance(rows, known, findings)
        self.tally.add(rows, known, findings)
        self._follow_alarms(verdicts)
        if not self.tally.room:
            self._end_block()
        return verdicts

    def _follow_alarms(self, verdicts: Verdicts) -> None:
        scores = verdicts.scores.tolist()
        if not self.is_alarming and max(scores) <= ALARM_SCORE:
            self.dissent = 0
            return
        for row, (score, culprit) in enumerate(
            zip(scores, verdicts.culprits.tolist(), strict=True)
        ):
            if is_alarm := score > ALARM_SCORE:
                self.culprit = culprit
            self.dissent = 0 if is_alarm == self.is_alarming else self.dissent + 1
            if self.dissent == _AGREEING_READINGS:
                self.is_alarming, self.dissent = is_alarm, 0
                verdicts.turns[row] = 1 if is_alarm else -1

    def _end_block(self) -> None:
        tally = self.tally
        self.age += tally.length
        is_absent = tally.gaps > _ABSENT_SHARE * tally.length
        if self.normal and self.checks:
            self._review(self.normal, self.checks, is_absent)
        else:
            self.normal = _first_normal(tally.rows, is_absent)
        self._begin_block(self.normal)

    def _review(self, normal: Normal, checks: Checks, is_absent: Mask) -> None:
        """Learn the block before this one, and decide what this one's alarms mean."""
        tally, month = self.tally, _HOURS_A_MONTH * self.clock.hour
        is_alarming = tally.alarms > _FAULTY_SHARE * (tally.length - tally.gaps)
        self.alarming_for = (self.alarming_for + tally.length) * is_alarming
        is_cycle = self._shows_cycle(normal, checks)
        is_faulty = is_alarming & (not is_cycle)
        block, is_unsound = normal.summarise(tally, checks, is_cycle), is_faulty | is_absent
        if self.waiting:
            normal.learn(self.waiting, ~(is_unsound | self.is_unsound.any(axis=0)), month)
        self.waiting, self.is_unsound = block, np.array([self.is_unsound[1], is_unsound])
        self.is_culprit &= is_faulty
        checks.drop_faded_offsets(self.trail)
        if is_alarming.any():
            may_be_season = (self.alarming_for >= month) & ~checks.is_stuck(self.trail)
            self._name_culprit(is_faulty & ~self.is_culprit, block, checks)
            self.trail.forget(normal.take_as_season(block, may_be_season))
        else:
            normal.steer_outliers(tally)

    def _name_culprit(self, suspects: Mask, block: Block, checks: Checks) -> None:
        """One in each block, since the other suspects' counts may be of its doing."""
        if suspects.any():
            trail = self.trail
            surprise = checks.surprise(block.residuals[:, None], trail.counters)[:, 0]
            self.is_culprit[np.where(suspects, surprise, -1).argmax()] = True
            trail.forget(~(self.is_culprit | checks.is_stuck(trail) | checks.is_offset(trail)))

    def _shows_cycle(self, normal: Normal, checks: Checks) -> bool:
        """Whether the block's alarms are taken for a part of the day or week that is new to it.

        In a site's first week, its first long alarm stands: for one block, or for as long as it is
        of an offset or a stuck value. Later long ones are learned.
        """
        longest = max(self.alarming_for.max(), self.tally.alarms.max())
        hour = self.clock.hour
        if normal.readings >= _CYCLE_HOURS * hour or longest <= max(hour, _SHORTEST_BLOCK):
            return False
        had_alarmed = self.has_alarmed
        self.has_alarmed |= not (checks.is_offset(self.trail) | checks.is_stuck(self.trail)).any()
        return had_alarmed

    def _begin_block(self, normal: Normal) -> None:
        longest = int(KEPT * self.clock.hour)
        length = min(max(_SHORTEST_BLOCK, int(_BLOCK_SHARE * self.age)), longest)
        is_offset = self.checks.is_offset(self.trail) if self.checks else False
        stride, self.tally = self.tally.stride, Tally.empty(length, len(self.is_culprit))
        self.trail = self.trail.rescaled(self.tally.stride / stride)
        self.checks = make_checks(
            normal, self.is_culprit, is_offset, self.tally.stride, self.clock.hour
        )

    def _resume(self) -> None:
        """The season may have changed in a long gap, so the site is as lenient as a young one."""
        if self.normal:
            self.normal = replace(self.normal, ages=np.minimum(self.normal.ages, YOUTH))
            self.age, self.waiting = min(self.age, YOUTH), None
            self._begin_block(self.normal)


def _first_normal(rows: Floats, is_absent: Mask) -> Normal:
    """Its peaks come from checking the readings that it was made of."""
    rows = without_spikes(np.where(is_absent, 0.0, rows))
    normal = Normal.first(rows, is_absent)
    findings = make_checks(normal).run(rows, Trail.empty(len(is_absent)), Place.AFTER_GAP)
    normal.peaks = findings.measures.max(axis=2)
    return normal
