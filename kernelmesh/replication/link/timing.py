"""How long the link protocol waits. Times are seconds on the member's own monotonic clock."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Timing:
    # An idle link is probed at least this often, at about 280 bytes a time. Raising it saves
    # bytes, and lengthens the time for which a peer that lost power can go unnoticed.
    heartbeat_s: float = 600.0
    # A frame sent after this much silence asks for an answer. Lowering it finds a frozen peer
    # sooner, and doubles the messages of a node that publishes less often than this.
    silence_s: float = 60.0
    # A link is closed if its Hello or an answer takes longer.
    answer_s: float = 30.0
    # Links come up in bursts. Waiting lets one message tell a peer about all the new ones.
    announce_s: float = 2.0
    # A node that has published nothing this long after its first link tells the fleet that it is
    # there. Sooner than `announce_s`, that would be relayed over every link.
    appear_s: float = 5.0
    # One link is asked to acknowledge a step. If it takes longer than this, all of them are.
    acknowledge_s: float = 0.25
    # A fusion centre gathers updates for this long before it publishes their total.
    gather_s: float = 0.05
    # A stream has paused after this long without a sample, or after `pause_gaps` of its usual
    # gaps between samples if that is longer.
    pause_s: float = 1.0
    pause_gaps: float = 5.0
    # While the stream is paused, the least time between two steps toward agreement. Lowering it
    # settles sooner, on more updates.
    settle_s: float = 0.15

    @classmethod
    def with_heartbeat(cls, heartbeat_s: float) -> "Timing":
        """A short heartbeat also shortens the other waits that find a dead peer."""
        usual = cls()
        return cls(
            heartbeat_s=heartbeat_s,
            silence_s=min(usual.silence_s, heartbeat_s),
            answer_s=min(usual.answer_s, 5 * heartbeat_s),
        )
