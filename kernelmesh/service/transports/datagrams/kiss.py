"""A radio modem on a serial port, which takes frames in KISS (Chepponis and Karn, 1987)."""

import errno
import os
import termios
import tty
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelmesh.errors import InputError
from kernelmesh.replication.datagram.medium import Medium
from kernelmesh.service.transports.datagrams.carrier import Carrier

_END, _ESCAPE, _ESCAPED_END, _ESCAPED_ESCAPE = b"\xc0", b"\xdb", b"\xdb\xdc", b"\xdb\xdd"
_DATA = b"\0"  # the command that carries a frame, on the modem's first port
# More than the longest LoRa frame takes with every byte escaped.
_MOST_BUFFERED = 1024


def wrap(frame: bytes) -> bytes:
    escaped = frame.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END)
    return _END + _DATA + escaped + _END


def unwrap(data: bytes) -> tuple[list[bytes], bytes]:
    """The frames that have ended, and what remains. The modem's other messages are skipped."""
    *ended, rest = data.split(_END)
    escaped = [each[1:] for each in ended if each.startswith(_DATA)]
    frames = [
        each.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE) for each in escaped
    ]
    return frames, rest[:_MOST_BUFFERED]


class Modem(Carrier):
    kind = "radio"

    def __init__(self, device: Path, baud: int, medium: Medium) -> None:
        self.name = str(device)
        self.medium = medium
        self._speed = getattr(termios, f"B{baud}", 0)
        if not self._speed:
            raise InputError(f"{baud} is not a speed that a serial port has; try 115200")
        self._descriptor = -1
        self._rest = b""

    async def open(self) -> int:
        descriptor = os.open(self.name, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            tty.setraw(descriptor)
            settings = termios.tcgetattr(descriptor)
            settings[tty.CFLAG] |= termios.CLOCAL | termios.CREAD
            settings[tty.ISPEED] = settings[tty.OSPEED] = self._speed
            termios.tcsetattr(descriptor, termios.TCSANOW, settings)
        except termios.error:
            os.close(descriptor)
            raise OSError(errno.ENOTTY, "it is not a serial port") from None
        self._descriptor, self._rest = descriptor, b""
        return descriptor

    def read(self) -> list[tuple[bytes, Any]]:
        frames: list[bytes] = []
        with suppress(BlockingIOError):
            if not (data := os.read(self._descriptor, _MOST_BUFFERED)):
                raise OSError(errno.ENODEV, "it was unplugged")
            frames, self._rest = unwrap(self._rest + data)
        return [(frame, None) for frame in frames]

    def send(self, frame: bytes, address: Any) -> None:
        with suppress(BlockingIOError):
            os.write(self._descriptor, wrap(frame))

    def close(self) -> None:
        os.close(self._descriptor)
