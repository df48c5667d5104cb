"""A message as the broker delivered it."""

from typing import NamedTuple

MAX_PAYLOAD_BYTES = 256 << 10


class Message(NamedTuple):
    """Times are seconds since 1970 on the node's clock."""

    topic: str
    payload: bytes
    arrived_at: float
    packet_id: int = 0  # 0 at QoS 0, which is neither acknowledged nor kept by the broker
    is_retained: bool = False
    is_resent: bool = False  # MQTT's DUP flag
    backlog_since: float | None = None  # if it came during a backlog, when that began
