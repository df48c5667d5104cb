"""What a carrier of datagrams can bear, and the waits that suit it."""

import math
from dataclasses import dataclass

from kernelmesh.errors import InputError

# What AES-SIV adds to a frame.
SEAL_BYTES = 16
LEAST_FRAME_BYTES = 51
_PREAMBLE_SYMBOLS = 8
_LORAWAN_BYTES = 13


@dataclass(frozen=True, slots=True)
class LoRa:
    spreading_factor: int = 10
    bandwidth_khz: float = 125.0
    duty_cycle: float = 0.01  # the share of any hour for which a node may transmit

    def airtime_s(self, frame_bytes: int) -> float:
        """Semtech's formula (AN1200.13), at coding rate 4/5 with a header and a CRC."""
        factor = self.spreading_factor
        symbol_s = 2**factor / (1000 * self.bandwidth_khz)
        is_slow = symbol_s > 0.016  # the low data rate optimisation is then on
        blocks = math.ceil((8 * frame_bytes - 4 * factor + 44) / (4 * (factor - 2 * is_slow)))
        return symbol_s * (_PREAMBLE_SYMBOLS + 4.25 + 8 + 5 * max(blocks, 0))


@dataclass(frozen=True, slots=True)
class Medium:
    """The defaults are for UDP."""

    frame_bytes: int = 1200  # sealed, and small enough for any IP path
    overhead_bytes: int = 28  # that the carrier adds: IPv4 and UDP
    # Those who could ask or answer wait a random part of this, and all but the first stay silent.
    # It must be well above the time that a frame takes to be heard.
    slot_s: float = 0.2
    # The least and the most time between beacons. The least sets how soon a loss is repaired, and
    # the most what an idle fleet sends.
    shortest_s: float = 2.0
    longest_s: float = 600.0
    # An idle node calls its centre at most this often, and so holds a model about this old.
    idle_s: float = 3600.0
    radio: LoRa | None = None

    @classmethod
    def with_heartbeat(cls, heartbeat_s: float) -> "Medium":
        usual = cls()
        idle_s = heartbeat_s * usual.idle_s / usual.longest_s
        return cls(
            shortest_s=min(usual.shortest_s, heartbeat_s), longest_s=heartbeat_s, idle_s=idle_s
        )

    @classmethod
    def of_radio(cls, radio: LoRa, frame_bytes: int = LEAST_FRAME_BYTES) -> "Medium":
        airtime_s = radio.airtime_s(frame_bytes)
        if radio.duty_cycle * 3600 < 2 * airtime_s:
            raise InputError(
                f"a duty cycle of {radio.duty_cycle:.3%} has no room for two frames an hour"
            )
        turn_s = airtime_s / radio.duty_cycle
        # With a shorter slot, frames would collide more often than they are heard.
        slot_s = max(turn_s, 20 * airtime_s)
        # A beacon sent while a repair is under way only makes others ask again.
        shortest_s = max(24 * turn_s, 8 * slot_s)
        return cls(frame_bytes, 0, slot_s, shortest_s, 128 * slot_s, radio=radio)

    @property
    def message_overhead_bytes(self) -> int:
        """What a raw sample would take besides itself: as LoRaWAN sends it, or sealed over UDP."""
        return _LORAWAN_BYTES if self.radio else self.wire_bytes(0)

    def raw_airtime_s(self, sample_bytes: int) -> float:
        """To send one raw sample, once, to a LoRaWAN gateway that is in range."""
        if self.radio is None:
            return 0.0
        room = self.frame_bytes - _LORAWAN_BYTES
        parts = [min(room, sample_bytes - sent) for sent in range(0, sample_bytes, room)]
        return sum(self.radio.airtime_s(part + _LORAWAN_BYTES) for part in parts)

    def wire_bytes(self, plain_bytes: int) -> int:
        return plain_bytes + SEAL_BYTES + self.overhead_bytes

    def airtime_s(self, plain_bytes: int) -> float:
        return self.radio.airtime_s(plain_bytes + SEAL_BYTES) if self.radio else 0.0

    def spacing_s(self, plain_bytes: int) -> float:
        """From the start of a frame to the next, so that no hour exceeds the duty cycle."""
        if self.radio is None:
            return 0.0
        # An hour may begin with one frame and end with another.
        share = self.radio.duty_cycle - self.radio.airtime_s(self.frame_bytes) / 3600
        return self.airtime_s(plain_bytes) / share
