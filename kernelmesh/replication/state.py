"""What a replica keeps across a restart."""

from msgspec import Struct


class SavedContribution(Struct, frozen=True):
    stream: int
    origin: str
    incarnation: int
    body: bytes  # a whole contribution, as a link would carry it


class ReplicaState(Struct, frozen=True):
    incarnation: int
    payload_bits: int
    contributions: list[SavedContribution]
    retired: list[str]
    spent: list[int]  # as Budget.save gives it
    heard: dict[bytes, int] = {}  # as ReplayFilter.save gives it
