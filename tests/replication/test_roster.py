"""What a member knows of the fleet."""

from kernelmesh.learners.base import Standing
from kernelmesh.member.roster import Roster, fleet_rows
from tests.replication.bench import fleet, record_frames


def test_members_that_have_no_labels_are_known_several_hops_away():
    _, (first, *_) = fleet("line", 4)
    first.feed()
    rows = fleet_rows(first.member, first.now)
    seen = [(row.origin, row.samples, row.via) for row in rows]
    assert seen == [("n0", 1, ""), ("n1", 0, "n1"), ("n2", 0, "n1"), ("n3", 0, "n1")]
    assert first.member.ledger.contributors() == ["n0"]


def test_a_node_under_a_centre_gets_every_standing_when_it_asks(monkeypatch):
    world, (asker, labelled, away, centre) = fleet("fusion", 3)
    suspect = [Standing(2, 1.0, True, "its labels are off")]
    monkeypatch.setattr(world.pooling, "standings", lambda _: suspect)
    rows = []
    Roster(centre.member, rows.extend)
    roster = Roster(asker.member, rows.extend)
    frames = record_frames(world)
    labelled.feed(2)
    away.stop()
    world.run_for(1)
    assert not any(frame.notes for _, _, frame in frames)

    roster.ask_centre(asker.now)
    asker.pump()
    world.run_for(1)
    assert [(row.origin, row.samples, row.via, row.reason) for row in rows] == [
        ("n0", 0, "", ""),
        ("n1", 2, "fusion", "its labels are off"),
        ("n2", 0, "", ""),
    ]
