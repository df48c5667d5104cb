"""The 64-bit number that orders the lives of one name. The highest replaces all others.

From the top: a counter, the tag of the process that made it, the tag of the process that it
outbid, and roughly how long its maker had been running.
"""

from typing import NamedTuple

TAG_BITS = 18
_AGE_BITS = 6
_COUNTER_SHIFT = 2 * TAG_BITS + _AGE_BITS
# Retiring a name is entering it in the membership stream under an incarnation that none can outbid.
RETIRED = (1 << 64) - 1
# The highest counter belongs to RETIRED alone.
LAST_INCARNATION = (RETIRED >> _COUNTER_SHIFT << _COUNTER_SHIFT) - 1


class Bid(NamedTuple):
    counter: int
    tag: int
    outbid_tag: int
    age: int

    @classmethod
    def of(cls, incarnation: int) -> "Bid":
        rest, age = divmod(incarnation, 1 << _AGE_BITS)
        rest, outbid_tag = divmod(rest, 1 << TAG_BITS)
        return cls(*divmod(rest, 1 << TAG_BITS), outbid_tag, age)

    @property
    def incarnation(self) -> int:
        tags = self.tag << TAG_BITS | self.outbid_tag
        return self.counter << _COUNTER_SHIFT | tags << _AGE_BITS | self.age


def age_after(seconds: float) -> int:
    """Rises by one each time the seconds double."""
    return int(10 * seconds).bit_length()
