"""What every carrier of datagrams offers."""

from abc import ABC, abstractmethod
from typing import Any

from kernelmesh.replication.datagram.medium import Medium


class Carrier(ABC):
    """Its methods do not block. After an OSError it is closed, and later opened again."""

    kind: str  # part of the seal, so that a frame cannot be replayed on another carrier
    name: str  # for messages
    medium: Medium

    @abstractmethod
    async def open(self) -> int:
        """Returns a descriptor that becomes readable when there is something to `read`."""

    @abstractmethod
    def read(self) -> list[tuple[bytes, Any]]:
        """Frames, each with an address that `send` would take."""

    @abstractmethod
    def send(self, frame: bytes, address: Any) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
